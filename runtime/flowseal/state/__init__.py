"""Everything that outlives the broker, in one SQLite file. The only package with SQL.

Runs in: the broker.
A bug here: can leak anything.
"""
