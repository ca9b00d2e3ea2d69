"""JSON-RPC and MCP as both the broker and the gateway speak them.

Runs in: the broker and the front ends.
A bug here: can leak anything.
"""
