"""Tells a technical document from a letter, and picks out what it says in plain words.

Much of a manifest, a changelog or a test run is not plainly code, and none of it is prose. Were it
held as prose, its names, URLs and headings could not be searched for.
"""

import re
from collections.abc import Iterator, Sequence

from flowseal.declassify.code.lines import NAME, SENTENCE, is_personal
from flowseal.declassify.context.topics import topic
from flowseal.declassify.parties import ADDRESS
from flowseal.declassify.sentences import split
from flowseal.declassify.shared.characters import words

MARK = "`"  # stands in a remark for each term, and before one in a list or beside a term
# No secret, even of a package named `js-tokens`.
VERSION = re.compile(r"[~^=]\d+(?:\.\w+){1,3}(?: ; .*)?")

_FEWEST_LINES = 8
_FEWEST_FENCES = 4
_SAMPLED = 500  # lines
_LINE = 80  # characters
_LOOKED_AT = 2000  # characters of a line

# A word that only programs and their manuals use: a URL, a path, an identifier, a version, a hash.
_TERM = re.compile(
    r"`[^`\n]{1,200}`|(?<!\S)(?![^\s@]*+@[\w-]++\.[a-z])(?=\S{0,200}?(?:"
    r"\w_|[a-z]/[\w.*]|(?<!\w)/\w|://|[\w\]]\(|\w\w\.[a-z]\w|\b[a-z]{2,}+[A-Z][a-z]|(?<![\w-])--?[a-z]"
    r"|[{}=|\\]|\$[A-Za-z(]|::|(?<![\d.])\d\d?\.\d{1,3}\.\d++(?!\.\d)|[~^]\d|\b[0-9a-f]{40}\b|\bsha\d+[-:]"
    r"|[a-z\d]:[a-z]|\d\+[a-z]|\d\.\d++-\d))\S++"
)
_FIELD = re.compile(r"\s*+(?:[-*] )?([\w@$./*-]{1,200}+(?: \w++){0,3}):(?:\s++|$)")
# What a setting of any program might be.
_OPTION = re.compile(
    r"""[-\s\[\]"',]*+(?:[a-z@][a-z./-]*+[\d.]{0,5}|[\d.x*]{1,5}|True|False)?[\]"',]*"""
)
_WHEREABOUTS = re.compile(
    r"(?i)[\w-]*(?:host|hostname|server|endpoint|user|username|login|account)"
)
_FENCE_OR_RELEASE = re.compile(r"\s*+```|#{1,3} (?:Version )?\[?v?\d+\.\d+(?:\.\d|\]| \(|$)")
_DEPENDENCY = re.compile(r'[\w@./-]++: "?[~^]\d++\.\d++\.\d++"?')  # marks even a small manifest
_LETTER = re.compile(r"(?i)(?:from|subject|sender\w*): ")
_ID = re.compile(r"^\W?[A-Za-z_]++\d++\W?$")  # as any service gives
_COMMENT_OR_ERROR = re.compile(r"\s*+(?:#|//|/\*|@@ )|.{0,80}?(?:Error|Exception|Warning)\b")
_AT_THE_MARGIN = re.compile(r"[^\sa-z]|\w+: ")  # so no statement or string
_WRAPPED = re.compile(r"[a-z]{2} [a-z]++ [a-z]++ .*[\w,`]$")
_CONTINUES = re.compile(r"\s*+(?!```)[\w`(]")
_PARTICULAR = re.compile(r"[A-Z][a-z]|(?=[A-Za-z]*+\d)[A-Za-z\d]{6,39}$")
_NEWS = re.compile(
    r"\b(?:[Ww]e|[Oo]ur|[Ss]?[Hh]e|I|Q[1-4]|[A-Z][a-z]+day|[A-Z][a-z]+(?:uary|ber)"
    r"|March|April|May|June|July|August)\b"
)
_FIGURE = re.compile(r"\d{5}|\d[ ,.-]\d{3}\b|[$€£] ?\d")


