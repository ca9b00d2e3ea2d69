"""Decides whether what an audience would observe reveals a record."""
