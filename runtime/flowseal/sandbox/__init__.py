"""Runs a tool in its own namespaces. The broker uses `spec`, `launcher` and `runtime`.

Runs in: the broker and the fork server.
A bug here: can leak anything.
"""
