"""Logs in to a database for a tool, which never has the password, and then relays."""
