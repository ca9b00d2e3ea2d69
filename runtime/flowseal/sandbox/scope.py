"""Has systemd give the fork server a cgroup, where the broker's own cannot be divided.

A login session's cgroup is root's, and a terminal's holds other programs. The broker stays where it
was started, since a session that has a process keeps its user's systemd running.
"""

import os
import shutil
from pathlib import Path

from flowseal.places.runtimes import SYSTEM_PATH


def scope_command(uid: int, root: Path = Path("/")) -> list[str]:
    """What runs a program, with no fork, in a delegated cgroup. Empty if nothing here can."""
    manager = f"run/user/{uid}/systemd/private" if uid else "run/systemd/private"
    if not all(os.path.exists(root / p) for p in (manager, "sys/fs/cgroup/cgroup.controllers")):
        return []
    # Not the user's PATH, where a tool may be able to write.
    search = os.pathsep.join(str(root / folder[1:]) for folder in SYSTEM_PATH)
    if not (program := shutil.which("systemd-run", path=search)):
        return []
    options = ["--scope", "--quiet", "--collect", "--no-ask-password", "--property=Delegate=yes"]
    options += ["--description=flowseal sandboxes", "--"]
    if uid:
        return ["/usr/bin/env", f"XDG_RUNTIME_DIR=/run/user/{uid}", program, "--user", *options]
    return [program, *options]
