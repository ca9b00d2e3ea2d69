"""A developer's working day, put to the local declassifier: what passes, and what is caught."""
