"""Who else sees a mail, by the name of its folder."""

import re

from flowseal.wire.json import Json

# What servers call the namespaces of shared folders, and of other people's.
_NOT_PERSONAL = re.compile(
    r"(?i)[#~/]|(?:shared|public|other users|users?)(?: (?:mail)?(?:folders|boxes))?(?:[/.\\]|\Z)"
)


def read_folders(names: Json) -> Json:
    """The places that decide who sees these folders: each, and those above it."""
    places: list[Json] = []
    for name in names if isinstance(names, list) else [names]:
        if not isinstance(name, str) or len(name) > 1024:
            raise ValueError("not a folder's name")
        name = re.sub(r"(?i)^inbox\b", "INBOX", name)
        places += [name, *(name[: part.start()] for part in re.finditer(r"(?<=.)[/.\\]", name))]
        if _NOT_PERSONAL.match(name.lstrip()):
            places.append("shared-folders")
    return places
