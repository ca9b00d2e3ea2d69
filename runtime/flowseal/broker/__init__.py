"""The broker: the one process through which a tool is reached. Start reading at pipeline.py."""
