"""`flowseal selftest`: a hostile tool under a real broker, and decoys that note what it did.

Runs in: the operator's command, with a broker of its own.
A bug here: can misreport.
"""
