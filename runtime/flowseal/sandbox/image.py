"""Plans a sandbox whose root is an unpacked image, in place of the host's system folders.

The host's paths are planned where they lie on the host, so every rule that hides or protects one
applies as usual. That view is then moved, whole, to the places that the spec names.

No link of the image's is followed while the root is built. Each folder on the way to one of our
paths is rebuilt from one mount a name, so that path is exactly where the spec says.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from flowseal.messages.errors import SandboxError
from flowseal.places.images import ENTRYPOINT, KERNEL_FOLDERS, Image, mount_point, resolve_in
from flowseal.places.paths import ancestors, is_within, nearest
from flowseal.sandbox.forkserver.plan import HOME, SCRATCH, Mount, View
from flowseal.sandbox.network.trust import SYSTEM_BUNDLES
from flowseal.sandbox.spec import Furniture, Spec
from flowseal.sandbox.view import kept_mounts, plan_view

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MOST_NAMES = 5000  # each is a mount


def read_image(folder: str) -> Image:
    try:
        return Image.read(folder)
    except (OSError, ValueError, RecursionError):
        raise SandboxError(f"{folder} is damaged. Remove it, and run `flowseal install`") from None


def command_in(image: Image, spec: Spec) -> tuple[str, ...]:
    command = spec.command
    if command[:1] == (ENTRYPOINT,):
        command = image.entrypoint + (command[1:] or image.cmd)
    if not command:
        raise SandboxError("its image names no program. Give one in `command`")
    return command


def env_in(image: Image, spec: Spec) -> dict[str, str]:
    own = HOME if HOME in spec.furniture.kept else image.env.get("HOME") or image.home()
    return {"PATH": _PATH, **image.env, "HOME": mount_point(spec.env.get("HOME", own)) or HOME}


def bundles_in(image: Image) -> Iterator[str]:
    """The files in which the image's programs look for authorities."""
    for path in SYSTEM_BUNDLES:
        with suppress(OSError):
            if os.path.isfile(image.on_disk(path)):
                yield path


def view_of(image: Image, spec: Spec, files: Collection[str], home: str, cwd: str) -> View:
    places = spec.mounts
    wanted = {home, *image.volumes}
    scratch = {
        path
        for path in wanted - {*SCRATCH, *files}
        if nearest(path, places) is None and {*SCRATCH, *wanted}.isdisjoint(ancestors(path))
    }
    taken = {*KERNEL_FOLDERS, *files, *places}
    made = {*SCRATCH, *wanted, *(() if os.path.isdir(image.on_disk(cwd)) else [cwd])}
    opened = {
        folder
        for folder in made.union(*map(ancestors, taken | made))
        if taken.isdisjoint((folder, *ancestors(folder)))
    }
    mounts, links = _rebuilt(image, opened, taken)
    # Renaming a scratch folder would carry a host's path to where the broker does not expect it.
    covered = {
        folder
        for folder in opened.intersection(f for place in places for f in ancestors(place))
        if os.path.dirname(folder) in (*SCRATCH, *scratch)
    }
    mounts += (Mount(folder, "cover", source=image.root) for folder in covered)
    bare = replace(spec, furniture=Furniture())
    host = _moved(plan_view(bare, (), system=False, pinned=_inner_places(places)), places)
    mounts += (*host.mounts, *kept_mounts(spec))
    return host._replace(
        mounts=tuple(sorted(mounts, key=lambda mount: mount.path)),
        links=(*links, *host.links),
        folders=tuple(sorted(opened)),
        scratch=tuple(sorted(scratch)),
    )


def _rebuilt(
    image: Image, opened: set[str], taken: set[str]
) -> tuple[list[Mount], list[tuple[str, str]]]:
    mounts: list[Mount] = []
    links: list[tuple[str, str]] = []
    for folder in ("", *sorted(opened)):
        real = resolve_in(image.root, folder).rstrip("/")
        if not os.path.isdir(image.root + real):
            continue
        with os.scandir(image.root + real) as listing:
            for entry in islice(listing, _MOST_NAMES + 1):
                if (path := f"{folder}/{entry.name}") in taken or path in opened:
                    continue
                if real != folder:
                    links.append((path, f"{real}/{entry.name}"))
                elif entry.is_symlink():
                    links.append((path, os.readlink(entry.path)))
                else:
                    mounts.append(Mount(path, "read", source=entry.path))
        if len(mounts) + len(links) > _MOST_NAMES:
            raise SandboxError(
                f"its image has over {_MOST_NAMES:,} names beside the paths that a sandbox "
                f"provides, as in {folder}/. Mount your paths elsewhere, or use a smaller image"
            )
    return mounts, links


def _inner_places(places: Mapping[str, str]) -> list[str]:
    """The host's names on which one place is mounted inside another."""
    return [
        places[outer] + inner.removeprefix(outer)
        for inner in places
        for outer in ancestors(inner)
        if outer in places
    ]


def _moved(view: View, places: Mapping[str, str]) -> View:
    """Placeholders, pins and banned files keep the host's names."""
    names = {place: place for place in places}

    def inside(path: str) -> Iterator[str]:
        for place, real in places.items():
            moved = os.path.normpath(f"{place}/{path.removeprefix(real)}")
            if is_within(path, real) and nearest(moved, names) == place:
                yield moved

    return view._replace(
        mounts=tuple(
            mount._replace(path=path, source=mount.path)
            for mount in view.mounts
            for path in inside(mount.path)
        ),
        links=tuple((path, text) for link, text in view.links for path in inside(link)),
        watched=tuple(path for watched in view.watched for path in inside(watched)),
    )
