"""`flowseal import`, and its report."""
