"""Who can see a Drive file, as workspace-mcp's get_drive_file_permissions prints it.

Names of files and people may hold line breaks. Every line here has its one place, so a name that
adds a line makes the whole text unreadable.
"""

import re

from flowseal.wire.json import JsonObject

_REPORT = re.compile(
    r"File: .*\nID: (?P<id>[\w-]+)\nType: .*\nParents: .*\nOwners: .*\nSize: .*\n"
    r"Created: .*\nModified: .*\nTrashed: .*\n(?:Shared Drive ID: .*\n)?"
    r"\nSharing Status:\n  Shared: .*\n(?:  Shared by: .*\n)?"
    r"(?:  No additional permissions \(private file\)\n"
    r"|  Number of permissions: (?P<count>\d{1,9})\n  Permissions:\n(?P<grants>(?:    - .*\n)++))"
    r"\nURLs:\n  View Link: .*\n(?:  Direct Download Link: .*\n)?"
    r"\n(?:✅ .*|❌ .*\n   To fix: .*)"
)
_PERSON = re.compile(r"    - (?:User|Group): (\S+@\S+) \((\w+)\) \[id: .*")
_DOMAIN = re.compile(r"    - Domain: (\S+\.\S+) \(\w+\) \[id: .*")


def read_permissions(text: str) -> JsonObject:
    """`people` may see the file, and so may `beyond`: domains, and the file's id for anybody else.

    Drive lists no permissions to someone who may not share the file. The server then calls it
    private, but even a private file lists its owner.
    """
    if not (report := _REPORT.fullmatch(text)):
        raise ValueError("not a report of permissions")
    grants = (report["grants"] or "").split("\n")[:-1]
    if len(grants) != int(report["count"] or 0):
        raise ValueError("miscounted permissions")
    people = [match for grant in grants if (match := _PERSON.fullmatch(grant))]
    domains = [match[1] for grant in grants if (match := _DOMAIN.fullmatch(grant))]
    all_named = grants and len(people) + len(domains) == len(grants)
    owners = [match[1] for match in people if match[2] == "owner"]
    return {
        "id": report["id"],
        "owner": owners[0] if len(owners) == 1 else None,
        "people": [match[1] for match in people],
        "beyond": domains if all_named else [report["id"], *domains],
        "text": text,
    }
