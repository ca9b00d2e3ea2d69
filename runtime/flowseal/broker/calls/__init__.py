"""The path of one call, from its name to its reply. Start reading at pipeline.py."""
