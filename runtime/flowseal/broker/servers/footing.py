"""What a sandbox and a listing rest on, so that each is kept only while that is as it was."""

import hashlib
import json
import os
import stat
import weakref
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace

from flowseal.broker.servers.secrets import MissingSecret, Secrets, guarded_requests
from flowseal.flow.stores import share_data, within
from flowseal.messages.errors import SandboxError
from flowseal.places.paths import SYSTEM, inode_at, trace
from flowseal.places.runtimes import find_runtime
from flowseal.policy.model import Server
from flowseal.sandbox.spec import Spec
from flowseal.wire import rpc
from flowseal.wire.json import Json


class Footing:
    """All that a sandbox is given at its start, and that no later call can alter."""

    def __init__(self, server: Server, spec: Spec, secrets: Secrets) -> None:
        runtime = _runtime(server)
        listed = (*spec.program, *spec.read, *spec.write, *runtime)
        shown = {os.path.realpath(path) for path in (*listed, *SYSTEM)}
        writable = {os.path.realpath(path) for path in spec.write}
        hidden = _touching(spec.hidden, shown)
        self._facts = (
            (_entry(server), guarded_requests(server), _values(server, secrets)),
            (_stamps(server), {path: inode_at(path) for path in shown}, hidden),
            _touching((*spec.hidden_unless_listed, *(lots.parent for lots in spec.lots)), shown),
            _touching(spec.private_parts, shown),
            _touching(spec.read_only, writable),
            # Any other name of a hidden file is hidden too, wherever it lies.
            {
                path: inode_at(path)
                for path in (*spec.hidden, *spec.private_parts)
                if _is_linked(path)
            },
        )
        self._data = {path: inode_at(path) for path in spec.resolved.values()}
        self._links = {path: real for path, real in spec.resolved.items() if path != real}
        # A file that an editor replaces loses its mount. Its number must not go to a later one.
        for path in (*hidden, *self._data):
            with suppress(OSError):
                weakref.finalize(self, os.close, os.open(path, os.O_PATH))

    def is_current(self) -> bool:
        """A mount stays with its file or folder, so it does not show one that takes its name."""
        if any(trace(path).real != real for path, real in self._links.items()):
            return False
        return all(inode_at(path) == file for path, file in self._data.items())

    def matches(self, other: "Footing") -> bool:
        return self._facts == other._facts


def digest_of(server: Server, secrets: Secrets) -> str:
    """Changes with all that is known, without starting a server, to bear on what it offers."""
    missing = [value is None for value in _values(server, secrets)]
    facts = rpc.IMPLEMENTATION, _entry(server), _stamps(server), missing
    return hashlib.sha256(json.dumps(_plain(facts)).encode()).hexdigest()


def _entry(server: Server) -> Server:
    """Without what the broker applies afresh to each call."""
    return replace(
        server,
        tools={},
        places={},
        addressing=frozenset(),
        prefix="",
        hide=(),
        only=(),
        call_seconds=0,
        unhidden=None,
        live=None,
    )


def _values(server: Server, secrets: Secrets) -> list[str | None]:
    values: list[str | None] = []
    for source in server.secrets:
        try:
            values.append(secrets.read(source))
        except MissingSecret:
            values.append(None)
    return values


def _runtime(server: Server) -> tuple[str, ...]:
    if server.image:
        return (server.image,)
    with suppress(SandboxError):  # the server's own start reports a missing command
        return tuple(find_runtime(server.command, server.env, server.cwd).paths)
    return ()


def _stamps(server: Server) -> dict[str, tuple[int, ...]]:
    """Of the code that the entry names. A folder is not searched, and data is no code."""
    stamps: dict[str, tuple[int, ...]] = {}
    named = (os.path.join(server.cwd or "/", word) for word in (*server.command, *server.code))
    data = [server.resolved[path] for path in server.read + server.write]
    for path in (*named, *_runtime(server), *filter(None, [server.ca_file])):
        with suppress(OSError, ValueError):
            if stat.S_ISREG((file := os.stat(path)).st_mode):
                if not within(os.path.realpath(path), data):
                    stamps[path] = file.st_ino, file.st_size, file.st_mtime_ns, file.st_mode
            else:
                stamps[path] = ()
    return stamps


def _touching(paths: Iterable[str], folders: Set[str]) -> dict[str, object]:
    """Those that make a difference to a view of these folders, each with the file that it is."""
    found: dict[str, object] = {}
    for route in map(trace, paths):
        names = route.real, *route.links
        if any(share_data(n, top) for n in names for top in folders):
            found[route.real] = inode_at(route.real), names
    return found


def _is_linked(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISREG((file := os.stat(path)).st_mode) and file.st_nlink > 1
    return False


def _plain(value: object) -> Json:
    """The same in every process, which the order of a set is not."""
    if is_dataclass(value):
        return [
            type(value).__name__,
            *(_plain(getattr(value, f.name)) for f in fields(value) if f.compare),
        ]
    if isinstance(value, Mapping):
        return _plain(set(map(json.dumps, map(_plain, value.items()))))
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=json.dumps)
    return list(map(_plain, value)) if isinstance(value, tuple | list) else str(value)
