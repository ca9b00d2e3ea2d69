"""Where flowseal's own files are: the policy, the state folder, servers and shipped data.

Runs in: every process.
A bug here: can leak anything.
"""
