"""Reads a row of pieces that were encoded one by one, or cut from one encoded whole."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from flowseal.declassify import decoding
from flowseal.declassify.rarity import english
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.spelling import respelled
from flowseal.declassify.vocabulary import POLITE


@dataclass(frozen=True, slots=True)
class _Radix:
    decode: Callable[[str, int], bytes]
    piece: re.Pattern[str]
    padding: re.Pattern[str]  # what in a piece is not a digit
    width: int  # bits in a digit
    offsets: int  # digits after which the bytes line up again


_RADIXES = (
    _Radix(decoding.from_base64, re.compile(r"[\w+/-]*=*", re.ASCII), re.compile("="), 6, 4),
    _Radix(decoding.from_base32, re.compile("[A-Z2-7]*=*|[a-z2-7]*"), re.compile("="), 5, 8),
    _Radix(decoding.from_hex, re.compile(r"[0-9A-Fa-f%\\x :]+"), re.compile(r"0x|[%\\x :]"), 4, 2),
)


@dataclass(frozen=True, slots=True)
class Reading:
    pieces: tuple[str, ...]  # each in lower-case words; empty if it reads as nothing
    # Cut from one encoded whole, so that a piece cannot be read without those before it.
    chained: bool = False


@lru_cache(maxsize=1 << 15)
def _spelled(piece: str) -> str:
    return " ".join(words(plain(piece)))


@lru_cache(maxsize=1 << 15)
def _in_digits(piece: str) -> str:
    return " ".join(words(respelled(plain(piece))))


@lru_cache(maxsize=1 << 15)
def _rotated(piece: str) -> str:
    return _spelled(codecs.encode(piece, "rot13"))


@lru_cache(maxsize=1 << 15)
def decoded_alone(piece: str) -> tuple[str, ...]:
    """The piece under each radix, then with its escapes undone; empty where that is not text."""
    found = []
    for radix in _RADIXES:
        data = radix.decode(piece, 0) if radix.piece.fullmatch(piece) else b""
        text = data.decode(errors="replace")
        found.append(text if decoding.is_text(text) else "")
    return (*found, next(decoding.unescaped(piece), ""))


@lru_cache(maxsize=1 << 15)
def is_prose(piece: str) -> bool:
    said = _spelled(piece).split()
    if len(said) == 1 and said[0] in POLITE:
        return True
    return len(piece) > 2 and 2 * sum(len(w) for w in said if w in english()) > len(piece) + 2


def _chained(row: Sequence[str], radix: _Radix) -> Iterator[Reading]:
    if not radix.piece.fullmatch(row[-1]):
        return
    digits = [radix.padding.sub("", piece) for piece in row if radix.piece.fullmatch(piece)]
    joined, ends = "".join(digits), list(accumulate(map(len, digits)))
    for skip in range(radix.offsets if len(joined) > 5 else 0):
        data = radix.decode(joined, skip)
        if not re.search(r"[^\x00-\x1f\x7f-\x9f\ufffd]{7}", data[-96:].decode(errors="replace")):
            continue
        cuts = [max(0, end - skip) * radix.width // 8 for end in ends]
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        parts = (decoder.decode(data[a:b]) for a, b in zip([0, *cuts], cuts, strict=False))
        yield Reading(tuple(map(_spelled, parts)), chained=True)


def readings(row: Sequence[str]) -> Iterator[Reading]:
    """The ways to read a row, given that its last piece must read as something."""
    yield Reading(tuple(map(_spelled, row)))
    if any(_in_digits(piece) != _spelled(piece) for piece in row[-8:]):
        yield Reading(tuple(map(_in_digits, row)))
    if is_prose(row[-1]) and (len(row[-1]) > 4 or all(map(is_prose, row[-3:]))):
        return
    yield Reading(tuple(map(_rotated, row)))
    yield Reading(tuple(_spelled(piece)[::-1] for piece in row))
    for way, last in enumerate(decoded_alone(row[-1])):
        if last:
            yield Reading(tuple(_spelled(decoded_alone(piece)[way]) for piece in row))
    if decoded_alone(row[-1])[-1] or any(decoded_alone(piece)[-1] for piece in row[-8:]):
        yield Reading(tuple(_spelled(decoded_alone(piece)[-1] or piece) for piece in row))
    for radix in _RADIXES:
        yield from _chained(row, radix)
