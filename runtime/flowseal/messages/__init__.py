"""What every process says to a person or a model: errors, safe text, instructions.

Runs in: every process.
A bug here: can leak anything.
"""
