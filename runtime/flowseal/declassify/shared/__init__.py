"""All that the broker and its worker share: their messages, and two ways of reducing text.

Runs in: the broker and the confined worker.
A bug here: can leak anything.
"""
