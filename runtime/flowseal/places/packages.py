"""Names a server's package or image at one version, and says where its installed copy lies."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from flowseal.places.folders import xdg
from flowseal.places.images import Reference

LOCK = ".flowseal-lock"  # in an installed folder: the lock that it follows

Registry = Literal["npm", "pypi", "image"]

_FORMS: dict[Registry, re.Pattern[str]] = {
    "npm": re.compile(r"npm:((?:@\w[\w.-]*/)?\w[\w.-]*)@(\d+\.\d+\.\d[\w.+-]*)", re.ASCII),
    "pypi": re.compile(r"pypi:(\w[\w.-]*(?:\[[\w,.-]+\])?) *== *(\d[\w.!+-]*)", re.ASCII),
}


@dataclass(frozen=True, slots=True)
class Package:
    """`companions` are further requirements to install with it, such as "mcp<2"."""

    registry: Registry
    name: str
    version: str
    companions: tuple[str, ...] = ()
    lock: str = field(default="", repr=False)
    """What its dependencies must be, as `locks.spelled` gives it. Empty: any that fit."""

    @classmethod
    def parse(cls, text: str) -> "Package":
        """The ValueError continues a sentence that starts with the key."""
        for registry, form in _FORMS.items():
            if len(text) <= 200 and (match := form.fullmatch(text.strip())):
                return cls(registry, match[1], match[2])
        with suppress(ValueError):
            kind, _, name = text.strip().partition(":")
            if kind == "image" and (image := Reference.parse(name)).digest:
                return cls("image", image.name, image.digest)
        raise ValueError(
            'must name one exact version, like "npm:NAME@1.2.3", "pypi:NAME==1.2.3" or '
            '"image:NAME@sha256:DIGEST".'
        )

    def __str__(self) -> str:
        return (
            f"{self.registry}:{self.name}{'==' if self.registry == 'pypi' else '@'}{self.version}"
        )

    @property
    def is_image(self) -> bool:
        return self.registry == "image"

    @property
    def requirements(self) -> tuple[str, ...]:
        return (str(self).partition(":")[2], *self.companions)

    @property
    def key(self) -> str:
        """Its name in a lock."""
        return " + ".join([str(self), *self.companions])

    @property
    def folder(self) -> Path:
        """It exists only once the installation is whole. A package's commands are in `bin`."""
        whole = hashlib.sha256("\n".join([str(self), *self.companions]).encode()).hexdigest()
        readable = re.sub(r"[^\w.]+", "-", f"{self.name}-{self.version}").strip("-")
        first = servers_folder() / f"{readable[:80]}-{whole[:12]}"
        if not self.lock:
            return first
        # Another policy may have locked other dependencies, and may be using them.
        own = first.with_name(f"{first.name}-{hashlib.sha256(self.lock.encode()).hexdigest()[:12]}")
        is_ours = not os.path.exists(first) or _lock_in(first) == self.lock
        return first if is_ours and not os.path.exists(own) else own

    def installed_lock(self) -> str:
        return _lock_in(self.folder)


def _lock_in(folder: Path) -> str:
    with suppress(OSError, ValueError):
        return (folder / LOCK).read_text()
    return ""


def servers_folder() -> Path:
    named = os.environ.get("FLOWSEAL_SERVERS")
    if named:
        return Path(named).expanduser().absolute()
    return xdg("XDG_DATA_HOME", ".local/share") / "servers"
