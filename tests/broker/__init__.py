"""A package, so that the brokers which its tests share end with them."""
