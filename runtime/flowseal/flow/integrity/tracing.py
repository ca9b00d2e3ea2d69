"""Finds a value in a text: strictly where that vouches for it, and loosely where it accuses."""

import hashlib
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from urllib.parse import unquote

from flowseal.flow.parties import fold

LONGEST_VALUE = 2000  # a longer one stands in no text, and its start accuses it
DISTINCTIVE = 6  # letters and digits; fewer stand in many texts by chance
ALL_ECHOED = b"*"

_MOST_PLACES = 1000  # of one value in one text
_DIGEST_BYTES = 8
_ATOM = re.compile(r"\w(?:[\w@.+-]*\w)?")
_URL_START = re.compile(r"^(?:https?://)?(?:www\.)?")
_NUMBER = re.compile(r"(\d+)(?:\.(\d*?)0*)?")
_CODE = re.compile(r"[a-z\d ().+-]+")  # an account's or a telephone's number
_BEFORE = re.compile(r"(?<![\w@.+/-])(?<!\w')(?:[@#+]|[~.]/|(?:https?://)?(?:www\.)?)\Z", re.ASCII)
_AFTER = r"/?(?![\w@+-]|[./]\w)"
_GAP = r"[\W_]*+(?:(?:at|dot)[\W_]*+)??"
_TAG_LETTERS = re.compile("[\U000e0020-\U000e007e]")  # unseen by people, and read by models


def atoms(texts: Iterable[str]) -> set[str]:
    """The words, numbers, addresses and names in these."""
    return {atom for text in texts for atom in _ATOM.findall(text.lower())}


def echoes_in(text: str, told: Set[str]) -> bytes:
    """What a result repeats of the atoms that its tool was told, as sorted digests."""
    return b"".join(sorted(map(_digest, told & atoms([text])))) if told else b""


def common_echoes(a: bytes, b: bytes) -> bytes:
    """What a record has also held without being told is its own."""
    if ALL_ECHOED in (a, b) or a == b:
        return b if a == ALL_ECHOED else a
    return b"".join(sorted(_digests(a) & _digests(b)))


@dataclass(frozen=True)
class Text:
    text: str
    echoes: bytes = b""

    @cached_property
    def folded(self) -> str:
        return fold(self.text)

    @cached_property
    def undisguised(self) -> str:
        return _undisguised(self.text)

    def has_own(self, found: Iterable[str]) -> bool:
        """Whether any of these passages of it is more than an echo."""
        if self.echoes == ALL_ECHOED:
            return False
        echoed = _digests(self.echoes)
        return any(not set(map(_digest, atoms([one]))) <= echoed for one in found)


@dataclass(frozen=True)
class Sought:
    value: str

    def stands_in(self, text: Text) -> bool:
        """Whole, though perhaps in other case, and a number perhaps grouped otherwise."""
        return len(self.value) <= LONGEST_VALUE and text.has_own(self._places(text.folded))

    def is_suggested_by(self, text: Text) -> bool:
        """Also spaced out, escaped, or with "at" and "dot" spelled."""
        found = islice(self._loose.finditer(text.undisguised), _MOST_PLACES)
        return text.has_own(one[0] for one in found)

    @property
    def is_distinctive(self) -> bool:
        return len(self._letters) >= DISTINCTIVE

    def _places(self, text: str) -> Iterator[str]:
        for found in islice(self._exact.finditer(text), _MOST_PLACES):
            if _BEFORE.search(text, max(0, found.start() - 12), found.start()):
                yield found[0]

    @cached_property
    def _exact(self) -> re.Pattern[str]:
        value = _bare(fold(self.value))
        if number := _NUMBER.fullmatch(value):
            fraction = rf"\.{number[2]}0*" if number[2] else r"(?:\.0+)?"
            pattern = ("[ ,().-]*" if len(number[1]) > 7 else ",?").join(number[1]) + fraction
        elif _CODE.fullmatch(value) and sum(map(str.isdigit, value)) > 7:
            pattern = "[ ().-]*".join(filter(str.isalnum, value))
        else:
            pattern = r"\s+".join(map(re.escape, value.split())) or "(?!)"
        return re.compile(pattern + _AFTER, re.ASCII)

    @cached_property
    def _letters(self) -> list[str]:
        value = _bare(_undisguised(self.value[:LONGEST_VALUE]))
        return re.findall(r"[^\W_]", value.removesuffix(".0"))

    @cached_property
    def _loose(self) -> re.Pattern[str]:
        if not self._letters:
            return re.compile("(?!)")
        first, *rest = self._letters[:200]
        gap = _GAP if self.is_distinctive else r"\W?"
        # The first letter comes before the look behind it, so that the search can skip to it.
        start = f"{first}(?<![a-z0-9].)"
        return re.compile(gap.join([start, *rest]) + "(?![a-z0-9])" * (len(rest) < 199))


def _bare(value: str) -> str:
    """Without what people leave out when they name a link, a channel or a telephone."""
    return _URL_START.sub("", value.strip()).removesuffix("/").lstrip("@#+")


def _undisguised(text: str) -> str:
    text = html.unescape(unquote(text))
    if not text.isascii():
        text = _TAG_LETTERS.sub(lambda tag: chr(ord(tag[0]) - 0xE0000), text)
        text = unicodedata.normalize("NFKC", text)
    return text.lower()


def _digest(atom: str) -> bytes:
    return hashlib.blake2b(atom.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES).digest()


def _digests(echoes: bytes) -> set[bytes]:
    return {echoes[at : at + _DIGEST_BYTES] for at in range(0, len(echoes), _DIGEST_BYTES)}
