"""Everything that outlives the broker, in one SQLite file. The only package with SQL."""
