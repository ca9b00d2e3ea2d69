"""Runs a tool in its own namespaces. The broker uses `spec`, `launcher` and `runtime`."""
