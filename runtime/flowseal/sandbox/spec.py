"""What a caller asks of a sandbox, and what it learns about one."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from flowseal.flow.separation import Lots
from flowseal.policy.limits import Limits
from flowseal.sandbox.forkserver.pacing import Refused as Refused


@dataclass(frozen=True)
class Furniture:
    """What a sandbox starts with besides the host's paths, each by its path inside."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    sealed: tuple[str, ...] = ()
    """The files in its home that cannot be changed or moved. Elsewhere, none can."""
    links: Mapping[str, str] = field(default_factory=dict)
    kept: Mapping[str, str] = field(default_factory=dict)
    """Places in its scratch folders, each with the real path that keeps what is written there."""


@dataclass(frozen=True)
class Spec:
    """One tool's sandbox. Paths are absolute, and appear inside as given and at their real path."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    program: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    """Invisible, even under a listed path."""
    read_only: tuple[str, ...] = ()
    """Read-only where a writable path holds them. Naming one here does not make it visible."""
    cwd: str | None = None
    limits: Limits = field(default_factory=Limits)
    hidden_unless_listed: tuple[str, ...] = ()
    """Other servers' data: invisible, except for what this spec lists at or inside them."""
    lots: tuple[Lots, ...] = ()
    """Where each person has a path: invisible, except for the data that this spec lists there."""
    private_parts: tuple[str, ...] = ()
    """Hidden paths that stay so when replaced: the folders around them keep their first names."""
    resolved: Mapping[str, str] = field(default_factory=dict)
    """Each path's real path when the policy was loaded. One that now leads elsewhere is refused."""
    terminals: bool = False
    """For an agent: /dev/tty and ptys of its own. A pty given as stdio becomes its terminal."""
    secrets: tuple[str, ...] = ()
    """The variables of `env` for which `{secret:NAME}` stands, in the command and in the others."""
    does_without: bool = False
    """Whether it starts although some of `read` and `write` are missing."""
    furniture: Furniture = field(default_factory=Furniture)
    image: str | None = None
    """An installed image, to be the root. `command` and `cwd` are then the image's paths."""
    mounts: Mapping[str, str] = field(default_factory=dict)
    """With an image, the only places at which listed paths appear, each with the real path."""


class Network(Protocol):
    """Configures a sandbox's network namespace from outside."""

    @property
    def sockets(self) -> Sequence[tuple[int, int, int]]:
        """The family, type and protocol of each socket to create, unbound, in the namespace."""

    @property
    def files(self) -> Mapping[str, bytes]:
        """Files such as /etc/hosts, which replace the default ones."""

    @property
    def env(self) -> Mapping[str, str]:
        """Variables for the tool. `Spec.env` overrides them."""

    async def attach(self, sockets: list[socket.socket | None]) -> None:
        """Takes ownership of the sockets (None: unsupported). The tool starts after it returns."""


@dataclass(frozen=True)
class Exit:
    """How a tool ended. `code` is its status, or minus the signal that ended it."""

    code: int
    cause: str


@dataclass(frozen=True)
class Usage:
    """What a tool and its children use now."""

    memory: int
    cpu_seconds: float
    processes: int
