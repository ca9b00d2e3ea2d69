"""Everything that outlives the broker, behind `tables.State`. The only package with SQL.

Runs in: the broker, and the commands that read, back up or restore the state without one.
A bug here: can leak anything.
"""
