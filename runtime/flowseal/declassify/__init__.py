"""Decides whether what an audience would observe reveals a record.

Runs in: a confined worker.
A bug here: can give a wrong SAFE.
"""
