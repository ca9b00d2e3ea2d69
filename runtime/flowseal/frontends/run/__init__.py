"""Confines an agent, so that it reaches only its session, its model and the paths given."""
