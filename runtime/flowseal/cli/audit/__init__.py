"""`flowseal audit` and `flowseal why`."""
