"""Puts the whole run in namespaces with no way out, and leaves nothing however it ends."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

INSIDE = "FLOWSEAL_CHAOS_FOLDER"
# Waits until every holder of the pipe has gone. A last process may still be writing then.
_SWEEP = 'read -r _; rm -rf -- "$0" 2>/dev/null || { sleep 2; rm -rf -- "$0"; }'


def enter() -> NoReturn:
    """Runs this command again inside. When this process ends, the kernel ends all that is there."""
    folder = tempfile.mkdtemp(prefix="flowseal-chaos-")
    ending, running = os.pipe()
    subprocess.Popen(["sh", "-c", _SWEEP, folder], stdin=ending, start_new_session=True)
    os.set_inheritable(running, True)
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    spaces = ["--net", "--ipc", "--mount", "--pid", "--mount-proc", "--kill-child", *as_user]
    # The shell is process 1, which reaps the children of killed brokers.
    again = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", "scripts.chaos"]
    command = ["setpriv", "--pdeathsig", "KILL", "unshare", *spaces, *again, *sys.argv[1:]]
    os.environ[INSIDE] = folder
    child = subprocess.Popen(command, pass_fds=[running])
    try:
        sys.exit(child.wait())
    except KeyboardInterrupt:
        sys.exit(130)


def settle() -> Path:
    """Gives the run's folder."""
    if os.getppid() != 1 or subprocess.check_output(["ip", "route", "show", "table", "all"]):
        sys.exit(f"Unset {INSIDE}: it is only for this script's own use.")
    # `ip netns` keeps its names in /run. A broker names cgroups by process id, and the ids in here
    # are not the host's, so it gets none: as in a container.
    for folder, options in ("/run", "rw"), ("/dev/shm", "rw"), ("/sys/fs/cgroup", "ro"):
        subprocess.run(["mount", "-n", "-t", "tmpfs", "-o", options, "chaos", folder], check=True)
    return Path(os.environ[INSIDE])
