"""How every front end reaches the broker."""
