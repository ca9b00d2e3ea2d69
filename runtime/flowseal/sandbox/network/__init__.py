"""A sandbox's network, as far as it must be trusted: its set-up, and the only way out of it.

Nothing here reads a byte that a tool sent. That is left to its server's egress process.
"""
