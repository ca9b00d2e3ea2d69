"""Who a caller on the network is, and how much it may ask. Runs in the broker."""
