"""Installs npm and PyPI servers, in sandboxes that have the network and nothing of the user's."""
