"""Installs packages and images, in sandboxes that have the network and nothing of the user's."""
