"""Passwords, keys and tokens, which leak whole or in part."""
