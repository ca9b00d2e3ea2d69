"""Every way to read a text: as written, and under each nesting of encodings."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowseal.declassify import decoding
from flowseal.declassify.binary import holds_binary
from flowseal.declassify.dress import uncoloured
from flowseal.declassify.rarity import english, words_in
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.spelling import spaced

DEPTH = 5  # encodings within one another; ROT13 and reversal are free at each level
GROWTH = 24  # all layers together, over the size of the text

_MAY_BE_ENCODED = re.compile(r"[\w+/=%&#;\\ -]{6,}", re.ASCII)
# Four words or more with no space between them, as a sentence is put in a URL.
_JOINED = re.compile(
    r"(?<![A-Za-z0-9])(?:[A-Za-z][a-z]++(?:[_+./-]?\d++){0,3}+[_+./-]?|[AI](?=[A-Z][a-z])){4,}+"
)
_RUN_TOGETHER = re.compile(r"(?<![A-Za-z0-9])(?=[a-z0-9]*[g-z])[a-z0-9]{20,400}+(?![A-Z])")


class Unreadable(Exception):
    """The text cannot be checked. The message says why, and never quotes it."""


@dataclass(frozen=True, slots=True)
class Layer:
    text: str  # in ASCII
    guess: bool = False  # reversed, under ROT13 or decoded by chance, so most likely gibberish
    source: str = ""  # the text before it was spelled in ASCII, with its emoji


def _reverse(text: str) -> str:
    return text[::-1]


def _rotate(text: str) -> str:
    return codecs.encode(text, "rot13")


def _set_apart(text: str) -> Iterator[str]:
    """The sentences that were written without spaces."""
    yield from (re.sub("[_+./-]", " ", spaced(joined)) for joined in _JOINED.findall(text))
    for run in set(_RUN_TOGETHER.findall(text)):
        said = [
            word for part in words(run) for word in (words_in(part) if part.isalpha() else [part])
        ]
        if 2 * sum(len(word) for word in said if len(word) > 3 and word in english()) > len(run):
            yield " ".join(said)


def _turns(text: str, ascii_text: str) -> list[str]:
    # Reversed before it is spelled in ASCII, since one character may become several.
    backwards = ascii_text[::-1] if text.isascii() else plain(text[::-1])
    turns = [backwards, _rotate(ascii_text), _rotate(backwards)]
    if not text.isascii():
        # ROT13 leaves an accented letter alone, so it too is undone first.
        turns += [plain(_rotate(way)) for way in (text, text[::-1])]
    return [turn for turn in dict.fromkeys(turns) if turn != ascii_text]


def _unescaped(text: str, ascii_text: str) -> Iterator[str]:
    """Only the parts near escapes, so that a few of them do not multiply a long text."""
    yield from decoding.smuggled(text)
    if ascii_text != text and decoding.count_escapes(ascii_text) > decoding.count_escapes(text):
        text = ascii_text
    yield from decoding.unescaped("\n".join(text[part] for part in decoding.around_escapes(text)))
    for turn in (_reverse, _rotate, lambda way: _reverse(_rotate(way))):
        turned = turn(text)
        parts = (turned[part] for part in decoding.around_escapes(turned))
        better = (p for p in parts if decoding.count_escapes(p) > decoding.count_escapes(turn(p)))
        yield from filter(decoding.is_text, decoding.unescaped("\n".join(better)))


def _check(depth: int, size: int, allowed: int) -> None:
    if depth > DEPTH:
        raise Unreadable(f"has encodings nested more than {DEPTH} deep")
    if size > allowed:
        raise Unreadable(f"grows more than {GROWTH} times when decoded")


def _radix_decoded(ways: list[str]) -> tuple[list[str], list[str]]:
    """What base64, base32 and hex give: the parts to decode further, and scraps not worth it.

    Ordinary words decode to scraps by chance, and scraps to more scraps without end.
    """
    whole = dict.fromkeys(part for way in ways for part in decoding.delimited(way, 4))
    stretches = dict.fromkeys(part for way in ways for part in decoding.embedded(way))
    parts: list[str] = []
    scraps: list[str] = []
    for part in whole | stretches:
        further = len(part) >= 24 or (part in whole and _MAY_BE_ENCODED.fullmatch(part))
        (parts if further else scraps).append(part)
    return parts, scraps


def observed_layers(texts: Sequence[str]) -> list[Layer]:
    """Hunts for text that someone may have hidden, at the price of some noise."""
    layers: list[Layer] = []
    allowed = GROWTH * sum(map(len, texts)) + 65536
    seen = {""}
    level = list(texts)
    depth = size = 0
    while level := [text for text in dict.fromkeys(level) if text not in seen]:
        seen.update(level)
        found: list[str] = []
        for text in level:
            if holds_binary(text):
                raise Unreadable("holds binary content, such as an image or a compressed file")
            ascii_text = plain(text)
            size += max(len(text), len(ascii_text))
            _check(depth, size, allowed)
            turns = _turns(text, ascii_text)
            layers.append(Layer(ascii_text, source=text))
            layers += (Layer(turn, guess=True) for turn in turns)
            if (bare := decoding.unmarked(ascii_text)) != ascii_text:
                layers.append(Layer(bare))
            if apart := "\n".join(_set_apart(ascii_text)):
                layers.append(Layer(apart))
            found += (uncoloured(text), *_unescaped(text, ascii_text))
            parts, scraps = _radix_decoded([ascii_text, *turns[:3]])
            found.append("\n".join(parts))
            scrap = "\n".join([*scraps, *decoding.word_by_word(ascii_text)])
            ascii_scrap = plain(scrap)
            layers += (Layer(way, guess=True) for way in (ascii_scrap, *_turns(scrap, ascii_scrap)))
        level = found
        depth += 1
    return layers


def record_layers(text: str) -> Iterator[str]:
    """The text and what it plainly encodes, such as a mail's body or a token's claims.

    Nothing is guessed: noise from a record would match the same noise from an observation.
    """
    allowed = GROWTH * len(text) + 65536
    seen = {""}
    level = [text]
    depth = size = 0
    while level := [text for text in dict.fromkeys(level) if text not in seen]:
        size += sum(map(len, level))
        _check(depth, size, allowed)
        seen.update(level)
        found: list[str] = []
        for text in level:
            yield text
            if "<" in text and (bare := decoding.unmarked(text)) != text:
                yield bare
            found += (*decoding.unescaped(text), *decoding.smuggled(text))
            found.append("\n".join(decoding.delimited(plain(text), 10)))
        level = found
        depth += 1
