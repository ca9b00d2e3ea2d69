"""Reads what tools send to the network: DNS, TLS, HTTP, mail and databases. Start at `worker.py`.

Runs in: a confined process for each server, which `sandbox/network/` starts and dials for.
A bug here: can misuse that server's secrets and hosts, and mix what its sandboxes send to them.
One in `confinement` can let egress or the owners' page, if taken over, reach any host.
"""
