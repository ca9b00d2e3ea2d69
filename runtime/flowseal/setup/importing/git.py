"""What the git server would have found by itself outside a sandbox."""

import os
import subprocess
from contextlib import suppress

from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.invocation import Invocation


def _setting(key: str, folder: str) -> str:
    with suppress(OSError, subprocess.SubprocessError, UnicodeError):
        question = ["git", "-C", folder, "config", "--get", key]
        return subprocess.run(question, capture_output=True, text=True, timeout=10).stdout.strip()
    return ""


def complete(draft: Draft, call: Invocation) -> None:
    """The workspace if no repository is named, and the author that commits there get."""
    table = draft.table
    if (
        not (table["read"] or table["write"])
        and call.workspace
        and os.path.exists(call.workspace / ".git")
    ):
        table["write"] = [str(call.workspace)]
    for variable, key in (("NAME", "user.name"), ("EMAIL", "user.email")):
        found = {_setting(key, folder) for folder in table["write"]}
        if len(found) == 1 and (value := found.pop()):
            for role in ("AUTHOR", "COMMITTER"):
                table["env"].setdefault(f"GIT_{role}_{variable}", value)
