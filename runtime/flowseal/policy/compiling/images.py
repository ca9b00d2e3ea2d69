"""Compiles what a server that runs from an image sees where."""

import os
from collections.abc import Sequence

from flowseal.places.images import mount_point
from flowseal.policy.compiling.folders import ListedPath
from flowseal.policy.reading.problems import Place, quoted
from flowseal.policy.reading.schema import ServerTable


def compile_mounts(
    place: Place, table: ServerTable, listed: Sequence[ListedPath]
) -> dict[str, str] | None:
    """Each place in the image, with its real path on the host. None if there is no image."""
    if not (table.package and table.package.is_image):
        if table.mounts:
            place.at("mounts").error("is only for a `package` that is an image. Remove it.")
        return None
    for key in ("companions", "browser"):
        if getattr(table, key):
            place.at(key).error("cannot be used with an image. Remove it, or its profile.")
    if table.cwd and not table.cwd.startswith("/"):
        place.at("cwd").error('is a folder in the image. Write it in full, like "/app".')
    mounts: dict[str, str] = {}
    for written, source in table.mounts.items():
        path = ListedPath.at(place.at("mounts", written), source)
        if (inside := mount_point(written)) is None:
            path.place.error('must be a full path in the image, not "/" or one of the kernel\'s.')
        elif all(path.real != one.real for one in listed):
            path.place.error(f"names {quoted(source)}. List that in `read` or `write` too.")
        elif mounts.setdefault(inside, path.real) != path.real:
            path.place.error("is the same place as another. Keep one.")
    moved = set(mounts.values())
    for path in listed:
        if path.real not in moved:
            inside = os.path.normpath(path.absolute)
            if inside == "/" or mounts.setdefault(inside, path.real) != path.real:
                path.place.error("has no place in the image. Give it one in `mounts`.")
    return mounts
