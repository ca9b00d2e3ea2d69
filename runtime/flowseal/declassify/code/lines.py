"""Finds the runs of lines that are source code, settings or a log."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from flowseal.declassify.context.topics import topic
from flowseal.declassify.shared.characters import words

Kind = Literal["source", "settings", "log"]
# A comment or a bare word is code only in the company of code.
_Line = Kind | Literal["error", "comment", "either", "prose"]

_FEWEST_LINES = 3
_LONGEST_GAP = 80  # lines of a run that could be anything
_LOOKED_AT = 400  # characters of a line
_MOST_PERSONAL = 500  # lines of a record

_LEVEL = r"(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERR(?:OR)?|FATAL|CRIT(?:ICAL)?|LOG)\b"
LOG = re.compile(
    rf"""(?![{{"']).{{0,60}}?(?:\b{_LEVEL}|\[(?i:{_LEVEL})|level=\w|\w\[\d+\]:|\] "[A-Z]+ /)"""
    r"|\[ *\d+\.\d{6}\] |[IWEF]\d{4} \d\d:"
)
_TIMED = re.compile(
    r"(?:[a-z-]{1,30} (?=\d{4}-))?"
    r"[^A-Za-z]{0,14}(?:[A-Z][a-z]{2} [^A-Za-z]{0,6}){0,2}T?\d\d:\d\d:\d\d\S* +"
)
_SPEAKER = re.compile(r"(?:- |<)?[A-Z][\w.]*(?: [A-Z][\w.]*){0,2}[:>] ")
_ERROR = re.compile(
    r"""Traceback \(most|(?:Caused by: )?[\w.]+(?:Error|Exception|Warning)(?: \[\w+\])?: """
    r"""|\s+File "[^"]+", line \d|\s+at \S.*:\d+\)?$|error\[\w+\]: """
    r"|[\w./-]+\.\w+:\d+(?::\d+)?: (?:error|warning|note|[A-Z]+\d)"
    r"|npm (?:ERR!|error|warn) |(?:FAILED|PASSED) \S+::"
)
_COMMENT = re.compile(r"\s*(?:#|//|/\*|--(?: |$)|;;)")
_OPENS = re.compile(r"(?:^\s*|[;,)]\s+)/\*(?![)|])")
_SETTING = re.compile(
    r"""\s*(?:export )?([A-Za-z_][\w.-]*) ?= ?(?![0-9A-F]{2}=)(".*"|'.*'|\S*|[^(){}\[\];]*)"""
    r"\s*(?: #.*)?"
)
_STRING = re.compile(r"""(?<!\w)[a-z]{0,2}(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*`)""")
_DATA = re.compile(r"""\s*[\[\](){},\s]*(?:["'<]|$)""")  # JSON and HTML
_SECTION = re.compile(r"\[\[?[\w.\"-]+\]\]?|\s*```\w*")
_FIELD = re.compile(r"(?:[-*>] )?[A-Za-z][\w .'-]*:(?: |$)")
SENTENCE = re.compile(r"(?:(?<![\w.])[^\W\d_]++[,;']? ){5}[^\W\d_]|[^\x00-\u024f]{8}")
_KEYWORD = re.compile(
    r"\s*(?:(?:async )?def \w+\(|class \w+[(:{ ]|import [\w{*\"(]|from [\w.]+ import "
    r"|@[\w.]+(?:\(|$)"
    r"|(?:if|elif|for|while|with|except|else|try|finally)\b.*[:{]$|#(?:include|define|if|endif)"
    r"|(?:export |pub |static )?(?:func|fn|function|let|const|var|package|struct|impl) \w"
    r"|\s(?:return|raise|yield|assert|await)\b|(?:fi|done|esac|end)$"
    r"|\(?\d[\d ()x]*+,[\d ,()x]++(?<=,)$|(?:if|for) .*; (?:then|do)$"
    r"|(?:SELECT|FROM|WHERE|INSERT INTO|CREATE|UPDATE|ALTER|(?:LEFT |INNER )?JOIN|RUN|COPY) )"
)
_CALL = re.compile(r"\s++[\w.]++(?: = [\w.]++)?\((?!\w\))")  # the commonest line, so tried first
_SIGNS = re.compile(r"[\w\])]\((?!\w\))|[;{(\[]$| (?:[-+*/|&:!<>=]{0,2}=|=>|->|&&|\|\|) |\$[{(]")
_PERSONAL = re.compile(
    r"(?=[IMmSsHh])\b(?:I(?: |')(?:am|m|was|have|ve|had|got)|[Mm]y|[Ss]?[Hh]e|[Hh](?:is|er)) "
)
NAME = re.compile(r"[A-Z](?<!\w[A-Z])[a-z]++ [A-Z][a-z]++\b")


@dataclass(frozen=True, slots=True)
class Run:
    kind: Kind
    lines: Sequence[str]


def runs(lines: Sequence[str]) -> tuple[list[Run], list[str], list[str]]:
    """The runs, the lines that are in none, and the personal remarks that are in one."""
    kinds = list(_kinds(lines))
    found: list[Run] = []
    prose: list[str] = []
    personal: dict[str, str] = {}
    done = 0
    all_told = Counter(kinds)
    # In a source file, the odd line that reads as prose does not make prose of its neighbours.
    is_source = all_told["source"] >= max(10, 3 * all_told["prose"], all_told["either"] / 4)
    is_source |= all_told["source"] >= _FEWEST_LINES and lines[0].startswith("#!")
    for start, end in _between_prose(kinds) if is_source else _spans(kinds):
        counts = Counter(kinds[start:end])
        sure = counts["source"] + counts["settings"] + counts["log"]
        if sure < _FEWEST_LINES and not (counts["error"] or is_source):
            continue
        kind: Kind = "source"
        if counts["log"] + counts["error"] > counts["source"] + counts["settings"]:
            kind = "log"
        elif counts["settings"] > 4 * counts["source"]:
            kind = "settings"
        found.append(Run(kind, lines[start:end]))
        prose += lines[done:start]
        done = end
        for line in lines[start:end]:
            is_short = kind != "settings" and line.strip().count(" ") < 2
            if (
                not is_short
                and len(personal) < _MOST_PERSONAL
                and is_personal(line[:_LOOKED_AT], kind)
            ):
                personal.setdefault(re.sub(r"\d+", "", line), line)
    return found, [*prose, *lines[done:]], [*personal.values()]


def _kinds(lines: Sequence[str]) -> Iterator[_Line]:
    # A comment or string that never ends would take the rest of the record with it.
    last = {
        mark: next((n for n in reversed(range(len(lines))) if mark in lines[n]), -1)
        for mark in ('"""', "'''", "*/")
    }
    closing = ""  # of the long comment or string that is open
    for number, whole in enumerate(lines):
        if closing:
            yield "comment"
            closing = "" if closing in whole else closing
            continue
        line = whole[:_LOOKED_AT].rstrip()
        yield (kind := _kind(line) if line else "either")
        if "/*" in line and _OPENS.search(line) and "*/" not in whole[whole.rfind("/*") :]:
            closing = "*/"
        elif kind != "prose" and "\\''" not in whole:
            closing = '"""' if whole.count('"""') % 2 else "'''" * (whole.count("'''") % 2)
        closing = closing if closing and last[closing] > number else ""


def _kind(line: str) -> _Line:
    if line[-1] in "(),;" and _CALL.match(line):
        return "source"
    if line.lstrip().startswith(('"""', "'''", 'r"""')):
        return "comment"
    if _SECTION.fullmatch(line):
        return "comment"
    if _DATA.match(line):
        return "prose" if line[:1] == "<" and SENTENCE.search(_STRING.sub("", line)) else "either"
    if _ERROR.match(line):
        return "error"
    if _KEYWORD.match(line) and not SENTENCE.match(line):
        return "source"
    if _COMMENT.match(line):
        return "comment"
    if _SETTING.fullmatch(line) and not line.endswith((",", ")", ";")):
        return "settings"
    bare = (
        _STRING.sub("''", line).partition("  #")[0].partition(" //")[0].partition("/* ")[0].rstrip()
    )
    is_field = _FIELD.match(bare) and not bare.endswith((",", ";", "{", "(")) and " = " not in bare
    if not is_field and line[0] not in " \t" and _is_logged(line):
        return "log"
    if is_field or SENTENCE.search(bare):
        return "either" if _SIGNS.search(bare) and line[0] in " \t" else "prose"
    if _SIGNS.search(bare):
        return "source"
    return "prose" if " " in bare and line[0] not in " \t" else "either"


def _is_logged(line: str) -> bool:
    """A chat has times too, but there a speaker follows them."""
    if timed := _TIMED.match(line):
        return bool(LOG.match(line)) or not _SPEAKER.match(line, timed.end())
    return bool(LOG.match(line)) and not SENTENCE.match(line)


def _between_prose(kinds: Sequence[_Line]) -> Iterator[tuple[int, int]]:
    prose = [-1, *(place for place, kind in enumerate(kinds) if kind == "prose"), len(kinds)]
    return ((last + 1, end) for last, end in pairwise(prose) if end > last + 1)


def _spans(kinds: Sequence[_Line]) -> Iterator[tuple[int, int]]:
    """From a line of code to the last before any prose, with the comments on either side."""
    start = last = -1
    for place, kind in enumerate([*kinds, "prose"]):
        if kind == "prose" or (kind == "either" and place - last > _LONGEST_GAP):
            if start >= 0:
                yield start, last + 1
            start = -1
        elif kind != "either":
            start, last = place if start < 0 else start, place


def is_personal(line: str, kind: Kind = "log") -> bool:
    """Whether it is about somebody, which code and logs seldom are."""
    if kind == "settings" and (found := _SETTING.fullmatch(line)):
        is_private = any(map(topic, set(words(found[2])) - set(words(found[1]))))
        return is_private or found[1].istitle() or bool(NAME.search(found[2]))
    if _PERSONAL.search(line):
        return bool(SENTENCE.search(line))
    return bool(NAME.search(line) or _ERROR.match(line)) and any(map(topic, words(line)))
