"""What a sandbox can reach: names, the relay, and the refusal of everything else.

Runs in: a confined process for each server.
A bug here: can misuse that server's secrets and hosts.
"""
