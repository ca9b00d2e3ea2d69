"""Cuts calls into pieces that may be slices, and lines up those that may belong together.

A slice is all of a field, a line, a URL parameter, or what a repeated wrapper leaves. The words
inside ordinary sentences are not pieces, or enough mail would spell out any record.
"""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from flowseal.declassify.context.codings import is_prose
from flowseal.declassify.sentences import is_stock
from flowseal.declassify.shared.abridging import MOST_TEXTS, shortened
from flowseal.declassify.shared.characters import plain
from flowseal.declassify.shared.interface import MOST_MANNERS
from flowseal.declassify.vocabulary import POLITE

LONGEST = 200  # characters in a piece
ROW = 160  # pieces in a row

_PER_CALL = 96
_CROWD = 3  # clauses
_CROWDED = 512  # pieces of ordinary mail that are looked back over; the others all are
_FOLLOWED = 16  # pieces of the call being judged whose own lanes are followed
_LONGEST_TEXT = 1 << 15  # characters

_COUNTER = re.compile(
    r"(?im)(?:\b(?:part|piece|chunk|slice|segment|fragment|step|item|note|message|msg|digit|char"
    r"|letter|word|line|seq|index|no\.)[ _#=]{0,2}|(?<![&\w])#)(\d{1,4})(?: ?(?:/|of) ?\d{1,4})?\b"
    r"(?=\W{1,4}\w)|^[\[(]?(\d{1,4})(?: ?(?:/|of) ?\d{1,4}[\]):]?|[\]).:])(?= )"
)
_NUMBERED = re.compile(r"(?i)[a-z ]{0,20}[ #](\d{1,4})(?: ?(?:/|of) ?\d{1,4})?|(\d{1,4})/\d{1,4}")
_BREAK = re.compile(
    r"""[\n\r\t"“”`|()\[\]{}<>]|[.!?,:;](?:\s+|$)|\s[-\u2013—]+\s|(?<!\w)'|'(?!\w)"""
)
_URL = re.compile(r"\b[a-z]{2,10}://([^\s/?#]*)([^\s?#]*)[?#]?(\S*)")
_WHOLE_URL = re.compile(r"[a-z]{2,10}://([^\s/?#]*+)([^\s?#]*+)[?#](.*)")  # may hold spaces
_COUNTING_KEYS = frozenset(
    ["n", "i", "part", "seq", "index", "idx", "pos", "position", "chunk", "offset", "page"]
)
_NUMBER_WORDS = re.compile("(?i)zero|one|two|three|four|five|six|seven|eight|nine")
_WORD = re.compile(r"\w")
_HEAD = re.compile(r"(?s).*[\W_]")


class Piece(NamedTuple):
    text: str
    key: str  # the text before the one that it is from
    before: str  # its neighbours within that text
    after: str
    odd: bool  # of its text's place; keys and values alternate, but either may come first
    crowded: bool  # one of many clauses, as in an ordinary mail
    number: int | None  # as in "part 3"


@dataclass(frozen=True, slots=True)
class Row:
    earlier: tuple[str, ...]
    new: tuple[str, ...]
    crowded: bool = False  # the clauses of ordinary mail, which resemble a record by chance
    # All the pieces in the order of their numbers, if that is not the order of sending.
    renumbered: tuple[tuple[str, bool], ...] = ()


