"""`flowseal policy`: its commands, and the reports that only they print."""
