"""Who else sees a mail, by the name of its folder, and what people call a mail."""

import re
from email.utils import parseaddr

from flowseal.wire.json import Json

# What servers call the namespaces of shared folders, and of other people's.
_NOT_PERSONAL = re.compile(
    r"(?i)[#~/]|(?:shared|public|other users|users?)(?: (?:mail)?(?:folders|boxes))?(?:[/.\\]|\Z)"
)
_ANSWERING = re.compile(r"(?i)\A(?:\s*(?:re|fwd?|aw|wg):)*")
_SHORTEST_NAME = 4  # "The" and "Hi" would name a mail in too many sentences
_LONGEST_FIELD = 1000


def read_mail_names(mail: Json) -> Json:
    """Takes `[id, subject, sender]`. Gives the id, the subject, and each name of the sender."""
    match mail:
        case [str(key), str() | None as subject, str() | None as sender]:
            name, address = parseaddr((sender or "")[:_LONGEST_FIELD].replace("(", " "))
            topic = _ANSWERING.sub("", (subject or "")[:_LONGEST_FIELD]).strip()
            names = dict.fromkeys([topic, address, name, *name.split()[:1]])
            return [key, *(one for one in names if len(one) >= _SHORTEST_NAME)]
    raise ValueError("not a mail")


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
