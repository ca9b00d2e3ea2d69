"""Reads the log for people: explanations and the report. It needs no broker."""
