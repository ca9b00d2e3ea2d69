"""The declassifier's models on disk: pinned, downloaded, built and checked.

Runs in: the operator's command, or a child of the broker; never beside a record. The broker
itself runs only `store`, which checks the hashes.
A bug here: can load a wrong model, and so give a wrong SAFE.
"""
