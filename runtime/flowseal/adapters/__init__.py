"""Programs that run inside a sandbox and present something else as an MCP server on stdio.

They import each other relatively and nothing else of flowseal, since `start.py` loads them into
interpreters where it is not installed. All but the bridge need only Python's own library.

Runs in: the tool's sandbox.
A bug here: can do no more than a hostile tool.
"""
