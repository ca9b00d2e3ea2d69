"""`flowseal selftest`: a hostile tool under a real broker, and decoys that note what it did."""
