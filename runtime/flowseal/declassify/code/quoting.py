"""Takes a file out of a string, a page, a dump or a margin.

Unlike other dress, these can also be what a record itself says. So the result is a guess, which is
used only if it turns out to be code.
"""

import html
import re

from flowseal.declassify.dress import dumped, undressed
from flowseal.declassify.structure import unfolded

_NESTING = 2
_SAMPLED = 200  # lines
_ESCAPE = re.compile(r"""\\(?:u([0-9a-f]{4})|(["'\\/nrt]))""")
_BLANKS = {"n": "\n", "r": "\r", "t": "\t"}
_ENTITY = re.compile(r"&(?:lt|gt|quot|amp|#x?\d\d);")
_TAG = re.compile(r"<(?:(br ?/?|/tr|/div)|/?(?:span|pre|code|div|a|td|tr|table)\b[^<>]{0,300}+)>")
# Any line number, a diff's or a reply's mark, or the file's name.
_MARGIN = re.compile(r" *+\d{1,7}+(?:[ \t→|]|:(?!\d\d)|$)|[+>]|[\w./-]{1,200}\.\w{1,9}:(?:\d+:)?")


def unquoted(lines: list[str]) -> list[str]:
    """The same list, if nothing is quoted."""
    for _ in range(_NESTING):
        if (inner := _inner(lines)) is None:
            break
        lines = undressed(inner)
    return lines


def _inner(lines: list[str]) -> str | None:
    text = "\n".join(lines)
    if text.count("\\n") > 2 * len(lines):
        if text.lstrip().startswith(("{", "[")):
            return unfolded(text)
        return _ESCAPE.sub(_unescaped, text.strip().removeprefix("b'").strip("\"'"))
    is_highlighted = 2 * text.count("<span ") > len(lines) or "<pre" in text[:4096]
    if is_highlighted or 16 * len(_ENTITY.findall(text)) > len(lines) + 32:
        return html.unescape(_TAG.sub(lambda tag: "\n" * bool(tag[1]), text))
    if dumped(lines[:4]):
        return "\n".join(dumped(lines))
    some = [*filter(str.strip, lines[:_SAMPLED])]
    if 5 * sum(map(bool, map(_MARGIN.match, some))) > 4 * len(some):
        return "\n".join(one[cut.end() :] if (cut := _MARGIN.match(one)) else one for one in lines)
    return None


def _unescaped(found: re.Match[str]) -> str:
    return chr(int(found[1], 16)) if found[1] else _BLANKS.get(found[2], found[2])
