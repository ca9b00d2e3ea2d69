"""Requests for consent, and the ways in which a person answers them (flow rule 9)."""
