"""The host's paths: which hold which, where links lead, and which are the system's."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/os-release"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/crypto-policies"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/tls/openssl.cnf"),
    *("/etc/pki/ca-trust", "/etc/ca-certificates/extracted"),
    *("/etc/mime.types", "/etc/protocols", "/etc/services"),
)

_MAX_LINKS = 40
_T = TypeVar("_T")


class Route(NamedTuple):
    """Where a path leads, and what must exist for it to lead there."""

    real: str
    links: dict[str, str]
    folders: list[str]


def trace(path: str) -> Route:
    here, links, folders, followed = "", {}, [], 0
    remaining = path.split("/")[::-1]
    while remaining:
        name = remaining.pop()
        if name == "..":
            folders.append(here or "/")
            here = here.rpartition("/")[0]
        elif name not in ("", "."):
            place = f"{here}/{name}"
            if followed < _MAX_LINKS and os.path.islink(place):
                followed += 1
                text = links[place] = os.readlink(place)
                remaining += text.split("/")[::-1]
                here = "" if text.startswith("/") else here
            else:
                here = place
    return Route(here or "/", links, folders)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def ancestors(path: str) -> list[str]:
    """The folders that hold a normalised path, nearest first, without the root."""
    found = []
    while path := path.rpartition("/")[0]:
        found.append(path)
    return found


def nearest(path: str, table: Mapping[str, _T]) -> _T | None:
    """The entry for this path, else for the closest folder above it."""
    while path not in table and path != "/":
        path = os.path.dirname(path)
    return table.get(path)


def absolute(written: str, base: str) -> str:
    """Keeps symlinks, except before a `..`, whose meaning depends on where they lead."""
    whole = os.path.join(base, os.path.expanduser(written))
    parts = [part for part in whole.split("/") if part not in ("", ".")]
    cut = max((index + 1 for index, part in enumerate(parts) if part == ".."), default=0)
    return os.path.join(os.path.realpath(os.path.join("/", *parts[:cut])), *parts[cut:])


def homes() -> set[str]:
    found = {os.path.expanduser("~")}
    with suppress(KeyError):
        found.add(pwd.getpwuid(os.geteuid()).pw_dir)
    return {os.path.realpath(home) for home in found if os.path.isabs(home)}


def inode_at(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
