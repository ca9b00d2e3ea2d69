"""Who can see a Drive file, as workspace-mcp's get_drive_file_permissions prints it.

Names of files and people may hold line breaks. Every line here has its one place, so a name that
adds a line makes the whole text unreadable.
"""

import re
from collections.abc import Collection, Sequence

from flowseal.wire.json import Json, JsonObject

_REPORT = re.compile(
    r"File: .*\nID: (?P<id>[\w-]+)\nType: (?P<type>.*)\nParents: .*\nOwners: .*\nSize: .*\n"
    r"Created: .*\nModified: .*\nTrashed: .*\n(?:Shared Drive ID: .*\n)?"
    r"\nSharing Status:\n  Shared: .*\n(?:  Shared by: .*\n)?"
    r"(?:  No additional permissions \(private file\)\n"
    r"|  Number of permissions: (?P<count>\d{1,9})\n  Permissions:\n(?P<grants>(?:    - .*\n)++))"
    r"\nURLs:\n  View Link: .*\n(?:  Direct Download Link: .*\n)?"
    r"\n(?:✅ .*|❌ .*\n   To fix: .*)"
)
_EDITORS = ("owner", "organizer", "fileOrganizer", "writer")
_COMMENTERS = (*_EDITORS, "commenter")
_READERS = (*_COMMENTERS, "reader")
_GRANT = re.compile(
    r"    - (?:(?:User|Group): (?P<person>\S+@\S+)|Domain: (?P<domain>\S+\.\S+)"
    rf"|(?P<link>Anyone with the link)) \((?P<role>{'|'.join(_READERS)})\) \[id: .*"
)
_DOCUMENT = "application/vnd.google-apps.document"
_HIDING_COMMENTS = (_DOCUMENT, "application/vnd.google-apps.presentation")


def read_permissions(text: str) -> JsonObject:
    """`people` may see the file, and so may `beyond`: domains, and the file's id for anybody else.

    `commenters` says the same of its comments and suggestions. If it is not known who sees those,
    the id stands among its people, as a stranger who is not the file's viewers. `viewers` is
    whether it is a Google Doc that others may see without them. `editors` may see this report.

    Drive lists no permissions to someone who may not share the file. The server then calls it
    private, but even a private file lists its owner.
    """
    if not (report := _REPORT.fullmatch(text)):
        raise ValueError("not a report of permissions")
    lines = (report["grants"] or "").split("\n")[:-1]
    if len(lines) != int(report["count"] or 0):
        raise ValueError("miscounted permissions")
    file, grants = report["id"], [grant for line in lines if (grant := _GRANT.fullmatch(line))]
    unknown = not lines or len(grants) < len(lines)
    viewers = unknown or any(grant["role"] not in _COMMENTERS for grant in grants)
    unsure = unknown or (viewers and report["type"] not in _HIDING_COMMENTS)
    owners = _having(grants, "person", ["owner"])

    def beyond(roles: Collection[str], *, unnamed: bool = False) -> list[Json]:
        others = [file] if unnamed or _having(grants, "link", roles) else []
        return [*others, *_having(grants, "domain", roles)]

    return {
        "id": file,
        "owner": owners[0] if len(owners) == 1 else None,
        "people": _having(grants, "person", _READERS),
        "beyond": beyond(_READERS, unnamed=unknown),
        "commenters": {
            "people": [*_having(grants, "person", _COMMENTERS), *([file] if unsure else [])],
            "beyond": beyond(_COMMENTERS),
        },
        "viewers": viewers and report["type"] == _DOCUMENT,
        "editors": _having(grants, "person", _EDITORS),
        "text": text,
    }


def _having(grants: Sequence[re.Match[str]], kind: str, roles: Collection[str]) -> list[Json]:
    return [grant[kind] for grant in grants if grant[kind] and grant["role"] in roles]
