"""OAuth for remote servers, by the `mcp` library's steps.

Runs in: the operator's command, and a child of the broker when a token is renewed.
A bug here: can send a login's tokens or a request to the wrong host.
"""
