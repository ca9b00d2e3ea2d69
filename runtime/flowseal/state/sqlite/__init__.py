"""The SQLite engine: one file in the state folder, with its format, checks and backups."""
