"""Works out what a tool sees of the host: which paths are mounted, covered and pinned."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import islice

from flowseal.flow.separation import USER
from flowseal.flow.stores import within
from flowseal.messages.errors import SandboxError
from flowseal.places.images import KERNEL_FOLDERS
from flowseal.places.paths import SYSTEM, Route, ancestors, is_within, trace
from flowseal.sandbox import protected
from flowseal.sandbox.forkserver.plan import SCRATCH, Access, Mount, Owner, Placeholder, View
from flowseal.sandbox.spec import Spec

# Listing one of these does not lend a tool root's right to read what is in it.
_NEVER_LENT = ("/boot", "/etc", "/run", "/usr", "/var")
_MOST_FIXED_NAMES = 5000  # each is a mount


@cache
def _system_routes() -> list[Route]:
    return [trace(path) for path in SYSTEM]


def plan_view(
    spec: Spec, runtime: Iterable[str], *, system: bool = True, pinned: Iterable[str] = ()
) -> View:
    layout = _Layout(pinned)
    for route in _system_routes() if system else ():
        if os.path.exists(route.real):
            layout.show(route, "read", lend=False)
    # A disk may be unplugged, and the tool's other folders are still of use.
    data = (*spec.read, *spec.write)
    missing = [path for path in data if not os.path.lexists(path)] if spec.does_without else []
    missing = missing if len(missing) < len(data) else []
    for path in (one for one in spec.read if one not in missing):
        layout.show(_listed(spec, path), "read")
    for path in (one for one in spec.write if one not in missing):
        layout.show(_listed(spec, path), "write")
    for path in spec.program:
        layout.show(_code(spec, _listed(spec, path)), "read")
    for path in runtime:
        route = _code(spec, trace(path))
        # Code that a system folder already shows needs no mount, and gains no rights.
        layout.show(route, "read", lend=not layout.is_system(route.real))
    layout.hide(spec)
    if writable := layout.paths("write"):
        layout.protect(spec, protected.find_protected(writable))
    layout.fix_names_around(spec.private_parts)
    view = layout.finish()
    for path in missing:
        access = layout.access_to(real := trace(path).real)
        # Made in scratch space, it would be lost. Made in a writable folder, it would be writable.
        if (access == "write" and path in spec.read) or (not access and within(real, SCRATCH)):
            _listed(spec, path)
    links = (*view.links, *spec.furniture.links.items())
    return view._replace(mounts=(*view.mounts, *kept_mounts(spec)), links=links)


def kept_mounts(spec: Spec) -> list[Mount]:
    return [
        Mount(path, "write", (status.st_uid, status.st_gid), source=source)
        for path, source in spec.furniture.kept.items()
        for status in [os.stat(source)]
    ]


def _listed(spec: Spec, path: str) -> Route:
    if not os.path.isabs(path):
        raise SandboxError(f"the path {path} is not absolute")
    route = trace(path)
    if spec.resolved.get(path, route.real) != route.real:
        raise SandboxError(
            f"{path} led to {spec.resolved[path]} when the policy was loaded, and now leads to "
            f"{route.real}. If you changed it yourself, restart the broker"
        )
    try:
        os.stat(path)
    except OSError as error:
        raise SandboxError(
            f"cannot use {path}: {error.strerror}. Create it, or remove it from the policy"
        ) from None
    if _is_kernels(route.real):
        raise SandboxError(f"{path} belongs to the kernel, and cannot be shared with a tool")
    return route


def _code(spec: Spec, route: Route) -> Route:
    """A person's tool could point code in their lot at anything, so not even their own will do."""
    for lots in spec.lots:
        if route.real == lots.parent or any(map(lots.hold, (route.real, *route.links))):
            raise SandboxError(
                f"its code in {route.real} is mixed with people's own files, {lots.of(USER)}. "
                "Move one or the other"
            )
    return route


def _is_kernels(path: str) -> bool:
    return not path.startswith("/dev/shm/") and any(is_within(path, f) for f in KERNEL_FOLDERS)


