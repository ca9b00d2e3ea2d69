"""Carries connections on streamable HTTP, at a loopback port."""
