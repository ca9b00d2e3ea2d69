"""Runs a tool in its own namespaces. Callers use `spec` and `launcher`.

The broker turns a spec into a plan (`planning`, `view`, `protected`, `arguments`), sends it to the
fork server (`connection`), and keeps a handle on the sandbox (`running`, `activity`). All that
carries a plan out is under `forkserver/`. Both sides make their system calls through `kernel`.

Runs in: the broker, `flowseal run` and `flowseal install`; `forkserver/` in the fork server and in
each sandbox's PID 1; part of `network/` also in egress.
A bug here: can leak anything.
"""
