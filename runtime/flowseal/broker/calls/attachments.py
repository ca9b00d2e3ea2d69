"""Makes a record of each file that a call sends by its path. The file itself is never opened."""

import os
from contextlib import suppress

from flowseal.broker.calls.channels import Call
from flowseal.broker.calls.lookups import ATTACHES, Lookups
from flowseal.flow import USER_ALONE, Content, Label
from flowseal.flow.stores import Store, file_at
from flowseal.flow.values import strings
from flowseal.places.paths import nearest
from flowseal.policy.selectors import SelectorError

MAX_FILES = 1000


def may_attach(call: Call) -> bool:
    """As far as can be told before any lookup."""
    selector = call.rule.attaches if call.rule else None
    with suppress(SelectorError):
        return selector is not None and bool(
            selector.roots - {"args"} or selector.select({"args": call.arguments})
        )
    return True


def attached(call: Call, lookups: Lookups) -> list[tuple[Content, set[Store]]]:
    """Each file's record, and the stores that it may be read from."""
    if call.rule is None or call.rule.attaches is None:
        return []
    try:
        paths = list(strings(call.rule.attaches.select(lookups.invocation(call).scope)))
    except SelectorError:
        paths = None
    if paths is None or len(paths) > MAX_FILES:
        lookups.failed.add(ATTACHES)
        return []
    return [_file(call, path) for path in paths]


def _file(call: Call, named: str) -> tuple[Content, set[Store]]:
    folders = {folder.path: folder for folder in call.server.reach.folders}
    # A link, or a path in the sandbox's own scratch space, could lead to anything that it can read.
    path = call.server.on_host(named)
    plain = "\0" not in path and os.path.realpath(path) == path
    folder = nearest(path, folders) if plain else None
    if folder is None or not os.path.exists(path):
        return Content(USER_ALONE, f"file: {named}"), set(map(file_at, folders))
    label = Label(readers=folder.shared_with) if os.path.isfile(path) else USER_ALONE
    return file_record(path, label), {file_at(path)}


def file_record(path: str, label: Label) -> Content:
    """Its size and time are in the text, so consent for it does not cover a later version."""
    text = f"file: {os.fsencode(path).decode(errors='backslashreplace')}"
    with suppress(OSError):
        status = os.stat(path)
        text += f"\nbytes: {status.st_size}\nchanged: {status.st_ctime_ns}"
    return Content(label, text)
