"""A launch as plain data: the broker draws it up and the fork server carries it out."""

from typing import Literal, NamedTuple

HOME = "/tool-home"
HOSTNAME = "sandbox"
SCRATCH = ("/tmp", "/var/tmp", "/dev/shm", HOME)
TOOL_ID = 1000
"""The tool's uid and gid as it sees them."""

Layer = Literal["seccomp", "landlock", "ebpf", "network namespace", "IPC namespace", "limits"]
"""A policy can switch the first three off. A test can leave out the others, to show it notices."""
Access = Literal["read", "write", "cover"]
Owner = tuple[int, int]


class Mount(NamedTuple):
    """Shows a host path at the same place inside, or covers that place with an empty one."""

    path: str
    access: Access
    owner: Owner | None = None
    """Whose rights the tool has here when root starts it. None: a stranger's."""
    pins: tuple[str, ...] = ()
    """The host's paths under a writable one that cannot be renamed or removed."""
    source: str | None = None
    """The host path, where it is not the same."""


class Placeholder(NamedTuple):
    """Stands on the host where a protected path is missing, since a mount needs a name."""

    path: str
    content: bytes | None
    """None makes a folder."""


class View(NamedTuple):
    """What the tool sees of the host."""

    mounts: tuple[Mount, ...]
    """A path comes after those that hold it."""
    links: tuple[tuple[str, str], ...]
    """Symbolic links, each with its text."""
    folders: tuple[str, ...]
    placeholders: tuple[Placeholder, ...]
    watched: tuple[str, ...]
    """Protected paths in host folders. If one appears or is replaced, the sandbox ends."""
    banned: tuple[str, ...]
    """Files that only an attack would make. They are watched, and removed at the end."""
    scratch: tuple[str, ...] = ()
    """Scratch folders besides the usual ones."""


class Plan(NamedTuple):
    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str
    view: View
    files: dict[str, bytes]
    sockets: tuple[tuple[int, int, int], ...] | None
    """None: nobody outside configures the network."""
    memory: int
    processes: int
    scratch: int
    without: frozenset[str]
    """The layers that do not apply."""
    terminals: bool
    sealed: tuple[str, ...] = ()
    """Of `files`, those in the home that stay as they are."""
    tag: int = 0
    """Names the sandbox in what the eBPF programs report. 0: nobody listens for refusals."""

    def has(self, layer: Layer) -> bool:
        return layer not in self.without
