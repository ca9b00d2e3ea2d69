"""Runs commands as an ordinary user when the suite itself runs as root.

The interpreter may lie under a folder that only root can enter. So the command gets a mount
namespace in which each such folder is replaced by an open one that holds only the wanted paths.
"""

import ctypes
import os
import sys
from pathlib import Path

NOBODY = 65534
IDENTITIES = ["root", "unprivileged"] if os.geteuid() == 0 else ["unprivileged"]

_CHECKOUT = Path(__file__).resolve().parents[2]
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_SLAVE = 0x20000, 0x1000, 0x4000, 0x80000


def command_prefix(*reachable_paths):
    """An argv prefix that becomes uid 65534 and then, keeping its pid, the rest of the argv."""
    if os.geteuid() != 0:
        return []
    paths = [sys.prefix, sys.base_prefix, _CHECKOUT, *reachable_paths]
    return [sys.executable, "-I", "-S", __file__, *map(os.path.realpath, paths), "--"]


def hand_over(path):
    """Gives a file, or a folder and all in it, to the user of `command_prefix`."""
    if os.geteuid() != 0:
        return
    os.chown(path, NOBODY, NOBODY)
    for folder, folders, files in os.walk(path):
        for name in folders + files:
            os.chown(os.path.join(folder, name), NOBODY, NOBODY, follow_symlinks=False)


def _closed_ancestor(path):
    for folder in reversed(path.parents):
        status = folder.stat()
        if status.st_uid != NOBODY and not status.st_mode & 0o001:
            return folder
    return None


def _become_nobody(paths, command):
    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source, target, kind, flags, options=None):
        if libc.mount(os.fsencode(source), bytes(target), kind, ctypes.c_ulong(flags), options):
            raise OSError(ctypes.get_errno(), "mount failed", target)

    if libc.unshare(_CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "unshare failed")
    mount("none", Path("/"), None, _MS_REC | _MS_SLAVE)
    cwd = os.getcwd()
    umask = os.umask(0o022)
    sources = {path: os.open(path, os.O_PATH) for path in sorted(map(Path, paths))}
    for path, source in sources.items():
        if path.exists() and (closed := _closed_ancestor(path)):
            mount("tmpfs", closed, b"tmpfs", 0, b"mode=755")
        if not path.exists():
            origin = f"/proc/self/fd/{source}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir() if os.path.isdir(origin) else path.touch()
            mount(origin, path, None, _MS_BIND | _MS_REC)
    os.umask(umask)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.chdir(cwd if os.access(cwd, os.X_OK) else "/")
    os.execvp(command[0], command)


if __name__ == "__main__":
    _split = sys.argv.index("--")
    _become_nobody(sys.argv[1:_split], sys.argv[_split + 1 :])
