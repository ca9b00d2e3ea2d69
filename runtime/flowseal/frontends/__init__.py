"""The ways in for an agent. Each is a gRPC client, and none imports the broker.

Runs in: the client's process.
A bug here: can misstate the user's answers, or let an agent out of `flowseal run`.
"""
