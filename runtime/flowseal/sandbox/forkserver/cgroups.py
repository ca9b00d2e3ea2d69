"""Memory and process limits through cgroups made under the broker's own: v2, else v1."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from flowseal.places.paths import is_within
from flowseal.sandbox.kernel import read_file, write_file

_CONTROLLERS = ("memory", "pids")
_BROKER_LEAF = "flowseal-broker"
_NAME = re.compile(r"flowseal-(\d+)-\d+")
_PID_MAX_LIMIT = 1 << 22


class Cgroup(NamedTuple):
    """A folder for each controller. Version 2 has one folder for both."""

    version: int
    memory: str
    pids: str

    @property
    def folders(self) -> set[str]:
        return {self.memory, self.pids}

    def child(self, serial: int) -> "Cgroup":
        name = f"flowseal-{os.getpid()}-{serial}"
        return Cgroup(self.version, f"{self.memory}/{name}", f"{self.pids}/{name}")

    def create(self, serial: int, memory: int, processes: int) -> "Cgroup":
        child = self.child(serial)
        try:
            for folder in child.folders:
                os.mkdir(folder)
            child._limit(memory, processes)
        except OSError:
            child.remove()
            raise
        return child

    def _limit(self, memory: int, processes: int) -> None:
        # The sandbox's PID 1 is a member too.
        write_file(f"{self.pids}/pids.max", str(min(processes + 1, _PID_MAX_LIMIT)))
        if self.version == 2:
            write_file(f"{self.memory}/memory.max", str(memory))
            write_file(f"{self.memory}/memory.oom.group", "1")
            swap = ("memory.swap.max", "0")
        else:
            write_file(f"{self.memory}/memory.limit_in_bytes", str(memory))
            swap = ("memory.memsw.limit_in_bytes", str(memory))
        with suppress(FileNotFoundError):
            write_file(f"{self.memory}/{swap[0]}", swap[1])

    def join(self) -> None:
        # Moving one thread spares version 1 a lock that takes milliseconds.
        for folder in self.folders:
            write_file(f"{folder}/{'cgroup.procs' if self.version == 2 else 'tasks'}", "0")

    def limits_hit(self) -> list[str]:
        events = "memory.events" if self.version == 2 else "memory.oom_control"
        counters = {
            "memory": (f"{self.memory}/{events}", rb"(?m)^oom_kill [1-9]"),
            "processes": (f"{self.pids}/pids.events", rb"(?m)^max [1-9]"),
        }
        hit = []
        for limit, (path, pattern) in counters.items():
            with suppress(OSError):
                if re.search(pattern, read_file(path)):
                    hit.append(limit)
        return hit

    def remove(self) -> None:
        for folder in self.folders:
            with suppress(OSError):
                os.rmdir(folder)

    def sweep(self) -> None:
        """Removes the children left by fork servers that were killed."""
        for folder in self.folders:
            with suppress(OSError):
                for name in os.listdir(folder):
                    if (match := _NAME.fullmatch(name)) and not is_running(int(match[1])):
                        with suppress(OSError):
                            os.rmdir(f"{folder}/{name}")

    def vacate(self) -> None:
        """Undoes the move to a leaf. The kernel refuses while another launcher has sandboxes."""
        leaf = f"{self.memory}/{_BROKER_LEAF}"
        with suppress(OSError):
            if os.path.isdir(leaf) and _members(leaf) == [os.getpid()]:
                write_file(f"{self.memory}/cgroup.subtree_control", "-memory -pids")
                write_file(f"{self.memory}/cgroup.procs", "0")
                os.rmdir(leaf)


def find_parent(broker: int) -> Cgroup | None:
    """The cgroup under which limits really can be set, if there is one."""
    own = _own_folders()
    with suppress(OSError, KeyError):
        folder = own[""].removesuffix(f"/{_BROKER_LEAF}")
        _delegate(folder, broker)
        return _tried(Cgroup(2, folder, folder))
    with suppress(OSError, KeyError):
        return _tried(Cgroup(1, own["memory"], own["pids"]))
    return None


def find_unified() -> Cgroup | None:
    """Our version 2 cgroup. Its children can take eBPF programs even if it has no controllers."""
    folder = _own_folders().get("", "").removesuffix(f"/{_BROKER_LEAF}")
    return Cgroup(2, folder, folder) if folder else None


def _own_folders() -> dict[str, str]:
    try:
        texts = [os.fsdecode(read_file(f"/proc/self/{name}")) for name in ("cgroup", "mountinfo")]
    except FileNotFoundError:
        return {}
    return own_folders(*texts)


def own_folders(membership: str, mountinfo: str) -> dict[str, str]:
    """This process's folder for each version 1 controller, and for version 2 under ""."""
    paths = {}
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    folders = {}
    for line in mountinfo.split("\n"):
        mount, _, filesystem = line.partition(" - ")
        kind = filesystem.partition(" ")[0]
        if kind in ("cgroup", "cgroup2"):
            root, point = (_unescape(field) for field in mount.split(" ")[3:5])
            for name in filesystem.split(" ")[-1].split(",") if kind == "cgroup" else [""]:
                if name in paths and is_within(paths[name], root):
                    folders[name] = (point + paths[name][len(root.rstrip("/")) :]).rstrip("/")
    return folders


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _tried(parent: Cgroup) -> Cgroup:
    parent.sweep()
    parent.create(0, 1 << 30, 1).remove()
    return parent


def _delegate(folder: str, broker: int) -> None:
    """Version 2 gives controllers only to the children of a cgroup that has no processes."""

    def has_controllers(file: str) -> bool:
        return set(_CONTROLLERS) <= set(read_file(f"{folder}/{file}").decode().split())

    if has_controllers("cgroup.subtree_control"):
        return
    members = _members(folder)
    if not has_controllers("cgroup.controllers") or not all(_descends(p, broker) for p in members):
        raise OSError("the cgroup lacks controllers, or holds processes that are not ours to move")
    os.makedirs(f"{folder}/{_BROKER_LEAF}", exist_ok=True)
    for pid in members:
        write_file(f"{folder}/{_BROKER_LEAF}/cgroup.procs", str(pid))
    write_file(f"{folder}/cgroup.subtree_control", "+memory +pids")


def _members(folder: str) -> list[int]:
    return [int(pid) for pid in read_file(f"{folder}/cgroup.procs").split()]


def _stat(pid: int) -> list[bytes]:
    return read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _descends(pid: int, ancestor: int) -> bool:
    while pid not in (0, ancestor):
        pid = int(_stat(pid)[1])
    return pid == ancestor


def is_running(pid: int) -> bool:
    try:
        return _stat(pid)[0] != b"Z"
    except OSError:
        return False
