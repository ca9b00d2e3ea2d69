"""Runs a tool in its own namespaces. The broker uses `spec` and `launcher`.

Runs in: the broker and the fork server.
A bug here: can leak anything.
"""
