"""Parts the user's words in a prompt from the lines that a model has written.

A client passes on as a prompt what the model scheduled, or gave a subagent or another client.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping

_SHORTEST_LINE = 9  # characters; "yes" and "continue" are anybody's
_HEADING = re.compile(r"^(?:\[[^\]]{1,80}\]|/[\w:-]+|[^:]{1,80}:) ")  # that a client puts in front


def lines_to_note(given: Iterable[str], typed: Iterable[str]) -> set[str]:
    """As digests. What the model only hands on of the user's words stays the user's."""
    own = {form for text in typed for line in text.splitlines() for form in _forms(line)}
    lines = {_plain(line) for text in given for line in text.splitlines()}
    return {_digest(line) for line in lines - own if len(line) >= _SHORTEST_LINE}


def lines_to_seek(prompt: str) -> set[str]:
    return {_digest(form) for line in prompt.splitlines() for form in _forms(line)}


def parted(prompt: str, noted: Mapping[str, bool]) -> tuple[str, bool]:
    """The user's part, and whether a fifth or more is by a model that had read untrusted text."""
    users, swayed = [], 0
    for line in prompt.splitlines():
        found = [noted[one] for one in map(_digest, _forms(line)) if one in noted]
        users.append("" if found else line)
        swayed += len(line) * any(found)
    return "\n".join(users), bool(swayed) and 4 * swayed >= sum(map(len, users))


def _forms(line: str) -> set[str]:
    return {plain := _plain(line), _HEADING.sub("", plain)}


def _plain(line: str) -> str:
    return " ".join(line.split())


def _digest(line: str) -> str:
    return hashlib.blake2b(line.encode(errors="replace"), digest_size=12).hexdigest()
