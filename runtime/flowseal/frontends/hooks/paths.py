"""The files that a tool's arguments, a patch or a prompt name."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import Json

_PATCHED = r"(?m)^[ \t]*\*\*\* (?:Add File|Update File|Delete File|Move to):(.+)$"
_MENTIONED = r'(?<![\w@])(?:@|#file:)(?:"([^"\n]+)"|((?:\\ |\S)+))'


def named(value: Json, keys: str, is_path: bool = False) -> list[str]:
    """The strings under any of the keys, at any depth."""
    if isinstance(value, dict):
        wanted = keys.split()
        return [path for key, one in value.items() for path in named(one, keys, key in wanted)]
    if isinstance(value, list):
        return [path for one in value for path in named(one, keys, is_path)]
    return [value] if is_path and isinstance(value, str) and value.strip() else []


def absolute(names: list[str], folder: str) -> list[str]:
    """Clients differ on whether `link/..` follows the link, so such a name gives both paths."""
    found = []
    for name in map(str.strip, names):
        if name.lower().startswith("file:"):
            from urllib.parse import unquote, urlsplit

            name = unquote(urlsplit(name).path)
        path = os.path.join(folder, os.path.expanduser(name))
        found.append(plain := os.path.normpath(path))
        if "/.." in path and os.path.realpath(path) != os.path.realpath(plain):
            found.append(os.path.realpath(path))
    return list(dict.fromkeys(found))


def above(pattern: str) -> str:
    """The file, or else the folder that holds all that a glob can match."""
    start = re.split(r"[*?\[{(]", pattern, maxsplit=1)[0]
    return pattern if start == pattern else os.path.dirname(start)


def patched(patch: str) -> list[str]:
    """The files that an `apply_patch` text changes."""
    return re.findall(_PATCHED, patch)


def mentioned(prompt: str, folder: str) -> list[str]:
    """The files that `@name` pulls into a prompt, with or without a line range or punctuation."""
    names = []
    for quoted, bare in re.findall(_MENTIONED, prompt.replace("\0", " ")):
        name = (quoted or bare.replace("\\ ", " "))[:4096]
        whole = re.split(r"#|:\d", name)[0]
        names += [name, whole, whole.rstrip(".,;:!?)]}>'\"`*。，、？！")]
    return [path for path in absolute(names, folder) if os.path.isfile(path)]
