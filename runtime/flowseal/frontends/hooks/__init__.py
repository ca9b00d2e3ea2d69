"""`flowseal hook`: turns a client's hook event into the broker's, and the answer back.

Runs in: a process that the client starts for each event, so it loads only light parts of the
standard library: no typing, dataclasses, pathlib or gRPC.
A bug here: can let a client's own tool leak what the conversation has read.
"""