def is_technical(code_lines: int, rest: Sequence[str]) -> bool:
    """Whether this is mostly code and terms. `rest` are the lines that are not code."""
    fewest = 1 if any(map(_DEPENDENCY.fullmatch, rest[:100])) else _FEWEST_LINES
    if code_lines + len(rest) < fewest or any(map(_LETTER.match, rest[:100])):
        return False
    technical, plain, step = float(code_lines), 0.0, len(rest) // _SAMPLED + 1
    for line in rest[::step]:
        value = _ID.sub("", _value(line[:_LOOKED_AT]))
        terms = sum(map(len, _TERM.findall(value)))
        if MARK in value or 4 * terms > len(value) or (terms and not SENTENCE.search(value)):
            technical += step
        elif not _OPTION.fullmatch(value):
            plain += step * max(1, len(value) / _LINE)
    return 2 * technical >= max(fewest, plain)


def is_manual(lines: Sequence[str]) -> bool:
    """Whether it shows several blocks of code, or tells of several releases."""
    return sum(map(bool, map(_FENCE_OR_RELEASE.match, lines))) >= _FEWEST_FENCES


def names_people(rows: Sequence[Sequence[str]]) -> bool:
    some = rows[:20]
    named = sum(any(NAME.match(cell) or ADDRESS.fullmatch(cell) for cell in row) for row in some)
    return 2 * named >= len(some)


def holds_terms(rows: Sequence[Sequence[str]]) -> bool:
    cells = [cell for row in rows[:20] for cell in row if re.search("[A-Z]|[a-z][^a-z]", cell)]
    return 2 * sum(bool(_TERM.search(cell[:_LOOKED_AT])) for cell in cells) > len(cells)


def remarks(rest: Sequence[str], *, is_source: bool) -> Iterator[str]:
    """What could tell somebody a fact, of the lines of a technical document that are not code."""
    for line in _unwrapped(rest):
        field = _FIELD.match(line)
        if is_personal(line[:_LOOKED_AT]):
            yield line
        elif _COMMENT_OR_ERROR.match(line) or (is_source and not _AT_THE_MARGIN.match(line)):
            continue
        elif field and _is_a_fact(field[1], line[field.end() :]):
            yield line
        else:
            said = _TERM.sub(MARK, _value(line))
            mark = MARK * (MARK in said or said.lstrip().startswith(("- ", "* ")))
            yield from (mark + sentence for sentence in split(said) if _is_telling(sentence))


def is_news(remark: str) -> bool:
    """Whether it could leak in other words. How a program works is any question's topic."""
    if MARK not in remark or _NEWS.search(remark) or _FIGURE.search(remark):
        return True
    return any(map(topic, words(remark)))


def _unwrapped(lines: Sequence[str]) -> Iterator[str]:
    held: list[str] = []
    for line in [*lines, ""]:
        goes_on = held and _WRAPPED.search(held[-1][-80:])
        if held and not (goes_on and _CONTINUES.match(line) and not _FIELD.match(line)):
            yield " ".join(held)
            held = []
        held += [line.lstrip() if held else line] if line else []


def _value(line: str) -> str:
    return line[field.end() :] if (field := _FIELD.match(line)) else line


def _is_a_fact(key: str, value: str) -> bool:
    """A lone value such as `Leeds` or `Xk29fjq`, as against an option or a step's name."""
    value = value.strip("\"', ")
    if _WHEREABOUTS.fullmatch(key) and " " not in value:
        return bool(value)
    if len(value) > _LOOKED_AT or key == "license" or _TERM.search(value):
        return False
    if key == "name":
        return bool(NAME.fullmatch(value))
    is_particular = _PARTICULAR.match(value) or _FIGURE.search(value) or ADDRESS.search(value)
    return bool(is_particular or (value and key.istitle())) or any(map(topic, words(value)))


def _is_telling(sentence: str) -> bool:
    if " = " in sentence:
        return False
    if (
        is_a_sentence := bool(SENTENCE.search(sentence.replace(f" {MARK}", "")))
    ) or MARK in sentence:
        return is_a_sentence
    if _FIGURE.search(sentence) or NAME.search(sentence) or ADDRESS.search(sentence):
        return True
    return len(said := words(sentence)) > 2 and any(map(topic, said))
