"""The gateway of `flowseal serve --mcp`: many people, over TLS, at any of several brokers.

Runs in: a child of the broker, which passes each request's credential to `people.sock`.
A bug here: can mix up people's credentials and results. It is unconfined, as the broker's user.
"""
