"""Finds a value in a text: strictly where that vouches for it, and loosely where it accuses."""

import hashlib
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from urllib.parse import unquote

from flowseal.flow.parties import fold

LONGEST_VALUE = 2000  # a longer one stands in no text, and its start accuses it
DISTINCTIVE = 6  # letters and digits; fewer stand in many texts by chance
ALL_ECHOED = b"*"

_MOST_PLACES = 1000  # of one value in one text
_LEADING, _MOST_LETTERS = 24, 200  # of a value: that are searched for, and then compared
_MOST_REWORDED = 10_000  # letters of a call's arguments
_DIGEST_BYTES = 8
_ATOM = re.compile(r"(?a:\w(?:[\w@.+-]*\w)?)|[^\W\0-\x7f]+")  # some scripts leave no spaces
_ATOM_PART = re.compile(r"[\w@.+-]+", re.ASCII)
_URL_START = re.compile(r"^(?:https?://)?(?:www\.)?")
_NUMBER = re.compile(r"(\d+)(?:\.(\d*?)0*)?")
_CODE = re.compile(r"[a-z\d ().+-]+")  # an account's or a telephone's number
_BEFORE = re.compile(
    r"(?<![\w@.+/\\-])(?<!\w')(?:[@#+]|[~.]/|(?:https?://)?(?:www\.)?)\Z", re.ASCII
)
_AFTER = r"/?(?![\w@+-]|[./]\w)"
_GAP = r"[\W_]*+"
_SPELLED = {"@": rf"(?:\+\w++)?{_GAP}(?:at{_GAP})??", ".": rf"{_GAP}(?:dot{_GAP})??"}
_NO_LETTER = re.compile(r"[\W_]+")
_TAG_LETTERS = re.compile("[\U000e0020-\U000e007e]")  # unseen by people, and read by models


def atoms(texts: Iterable[str]) -> set[str]:
    """The words, numbers, addresses and names in these."""
    return {atom for text in texts for atom in _ATOM.findall(text.lower())}


@dataclass(frozen=True)
class Told:
    """What a tool was told: the texts of one call, and the atoms of those before it."""

    texts: Sequence[str]
    earlier: Set[str] = frozenset()

    def echoes_in(self, text: str, *, loosely: bool = False) -> bytes:
        """What a result repeats of that, as sorted digests. `loosely` also joined or split."""
        found, letters = atoms([text]), self._letters if loosely else ""
        if letters is not None:
            reworded = {x for x in found if _NO_LETTER.sub("", x) in letters} if letters else set()
            found = reworded.union(found & self._atoms, found & self.earlier)
        return b"".join(sorted(map(_digest, found)))

    @cached_property
    def _atoms(self) -> set[str]:
        return atoms(self.texts)

    @cached_property
    def _letters(self) -> str | None:
        """None if they are too many to search, so that anything may be an echo."""
        whole = " ".join(self.texts)
        letters = _NO_LETTER.sub("", _undisguised(whole[: 4 * _MOST_REWORDED]))
        return None if len(letters) > _MOST_REWORDED or len(whole) > 4 * _MOST_REWORDED else letters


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
        return any(not set(map(_digest, atoms([one]))) <= self._echoed for one in found)

    @cached_property
    def _echoed(self) -> set[bytes]:
        return _digests(self.echoes)


@dataclass(frozen=True)
class Sought:
    value: str

    def stands_in(self, text: Text) -> bool:
        """Whole, though perhaps in other case, and a number perhaps grouped otherwise."""
        return len(self.value) <= LONGEST_VALUE and text.has_own(self._places(text.folded))

    def is_suggested_by(self, text: Text) -> bool:
        """Also spaced out, escaped, or with "at" and "dot" spelled."""
        return any(text.has_own(one._loose_places(text.undisguised)) for one in self._kin)

    @property
    def is_distinctive(self) -> bool:
        return len(self._letters) >= DISTINCTIVE

    def _places(self, text: str) -> Iterator[str]:
        for found in islice(self._exact.finditer(text), _MOST_PLACES):
            if _BEFORE.search(text, max(0, found.start() - 12), found.start()):
                # With the rest of its atoms, since an echo is known by those.
                start, end = found.span()
                before = _ATOM_PART.match(text[max(0, start - LONGEST_VALUE) : start][::-1])
                after = _ATOM_PART.match(text, end, end + LONGEST_VALUE)
                yield text[
                    start - len(before[0]) if before else start : after.end() if after else end
                ]

    def _loose_places(self, text: str) -> Iterator[str]:
        """The work is bounded, so a text with too many near misses counts as having the value."""
        start, whole = self._loose
        for count, near in enumerate(islice(start.finditer(text), _MOST_PLACES + 1)):
            if count == _MOST_PLACES:
                yield self.value
            elif found := whole.match(text, near.start()):
                yield found[0]

    @cached_property
    def _kin(self) -> list["Sought"]:
        """Itself, and what is left without the parts that anybody could add to it."""
        value = self.value[:LONGEST_VALUE]
        plainer = [
            re.sub(r"\+[^@+]*@", "@", value),
            re.sub(r"xn--([a-z0-9-]{1,59})", _from_punycode, value),
            re.sub(r"(?s)(?<=\w)/?[?#].*", "", value) if "://" in value else value,
            re.sub(r"^/(?:home/[^/]+|root)/(?=.+[/.]|\.)", "", value),
            *re.findall(r"(?i)^[a-z]+:? +([a-z]{0,4}\d[\d ]{8,})$", value),
        ]
        others = map(Sought, dict.fromkeys(one for one in plainer if one != value))
        return [self, *(one for one in others if one.is_distinctive)]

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
    def _letters(self) -> list[tuple[str, str]]:
        """Each with the mark before it."""
        value = _bare(_undisguised(self.value[:LONGEST_VALUE]))
        return re.findall(r"([@.]?)([^\W_])", value.removesuffix(".0"))

    @cached_property
    def _loose(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """For its first letters, and for the whole. No gap is tried twice, so neither can stall."""
        if not (letters := self._letters[:_MOST_LETTERS]):
            return re.compile("(?!)"), re.compile("(?!)")
        rest = []
        for at, (mark, letter) in enumerate(letters[1:], 1):
            gap = _GAP if self.is_distinctive else r"\W?"
            if mark and self.is_distinctive:
                ahead = "".join(_SPELLED.get(m, _GAP) + one for m, one in letters[at + 1 : at + 3])
                gap = f"(?>{_SPELLED[mark]}(?={letter}{ahead}))"
            rest.append(gap + letter)
        rest.append("(?![a-z0-9])" * (len(letters) < _MOST_LETTERS))
        # The first letter comes before the look behind it, so that the search can skip to it.
        first = f"{letters[0][1]}(?<![a-z0-9].)"
        leading = "".join(rest[:_LEADING])
        return re.compile(f"{first}(?={leading})"), re.compile(first + "".join(rest))


def _from_punycode(label: re.Match[str]) -> str:
    with suppress(UnicodeError):
        return label[1].encode().decode("punycode")
    return label[0]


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