def _closed_ancestor(path: str) -> str | None:
    """A folder that keeps us from seeing the path, and whose mode a tool might change."""
    nearest = next(filter(os.path.lexists, ancestors(path)), "/")
    return nearest if os.path.isdir(nearest) and not os.access(nearest, os.X_OK) else None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            entries = list(islice(listing, _MOST_FIXED_NAMES + 1))
    except OSError as error:
        raise SandboxError(f"cannot list {folder}: {error.strerror}") from None
    if len(entries) > _MOST_FIXED_NAMES:
        raise SandboxError(
            f"{folder} has a private part and over {_MOST_FIXED_NAMES:,} names. Move that part "
            "out, or the other files into a folder"
        )
    return entries


class _Layout:
    """Rules by real path. The nearest rule above a path decides what the tool may do there."""

    def __init__(self, pinned: Iterable[str]) -> None:
        self._rules: dict[str, Access] = {}
        self._lent: set[str] = set()
        self._links: dict[str, str] = {}
        self._folders: list[str] = []
        self._pinned = set(pinned)
        self._placeholders: dict[str, bytes | None] = {}
        self._absent: list[str] = []
        self._banned: list[str] = []

    def paths(self, access: Access) -> list[str]:
        return [path for path, rule in self._rules.items() if rule == access]

    def _ruler(self, path: str) -> str | None:
        return next((p for p in (path, *ancestors(path)) if p in self._rules), None)

    def access_to(self, path: str) -> Access | None:
        ruler = self._ruler(path)
        return self._rules[ruler] if ruler else None

    def is_system(self, path: str) -> bool:
        return self.access_to(path) == "read" and self._ruler(path) not in self._lent

    def show(self, route: Route, access: Access, lend: bool = True) -> None:
        self._links.update(route.links)
        self._folders += route.folders
        self._pinned.update(route.links)
        if route.real == "/":
            for name in os.listdir("/"):
                child = trace(f"/{name}")
                if os.path.exists(child.real) and not _is_kernels(child.real) and child.real != "/":
                    self.show(child, access, lend)
        elif lend or self.access_to(route.real) != access:
            self._rules[route.real] = access
            if lend and route.real not in _NEVER_LENT:
                self._lent.add(route.real)

    def hide(self, spec: Spec) -> None:
        hidden = [trace(path) for path in spec.hidden]
        for route in hidden:
            for path in self._lent:
                if is_within(path, route.real):
                    raise SandboxError(
                        f"{path} cannot be shared, because {route.real} is hidden from every "
                        "tool. Move it elsewhere"
                    )
        shown = [path for path in self._lent if self._rules[path] != "cover"]
        parts = [path for path in spec.private_parts if self.access_to(path)]
        aliases = protected.other_names([*(route.real for route in hidden), *parts], shown)
        parents = (lots.parent for lots in spec.lots)
        others = [trace(path) for path in (*spec.hidden_unless_listed, *parents)]
        routes = [*hidden, *map(trace, aliases), *(r for r in others if r.real not in self._rules)]
        for route in sorted(routes, key=lambda route: route.real):
            self._pinned.update(route.links)
            if self.access_to(route.real) in ("read", "write"):
                if os.path.lexists(route.real):
                    self._rules[route.real] = "cover"
                elif closed := _closed_ancestor(route.real):
                    self._rules[closed] = "cover"
                else:
                    self._absent.append(route.real)

    def protect(self, spec: Spec, found: protected.Findings) -> None:
        writable = self.paths("write")
        for path in spec.read_only:
            route = trace(path)
            # A missing name with an extension is taken for a file.
            content = {"": None, ".json": b"{}\n"}.get(os.path.splitext(path)[1], b"")
            self._reserve(route.real, content)
            self._keep(route)
        sensitive = []
        for path in sorted({*found.protected, *found.placeholders}):
            route = trace(path)
            if path in found.placeholders:
                self._reserve(route.real, found.placeholders[path])
            self._keep(route)
            if os.path.exists(route.real):
                sensitive.append(route.real)
        for real in sensitive:
            # Unlike a program folder, such a folder has no part that may be listed as writable.
            self._rules.update((path, "read") for path in writable if is_within(path, real))
            for entry in protected.contents(real):
                if entry.is_symlink() and os.path.isfile(entry.path):
                    self._keep(trace(entry.path))
        files = [trace(path).real for path in spec.read_only if os.path.isfile(path)]
        for alias in protected.other_names([*sensitive, *files], writable):
            self._keep(trace(alias))
        banned = {trace(path).real for path in found.banned}
        self._banned = [path for path in banned if self.access_to(path) == "write"]

    def fix_names_around(self, parts: Iterable[str]) -> None:
        """Rebuilds each folder above a part from one mount a name, so no later file shows in it.

        A mount on the part's own name would go with the file that an editor replaces.
        """
        around = {folder for part in parts for folder in ancestors(part)}
        for folder in sorted(folder for folder in around if not self.is_system(folder)):
            access = self.access_to(folder)
            if access in (None, "cover") or not os.path.isdir(folder):
                continue
            self._rules[folder] = "cover"
            for entry in _entries(folder):
                if entry.path in self._rules or entry.path in self._absent:
                    continue
                if entry.is_symlink():
                    with suppress(OSError):
                        self._links[entry.path] = os.readlink(entry.path)
                elif access and (entry.is_dir() or entry.is_file()):
                    self._rules[entry.path] = access

    def _reserve(self, path: str, content: bytes | None) -> None:
        """Even a path that exists may be another sandbox's placeholder, about to be removed."""
        if self.access_to(path) != "write" or path in self._rules:
            return
        nearest = next(filter(os.path.lexists, ancestors(path)))
        if not os.path.isdir(nearest):
            self._pinned.add(nearest)
        elif os.access(nearest, os.W_OK | os.X_OK):
            ruler = self._ruler(path) or path
            self._placeholders.update((f, None) for f in ancestors(path) if len(f) > len(ruler))
            self._placeholders[path] = content
        elif not os.path.lexists(path):
            self._rules[nearest] = "read"

    def _keep(self, route: Route) -> None:
        """Makes a path read-only if it would be writable."""
        self._pinned.update(route.links)
        if self.access_to(route.real) != "write" or os.path.islink(route.real):
            return
        if route.real in self._placeholders or os.path.lexists(route.real):
            self._rules[route.real] = "read"
        elif closed := _closed_ancestor(route.real):
            self._rules[closed] = "read"

    def _owner(self, path: str) -> Owner | None:
        lender = next((p for p in (path, *ancestors(path)) if p in self._lent), None)
        if lender is None:
            return None
        status = os.stat(lender)
        return status.st_uid, status.st_gid

    def _pins(self) -> dict[str, set[str]]:
        """Renaming a folder would carry a protected path away and free its name."""
        pins: dict[str, set[str]] = {}
        for path in (*self._pinned, *self._rules):
            for place in (path, *ancestors(path)):
                ruler = self._ruler(place)
                if ruler and ruler != place and self._rules[ruler] == "write":
                    pins.setdefault(ruler, set()).add(place)
        return pins

    def _cover_scratch_parents(self) -> None:
        """The folders that lead to a path under /tmp must not pass for writable host folders."""
        for path in list(self._rules):
            for folder in ancestors(path):
                if os.path.dirname(folder) in SCRATCH and self._ruler(folder) is None:
                    self._rules[folder] = "cover"

    def _is_guard(self, path: str) -> bool:
        around = self.access_to(os.path.dirname(path))
        return (around, self._rules[path]) in (
            ("write", "read"),
            ("write", "cover"),
            ("read", "cover"),
        )

    def finish(self) -> View:
        self._cover_scratch_parents()
        pins = self._pins()
        mounts = [
            Mount(path, access, self._owner(path), tuple(pins.get(path, ())))
            for path, access in sorted(self._rules.items())
        ]
        return View(
            mounts=tuple(mounts),
            links=tuple(sorted(self._links.items())),
            folders=tuple(self._folders),
            placeholders=tuple(Placeholder(*item) for item in sorted(self._placeholders.items())),
            watched=(*self._absent, *self._banned, *filter(self._is_guard, self._rules)),
            banned=tuple(self._banned),
        )
