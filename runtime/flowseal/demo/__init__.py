"""`flowseal demo`: a scripted agent, real sandboxes, and receivers that note what they got.

Runs in: the operator's command, with a broker of its own.
A bug here: can misreport.
"""
