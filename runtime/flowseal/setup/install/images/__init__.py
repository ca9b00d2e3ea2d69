"""Pulls container images with no daemon: one sandbox fetches, and one with no network unpacks."""
