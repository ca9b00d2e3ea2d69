"""Carries out a plan, with the standard library only. Start at `server`, then `init`.

| Job | Where |
|---|---|
| What passes to and from the broker | `plan`, `channel` |
| The layers | `identity`, `mounts`, `landlock`, `seccomp` with `syscalls`, `cgroups`, `ebpf` |
| What PID 1 checks while the tool runs | `watch`, `memory` |
| Reports of refused calls | `listener`, `unlisted`, `pacing` |
| What stands on the host meanwhile, and its removal | `placeholders`, `sweeper` |

Runs in: the fork server, and each sandbox's PID 1.
A bug here: can leak anything.
"""
