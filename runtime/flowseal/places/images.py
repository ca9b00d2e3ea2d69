"""Names a container image, and reads an unpacked one. All that an image says is a stranger's."""

import errno
import json
import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from flowseal.places.paths import is_within

ENTRYPOINT = "{entrypoint}"
"""As a command's first word: the image's Entrypoint, with its Cmd if no other word follows."""
ROOT, CONFIG = "root", "config.json"  # in an installed image's folder
HUB = "docker.io"
KERNEL_FOLDERS = ("/proc", "/sys", "/dev")

_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"({_PART}(?:/{_PART})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII
)
_REGISTRY = re.compile(r"(?:[a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(?::[0-9]{1,5})?")
_MAX_LINKS, _MAX_VOLUMES = 40, 64
_LONGEST_PATH, _DEEPEST_PATH = 1024, 32  # each folder on the way is planned by its whole path


class Reference(NamedTuple):
    registry: str
    repository: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """As docker reads it. Raises ValueError."""
        first, slash, rest = text.partition("/")
        if not (slash and (re.search("[.:]", first) or first == "localhost")):
            first, rest = HUB, text
        registry = first.lower()
        if len(text) > 400 or not (_REGISTRY.fullmatch(registry) and _REFERENCE.fullmatch(rest)):
            raise ValueError("is not the name of an image")
        repository, tag, digest = _REFERENCE.findall(rest)[0]
        if registry in (HUB, f"index.{HUB}", f"registry-1.{HUB}"):
            registry, repository = HUB, repository if "/" in repository else f"library/{repository}"
        return cls(registry, repository, tag, digest)

    @property
    def name(self) -> str:
        """Without the digest."""
        return f"{self.registry}/{self.repository}{self.tag and ':'}{self.tag}"

    def is_a_copy_of(self, other: "Reference") -> bool:
        """A mirror keeps an owner's and an image's name, under a host and a prefix of its own."""
        return f"/{self.repository}".endswith(f"/{other.repository}")


def resolve_in(root: str, path: str) -> str:
    """Where a path leads if `root` is "/": it has no link in it, and need not exist."""
    here, followed, remaining = "", 0, path.split("/")[::-1]
    while remaining:
        name = remaining.pop()
        if name == "..":
            here = here.rpartition("/")[0]
        elif name in ("", "."):
            continue
        elif os.path.islink(f"{root}{here}/{name}"):
            if (followed := followed + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            text = os.readlink(f"{root}{here}/{name}")
            remaining += text.split("/")[::-1]
            here = "" if text.startswith("/") else here
        else:
            here += f"/{name}"
    return here or "/"


def mount_point(path: str) -> str | None:
    """The plain spelling of a path in an image, if something else may be shown there."""
    plain = os.path.normpath("/" + path.lstrip("/"))
    is_free = plain != "/" and not any(is_within(plain, folder) for folder in KERNEL_FOLDERS)
    return (
        plain if is_free and path.startswith("/") and path.isprintable() and _fits(plain) else None
    )


def _fits(path: str) -> bool:
    return len(path) <= _LONGEST_PATH and path.count("/") <= _DEEPEST_PATH


@dataclass(frozen=True, slots=True)
class Image:
    root: str
    entrypoint: tuple[str, ...]
    cmd: tuple[str, ...]
    env: dict[str, str]
    cwd: str
    user: str
    volumes: tuple[str, ...]

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "Image":
        """Raises OSError, or ValueError for settings of the wrong form."""
        with open(os.path.join(folder, CONFIG), "rb") as file:
            config = _of(dict, _of(dict, json.load(file)).get("config"))

        def texts(key: str, kind: type = list) -> tuple[str, ...]:
            return tuple(_of(str, item) for item in _of(kind, config.get(key)))

        cwd = os.path.normpath("/" + _of(str, config.get("WorkingDir")).lstrip("/"))
        if not _fits(cwd):
            raise ValueError("its working folder's name is too long")
        pairs = (item.partition("=") for item in texts("Env"))
        return cls(
            root=os.path.join(os.path.realpath(folder), ROOT),
            entrypoint=texts("Entrypoint"),
            cmd=texts("Cmd"),
            env={name: value for name, _, value in pairs if name},
            cwd=cwd,
            user=_of(str, config.get("User")).partition(":")[0] or "0",
            volumes=tuple(filter(None, map(mount_point, texts("Volumes", dict)[:_MAX_VOLUMES]))),
        )

    def on_disk(self, path: str) -> str:
        return self.root + resolve_in(self.root, path)

    def home(self) -> str:
        """That of the image's user, where a volume of settings is usually mounted."""
        if os.path.isfile(accounts := self.on_disk("/etc/passwd")):
            with open(accounts, errors="replace") as file:
                for line in file.read(1 << 20).splitlines():
                    if len(fields := line.split(":")) > 5 and self.user in (fields[0], fields[2]):
                        return fields[5]
        return "/root" if self.user in ("0", "root") else "/"


def _of(kind: type, value: object) -> Any:
    if value is None:
        return kind()
    if not isinstance(value, kind) or (isinstance(value, str) and b"\0" in os.fsencode(value)):
        raise ValueError("its settings have the wrong form")
    return value