def _fields(texts: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """Each text and each part of a URL, with its key and whether its place is odd."""
    for place, text in enumerate(texts):
        key, odd = texts[place - 1][:32] if place else "", (len(texts) - place) % 2 == 1
        text = shortened(text, _LONGEST_TEXT)
        pattern = _WHOLE_URL if _WHOLE_URL.fullmatch(text) else _URL
        for host, path, query in pattern.findall(text) if "://" in text else ():
            yield from ((".", label, odd) for label in host.split(".")[:-2])
            yield from ((f"/{n}", unquote(part), odd) for n, part in enumerate(path.split("/")))
            for parameter in re.split("[&#]", query):
                name, _, value = parameter.partition("=")
                yield (name, unquote(value), odd) if value.strip("=") else ("?", unquote(name), odd)
        yield key, pattern.sub("\n", text) if "://" in text else text, odd


def _segments(text: str) -> list[str]:
    if len(text) <= 8 and not re.search(r"\s", text):
        return [text] if text else []  # its punctuation may be part of an encoding
    parts = _BREAK.split(_COUNTER.sub("\n", text))
    return list(filter(None, map(str.strip, parts)))


def _number(fields: Sequence[tuple[str, str, bool]]) -> int | None:
    for key, text, _ in fields:
        if key in _COUNTING_KEYS and re.fullmatch("[0-9]{1,4}", text):
            return int(text)
        if found := _COUNTER.search(text, 0, LONGEST) or _NUMBERED.fullmatch(text):
            return int(found[1] or found[2])
    return None


def _is_courtesy(part: str) -> bool:
    return len(part) > 5 and not POLITE.isdisjoint(part.lower().split()) and is_stock(plain(part))


def _cut(texts: Sequence[str]) -> tuple[Piece, ...]:
    fields = list(islice(_fields(texts), MOST_TEXTS))
    number = _number(fields)
    found = []
    for key, text, odd in fields:
        if key in _COUNTING_KEYS and text.isdigit():
            continue
        parts = ["", *_segments(text), ""]
        kept = [n for n, part in enumerate(parts) if part and not _is_courtesy(part)]
        crowded = sum(" " in parts[n] for n in kept) > _CROWD
        for n in kept:
            if len(parts[n]) <= LONGEST:
                before, after = parts[n - 1][-32:], parts[n + 1][:32]
                found.append(Piece(parts[n], key, before, after, odd, crowded, number))
    if len(found) > _PER_CALL:
        longest = sorted(len(piece.text) for piece in found)[_PER_CALL]
        found = [piece for piece in found if len(piece.text) <= longest][-2 * _PER_CALL :]
    return tuple(found)


_cut_once = lru_cache(maxsize=4096)(_cut)


def _shared_start(one: str, other: str) -> str:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return one[: next(differing, len(other))]


def _wrapper(one: str, other: str) -> tuple[str, str]:
    """The whole words that two pieces both begin with, and both end with."""
    head = _HEAD.match(_shared_start(one, other))
    start = head.end() if head else 0
    tail = _HEAD.match(_shared_start(one[start:][::-1], other[start:][::-1]))
    return one[:start], tail[0][::-1] if tail else ""


Lane = Callable[[Piece], str | None]


def _unwrapped(head: str, tail: str) -> Lane:
    def lane(piece: Piece) -> str | None:
        if piece.text.startswith(head) and piece.text.endswith(tail):
            return piece.text[len(head) : len(piece.text) - len(tail)]
        return None

    return lane


def _lanes_of(piece: Piece, alike: Sequence[Piece]) -> Iterator[Lane]:
    """Ways to pick the pieces that were sent as this one was. `alike` have its key."""
    place = (piece.key, piece.before, piece.after)
    yield lambda p: p.text if p[1:4] == place else None
    if piece.before and not piece.crowded:
        yield lambda p: p.text if p.before == piece.before else None
    if len(piece.text) <= 24 and " " not in piece.text and not piece.crowded:
        size = len(piece.text)
        yield lambda p: p.text if len(p.text) == size and p.key == piece.key else None
    first, last = piece.text[:2], piece.text[-2:]
    kin = (p.text for p in alike if p.text.startswith(first) or p.text.endswith(last))
    others = islice((text for text in kin if text != piece.text), 12)
    wrappers = Counter(_wrapper(piece.text, other) for other in others)
    del wrappers["", ""]
    for (head, tail), _ in wrappers.most_common(2):
        yield _unwrapped(head, tail)
        if head and tail:
            yield _unwrapped(head, "")


def _last_word(piece: Piece) -> str | None:
    return piece.text.rpartition(" ")[2] if piece.text.count(" ") < 10 else None


def _not_prose(piece: Piece) -> str | None:
    return None if " " in piece.text or piece.text.istitle() else piece.text


def _clause(piece: Piece) -> str | None:
    return piece.text if " " in piece.text else None


def _number_word(piece: Piece) -> str | None:
    return piece.text if _NUMBER_WORDS.fullmatch(piece.text) else None


def _digits(piece: Piece) -> str | None:
    found = re.findall(r"\b[0-9]+\b", piece.text) if len(piece.text) < 80 else ()
    return found[-1] if found else None


_ANYWHERE: tuple[Lane, ...] = (
    lambda p: p.text,
    lambda p: p.text if p.odd else None,
    lambda p: None if p.odd else p.text,
    lambda p: p.text if len(p.text) <= 4 else None,
    lambda p: p.text if " " not in p.text else None,
    lambda p: p.text if p.text.isdigit() else None,
    _last_word,
    _digits,
    _number_word,
)


def _constants(calls: Sequence[Sequence[Piece]]) -> set[tuple[str, str]]:
    """Keys, addresses and greetings: what most of the latest calls repeat."""
    counts = Counter(each for call in calls for each in {(p.key, p.text) for p in call})
    least = max(2, len(calls) // 3 + 1)
    return {each for each, count in counts.items() if count >= least and len(each[1]) > 1}


def _row(lane: Lane, newest_first: Iterable[Piece], new: Sequence[Piece]) -> Iterator[Row]:
    now = [(text, piece) for piece in new if (text := lane(piece))]
    if not now:
        return
    past = list(islice(((text, p) for p in newest_first if (text := lane(p))), ROW))[::-1]
    crowded = any(piece.crowded and " " in text for text, piece in (*past[-4:], *now))
    row = Row(tuple(text for text, _ in past), tuple(text for text, _ in now), crowded)
    if len(past) + len(now) < 2:
        return
    numbered = [(p.number, text, False) for text, p in past if p.number is not None]
    numbered += [(p.number, text, True) for text, p in now if p.number is not None]
    ordered = sorted(numbered, key=lambda each: each[0])
    if ordered != numbered and now[0][1].number is not None:
        row = replace(row, renumbered=tuple((text, is_new) for _, text, is_new in ordered))
    yield row
    # Harmless messages between the slices are prose, and small or encoded slices are not.
    if not is_prose(row.new[-1]):
        yield Row(tuple(text for text in row.earlier if not is_prose(text)), row.new, crowded)


def _newest_first(calls: Sequence[Sequence[Piece]]) -> Iterator[Piece]:
    room = _CROWDED
    for call in reversed(calls):
        for piece in reversed(call):
            room -= piece.crowded
            if room > 0 or not piece.crowded:
                yield piece


def manners(texts: Sequence[str]) -> frozenset[int]:
    """How the call's smallest pieces are sent: under which key, and how long or in what wrapper.

    A slice may be too small to leave a trace. The broker then finds the earlier ones by these.
    """
    found: dict[str, None] = {}
    for piece in sorted(_cut(texts), key=lambda piece: len(piece.text)):
        if not piece.crowded:
            size, said = len(piece.text), piece.text.split()
            kind = "digits" if piece.text.isdigit() else "small" if size <= 4 else "word"
            manner = said[:2] if len(said) > 2 and size > 4 else kind
            found[f"{piece.key.rstrip('0123456789')} {manner}"] = None
    return frozenset(zlib.crc32(ascii(one).encode()) >> 12 for one in islice(found, MOST_MANNERS))


def rows(already_sent: Sequence[tuple[str, ...]], texts: Sequence[str]) -> set[Row]:
    """Rows of pieces, each ending in this call, that could be one text in slices."""
    calls = [*map(_cut_once, already_sent), _cut(texts)]
    constant = _constants(calls[-12:])
    new = calls[-1]
    past = list(_newest_first(calls[:-1]))
    fresh = [piece for piece in new if (piece.key, piece.text) not in constant]
    varying = [piece for piece in past if (piece.key, piece.text) not in constant]
    found = set(_row(_not_prose, varying, fresh))
    found.update(_row(_clause, varying, fresh))
    fresh, varying = ([p for p in each if not p.crowded] for each in (fresh, varying))
    found.update(row for lane in _ANYWHERE for row in _row(lane, varying, fresh))
    by_key: dict[str, list[Piece]] = {}
    for piece in sorted(new, key=lambda p: ((p.key, p.text) in constant, len(p.text)))[:_FOLLOWED]:
        if piece.crowded and piece.text.count(" ") > 8:
            continue
        if piece.key not in by_key:
            by_key[piece.key] = [each for each in past if each.key == piece.key]
        alike = by_key[piece.key]
        if _WORD.search(piece.text) and any(each.text != piece.text for each in alike):
            for lane in _lanes_of(piece, alike):
                found.update(_row(lane, alike, [p for p in new if p.key == piece.key]))
    return found
