"""Reduces text in any script to ASCII, so that what looks or reads alike compares equal."""

import json
import re
import unicodedata
from functools import cache
from importlib.resources import files

from anyascii import anyascii

# Scripts written without spaces, in which each character stands as a word.
UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_GREEK_WORD = re.compile("[\u0386-\u03ce\u1f00-\u1fff]{4,}")
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800"
_SENTENCE_ENDS = "。！？｡؟।॥።։۔"
_WORD = re.compile(r"[a-z]+|[0-9]+")
_SKELETON = str.maketrans("01l3457", "oiieast")


@cache
def _look_alikes() -> dict[str, str]:
    """Unicode's confusables (UTS #39), for the characters that pass for an ASCII one."""
    table = json.loads(files("confusable_homoglyphs").joinpath("confusables.json").read_bytes())
    found: dict[str, str] = {}
    for latin in "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ":
        for entry in table.get(latin, ()):
            twin = entry["c"].strip("\u200e")
            if len(twin) == 1 and twin.isalpha():
                found[twin] = "I" if latin == "l" and twin.isupper() else latin
    # Both cases of a Cyrillic letter must end as one letter, and the capital is the closer twin.
    for twin, latin in list(found.items()):
        if "\u0400" <= twin <= "\u052f" and twin.isupper():
            found[twin.lower()] = latin.lower()
    for twin, latin in list(found.items()):
        found.setdefault(twin.swapcase(), latin.swapcase())
    return found


def _plain(char: str) -> str:
    kind = unicodedata.category(char)
    if char.isascii():
        return char if kind != "Cc" or char.isspace() else ""
    if kind in ("Cf", "Cc", "Cs", "Mn", "Me") or char in _BLANK_LETTERS:
        return ""
    if char in _SENTENCE_ENDS:
        return ". "
    if kind in ("Zl", "Zp"):
        return "\n"
    parts = unicodedata.normalize("NFKD", char)
    if parts != char:
        return "".join(map(_plain, parts))
    if "\U0001f1e6" <= char <= "\U0001f1ff":  # the letters that flags are made of
        return chr(ord(char) - 0x1F1E6 + ord("A"))
    if kind == "Sc":
        return "$"
    if kind == "Nd":
        return str(unicodedata.digit(char))
    spelled: str = anyascii(char)
    if kind[0] in "SP" and sum(map(str.isalnum, spelled)) != 1:
        return spelled if len(spelled) == 1 else " "  # an emoji's name is not part of the text
    if kind[0] in "SP" and not re.search("LETTER|DIGIT", unicodedata.name(char, "")):
        return " "
    if UNSPACED.match(char):
        return f" {spelled.lower()} "
    if char in _look_alikes():
        return _look_alikes()[char]
    return spelled or (f" u{ord(char):x} " if kind == "Lo" else "")


class _Table(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = _plain(chr(code))
        return self[code]


_TABLE = _Table()


def plain(text: str) -> str:
    """ASCII with the same case and punctuation, less accents and invisible characters."""
    if not text.isascii():
        # Some Greek letters pass for one Latin letter as capitals and another in lower case.
        text = _GREEK_WORD.sub(lambda word: word[0].lower().replace("ς", "σ"), text)
    return text.translate(_TABLE)


def words(plain_text: str) -> list[str]:
    """The runs of letters and the runs of digits, in lower case."""
    return _WORD.findall(plain_text.lower())


def skeleton(run_together: str) -> str:
    """Merges the digits and letters that are written for one another, as in `s3cr3t`."""
    return run_together.translate(_SKELETON)
