"""Undoes the ways in which tools print a file: colours, line numbers, diffs and dumps."""

import re
from itertools import groupby, pairwise

_ESCAPE = r"(?:\x1b|\^\[|\\(?:e|033|x1[bB]|u001[bB])|\u241b)"
_COLOUR = re.compile(rf"(?:{_ESCAPE}\[|\x9b)[0-9;:?]{{0,40}}[A-Za-z]|\x1b[()][A-Z0-9]")
_COMMAND = re.compile(r"\x1b\][0-9]{0,4};{0,2}|\x1b\\|\x07")  # round a title or a link
_OVERSTRUCK = re.compile("[^\n]\x08")
_SHOWN_END = re.compile(r"(?:\^M)?\$$", re.MULTILINE)  # cat -A
_BOX = {code: "|" if chr(code) in "│┃║" else "-" for code in range(0x2500, 0x2580)}

_GUTTER = re.compile(
    r" {0,8}(?P<shown>\d{1,7})(?:\t|→| {0,3}[+~]? ?\|(?!.*(?<!\|)\|(?!\|)) ?| *$)"  # cat -n, bat
    r"|(?P<file>[\w./@+-]{1,200}?[./]\w{1,20})[:-](?P<found>\d{1,7})[:-](?!\d+: )"  # grep -rn
    r"|(?!(?:19|20)\d\d:|\d\d?:\d\d)L?(?P<bare>\d{1,7})(?::|-(?!\d))"  # grep -n
    r"|\^?[0-9a-f]{7,40} (?:\S+ +)?\([^()]{1,120} (?P<blamed>\d{1,7})\) ?"  # git blame
)
_FEWEST_NUMBERED = 3
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@")
_DUMPED = re.compile(
    r"[0-9a-f]{7,8}:? {1,2}((?:[0-9a-f]{2} ?){1,8} ?(?:[0-9a-f]{2} ?){0,8})(?: .*)?"
)
# The key under which a tool returns a whole file, and which is no part of its first line.
_WRAPPER = re.compile(r"(?:content|text|result|output|stdout): (?=.*\n.*\n)")


def uncoloured(text: str) -> str:
    """The text as a terminal would show it."""
    if any(sign in text for sign in ("\x1b", "^[", "\\", "\u241b", "\x9b", "\x07")):
        text = _COMMAND.sub(" ", _COLOUR.sub("", text))
    return _OVERSTRUCK.sub("", text) if "\x08" in text else text


def undressed(text: str) -> list[str]:
    """The lines of what was printed."""
    text = uncoloured(text).removeprefix("\ufeff")
    if not text.isascii():
        text = text.translate(_BOX)
    if text.count("$\n") >= max(text.count("\n"), 1):
        text = _SHOWN_END.sub("", text).replace("^I", "\t")
    wrapper = _WRAPPER.match(text)
    text = text[wrapper.end() :] if wrapper else text
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return _without_numbers(_without_diff_marks(lines + dumped(lines)))


def dumped(lines: list[str]) -> list[str]:
    """The lines that xxd or hexdump shows in these, if any."""
    rows = [found[1] for found in filter(None, map(_DUMPED.fullmatch, lines))]
    if not rows or len(rows[0].replace(" ", "")) < 32:
        return []
    return bytes.fromhex("".join(rows)).decode(errors="replace").splitlines()


def _without_diff_marks(lines: list[str]) -> list[str]:
    if not any(line.startswith("@@ -") for line in lines):
        return lines
    bare, inside = [], False
    for line in lines:
        inside = bool(_HUNK.match(line)) or (inside and line[:1] in "+- \\")
        bare.append(line[1:] if inside and line[:1] in "+- " else line)
    return bare


def _without_numbers(lines: list[str]) -> list[str]:
    """Numbers are dress only down a run of lines, and if they rise as line numbers do."""
    if not any(map(_GUTTER.match, lines)):
        return lines
    gutters = zip(lines, map(_GUTTER.match, lines), strict=True)
    bare: list[str] = []
    for _, group in groupby(gutters, key=lambda pair: pair[1] is not None):
        run = list(group)
        found = [gutter for _, gutter in run if gutter]
        if len(found) >= min(_FEWEST_NUMBERED, max(len(lines) - 1, 2)) and _rise(found):
            bare += (gutter.string[gutter.end() :] for gutter in found)
        else:
            bare += (line for line, _ in run)
    return bare


def _rise(gutters: list[re.Match[str]]) -> bool:
    numbers = [int(gutter[gutter.lastgroup or 0]) for gutter in gutters]
    if all(gutter.end() == len(gutter.string) for gutter in gutters):
        return False  # a column of numbers
    if gutters[0]["shown"] or gutters[0]["blamed"]:
        return all(second == first + 1 for first, second in pairwise(numbers))
    return bool(gutters[0]["file"]) or all(first < second for first, second in pairwise(numbers))
