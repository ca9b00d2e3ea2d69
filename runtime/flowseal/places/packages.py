"""Names a server from npm or PyPI at one version, and says where its installed copy lies."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from flowseal.places.folders import xdg

_FORMS: dict[Literal["npm", "pypi"], re.Pattern[str]] = {
    "npm": re.compile(r"npm:((?:@\w[\w.-]*/)?\w[\w.-]*)@(\d+\.\d+\.\d[\w.+-]*)", re.ASCII),
    "pypi": re.compile(r"pypi:(\w[\w.-]*(?:\[[\w,.-]+\])?) *== *(\d[\w.!+-]*)", re.ASCII),
}


@dataclass(frozen=True, slots=True)
class Package:
    """`companions` are further requirements to install with it, such as "mcp<2"."""

    registry: Literal["npm", "pypi"]
    name: str
    version: str
    companions: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Package":
        """The ValueError continues a sentence that starts with the key."""
        for registry, form in _FORMS.items():
            if len(text) <= 200 and (match := form.fullmatch(text.strip())):
                return cls(registry, match[1], match[2])
        raise ValueError(
            'must name one exact version, like "npm:NAME@1.2.3" or "pypi:NAME==1.2.3".'
        )

    def __str__(self) -> str:
        return f"{self.registry}:{self.name}{'@' if self.registry == 'npm' else '=='}{self.version}"

    @property
    def folder(self) -> Path:
        """It exists only once the installation is whole. Its commands are in `bin`."""
        whole = hashlib.sha256("\n".join([str(self), *self.companions]).encode()).hexdigest()
        readable = re.sub(r"[^\w.]+", "-", f"{self.name}-{self.version}").strip("-")
        return servers_folder() / f"{readable[:80]}-{whole[:12]}"


def servers_folder() -> Path:
    named = os.environ.get("FLOWSEAL_SERVERS")
    if named:
        return Path(named).expanduser().absolute()
    return xdg("XDG_DATA_HOME", ".local/share") / "servers"
