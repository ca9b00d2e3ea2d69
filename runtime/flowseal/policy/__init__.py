"""The policy file: its schema, its selectors, and the check of flow rule 7 at load.

Runs in: the broker.
A bug here: can leak anything.
"""
