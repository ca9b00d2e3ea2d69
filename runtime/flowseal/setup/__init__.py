"""Gets servers into the policy and onto the disk.

Runs in: the operator's command.
A bug here: can write a wrong policy or client config, or show too much to an install script.
"""
