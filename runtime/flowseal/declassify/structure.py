"""Reads JSON and Python's `repr` as `name: value` lines, and tells keys from what is said."""

import re
from collections.abc import Sequence

from flowseal.declassify.context.topics import topic
from flowseal.declassify.rarity import bits
from flowseal.declassify.shared.characters import words
from flowseal.declassify.vocabulary import ENVELOPE_FIELDS, PARTY_FIELDS, TEXT_FIELDS

_NESTING = 3  # documents inside one another's strings
_RARE = 17.0  # bits
_EVERYDAY = 14.0  # for a value such as `high` or `private`

_OPENING = re.compile(r"""\{\s*(["'])[^"'\n]{1,80}\1\s*:|\[\s*\(?["']|\[\(\d+, """)
# Not a parser: tools cut their output short, put prose around it and leave line breaks in strings.
_STRING = re.compile(
    r"""(?<=[{\[(,:])\s*+(?:"((?:[^"\\]++|\\.)*+)"|'((?:[^'\\]++|\\.)*+)')"""
    r"\s*+(?:(:)[ \t]*+|(?=[,}\])]))",
    re.DOTALL,
)
_ESCAPE = re.compile(r"""\\(["'\\/nrt])""")
_BLANKS = {"n": "\n", "r": "\n", "t": " "}
_PUNCTUATION = "{}[](), \t\r\n"
_IDENTIFIER = re.compile(r"_?[a-z]{1,20}(?:[_-][a-z]{1,20}|[A-Z][a-z]{1,20}){0,3}")
FLAGS = frozenset({"true", "false", "null", "True", "False", "None"})
_FIELDS = PARTY_FIELDS | ENVELOPE_FIELDS | TEXT_FIELDS
_FORMATS = frozenset({"html", "json", "uri", "uid", "uuid", "ids", "utc", "regex", "args", "mime"})


def unfolded(text: str) -> str:
    """Each quoted string of a structure on a line of its own, after its key. No word is lost."""
    for _ in range(_NESTING):
        if not _OPENING.search(text):
            break
        lines, key, end = [], "", 0
        for match in _STRING.finditer(text):
            string = _ESCAPE.sub(lambda e: _BLANKS.get(e[1], e[1]), match[1] or match[2] or "")
            between, end = text[end : match.start()].strip(_PUNCTUATION), match.end()
            if between:
                lines.append(key + between)
            elif match[3] and key:
                lines.append(key)
            if match[3]:
                key = f"{string}: "
            else:
                lines.append(key + string)
        if not end:
            break
        rest = text[end:].strip(_PUNCTUATION)
        text = "\n".join([*lines, key + rest] if rest or not lines else lines)
    return text


def field_words(field: str) -> list[str]:
    """`messages[0].sentAt` gives `sent` and `at`."""
    leaf = re.sub(r"\[\d*\]|\.\d+\b", "", field).rpartition(".")[2]
    return words(re.sub("(?<=[a-z])(?=[A-Z])", " ", leaf))


def is_plain_key(text: str) -> bool:
    """Whether this could be a key that tells nothing: `max_results`, but not `hiv_status`."""
    return bool(_IDENTIFIER.fullmatch(text)) and all(
        word in _FIELDS or word in _FORMATS or (bits(word) < _RARE and not topic(word))
        for word in field_words(text)
    )


def is_everyday_value(text: str) -> bool:
    return is_plain_key(text) and bits(text) < _EVERYDAY


def is_only_a_key(text: str) -> bool:
    """Whether this is a key wherever it stands. Most single words could also be values."""
    return text in _FIELDS or (is_plain_key(text) and not (text.islower() and text.isalpha()))


def keys(texts: Sequence[str]) -> set[str]:
    """Those of a call's keys and values, in order, that tell nothing: plain keys and settings."""
    found: set[str] = set()
    values: set[str] = set()
    expected = False  # whether the last text was a key that awaits its value
    for place, text in enumerate(texts, 1):
        if is_only_a_key(text) or (not expected and place < len(texts) and is_plain_key(text)):
            found.add(text)
            # A known address is left out of the texts, so a party's key may have no value.
            expected = text not in PARTY_FIELDS
        else:
            setting = expected and is_everyday_value(text)
            (found if setting else values).add(text)
            expected = False
    return found - values | FLAGS.intersection(values)
