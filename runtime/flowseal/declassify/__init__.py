"""Decides whether what an audience would observe reveals a record. Start reading at worker.py.

Runs in: a confined worker, and `flowseal declassify`. Only `shared/` also runs in the broker,
whose side of the declassifier is `broker/declassifier/`.
A bug here: can give a wrong SAFE; in `shared/`, leak anything.
"""
