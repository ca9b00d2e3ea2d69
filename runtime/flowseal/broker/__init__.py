"""The one process through which a tool is reached. Start reading at calls/pipeline.py.

Runs in: the broker.
A bug here: can leak anything.
"""
