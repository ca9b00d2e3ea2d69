"""A tool-calling agent. It is only a client of the broker."""
