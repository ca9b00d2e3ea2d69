"""Matches a request's path so that no way of decoding it leads outside the rule. No I/O."""

import re
import unicodedata
from urllib.parse import unquote

from flowseal.egress.web.heads import Refused

# Stands for %2F, which one host takes for a separator and the next does not.
_SLASH = "\0"
# A host that decodes before it splits would end a segment, or the path, at one of these.
_SEPARATORS = re.compile(f"[{_SLASH}?#;]")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_ESCAPE = re.compile(r"%(?:[0-9A-Fa-f]{2}|[uU][0-9A-Fa-f]{4})")
_NEVER = re.compile(r"[\x00-\x1f\x7f\\]")
_DOTS = re.compile(r"/ *\.[. ]*(?:[/;?#]|\Z)")


def decoded(path: str) -> str:
    """The form that `matches` takes. Raises Refused for a path that hosts read differently."""
    try:
        plain = unicodedata.normalize("NFKC", unquote(path, errors="strict"))
    except UnicodeDecodeError:
        raise _trick("an escape that is not UTF-8") from None
    if _BAD_ESCAPE.search(path) or _ESCAPE.search(plain):
        raise _trick("a broken or doubly encoded escape")
    if _NEVER.search(plain):
        raise _trick("a backslash or a control character")
    if _DOTS.search(plain):
        raise _trick("a segment of dots")
    if "//" in path or ";" in path:
        raise _trick("an empty segment or a `;` parameter")
    return _decode(path)


def matches(pattern: str, path: str) -> bool:
    """A last `*` stands for anything, and any other for part of one segment."""
    *folders, last = pattern.split("/")
    *found, rest = path.split("/", len(folders))
    if len(found) != len(folders) or not all(map(_segment_matches, folders, found)):
        return False
    if last.endswith("*"):
        return _segment_matches(last[:-1], rest.partition("/")[0], prefix=True)
    return "/" not in rest and _segment_matches(last, rest)


def resembles(pattern: str, path: str) -> bool:
    """Whether a lenient router might serve the path as one that matches.

    Many ignore letter case, a closing slash and a suffix such as `.json`, or decode first.
    """
    wanted = unquote(pattern).casefold()
    plain = unicodedata.normalize("NFKC", path).replace(_SLASH, "/").casefold()
    bare = re.sub("/+", "/", _SEPARATORS.split(plain)[0]).rstrip("/ ")
    folder, slash, name = bare.rpartition("/")
    spellings = (bare, f"{bare}/", folder + slash + name.partition(".")[0])
    whole = _SEPARATORS.sub("_", path).casefold()
    return (
        matches(pattern, path)
        or matches(wanted, whole)
        or any(matches(wanted, spelling) for spelling in spellings)
    )


def _decode(text: str) -> str:
    return "/".join(unquote(segment).replace("/", _SLASH) for segment in text.split("/"))


def _segment_matches(pattern: str, segment: str, *, prefix: bool = False) -> bool:
    """Takes each literal piece at its first place, which needs no backtracking."""
    first, *pieces = map(_decode, pattern.split("*"))
    if not segment.startswith(first):
        return False
    done = len(first)
    for number, piece in enumerate(pieces, 1):
        at_end = number == len(pieces) and not prefix
        start = segment.rfind(piece, done) if at_end else segment.find(piece, done)
        if start < 0 or _SEPARATORS.search(segment, done, start):
            return False
        done = start + len(piece)
    return prefix or done == len(segment)


def _trick(what: str) -> Refused:
    return Refused(f"its path has {what}", "have the tool send the plain path")
