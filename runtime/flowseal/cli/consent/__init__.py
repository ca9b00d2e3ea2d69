"""`flowseal consent`."""
