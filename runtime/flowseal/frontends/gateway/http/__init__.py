"""Carries connections on streamable HTTP. `loopback.py` and `../https/` say who may come in."""
