"""Everything that outlives the broker, behind `tables.State`. The only package with SQL.

Runs in: the broker.
A bug here: can leak anything.
"""
