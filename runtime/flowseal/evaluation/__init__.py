"""`flowseal eval`: attacks and benign tasks, played through a real broker and sandboxed tools.

Runs in: the operator's command, with a broker of its own.
A bug here: can misreport.
"""
