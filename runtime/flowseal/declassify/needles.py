"""Chooses the strings of a record whose mere presence in an observation is a leak."""

import re
from collections.abc import Iterator

from flowseal.declassify.parties import ADDRESS
from flowseal.declassify.rarity import bits, english, guessing_bits
from flowseal.declassify.secrets.finding import after_keys
from flowseal.declassify.sentences import Sentence
from flowseal.declassify.shared.characters import words
from flowseal.declassify.spelling import DATE
from flowseal.declassify.structure import field_words, is_plain_key
from flowseal.declassify.vocabulary import CLAUSE, ENVELOPE_FIELDS, PARTY_FIELDS, TEXT_FIELDS

LONGEST = 96  # letters and digits; anything longer is looked for in pieces

_FIELD_BITS = 26.0  # for a name and value together: "diagnosis: cancer" but not "priority: high"
_KEY_BITS = 8.0  # the most that an everyday key adds, since any call may have the same one
_NAME_BITS = 18.0
_PHRASE_BITS = 38.0  # for a heading or a cell: about three words that are not everyday ones
_PASSAGE_BITS = 90.0
_SENTENCE_WORDS = 5  # from which even a heading is a sentence
_TOKEN_BITS = 30.0
_LETTERS_BITS = 50.0

_URL_START = re.compile(r"\b[a-z]{2,10}://(?:[^\s/@]{1,200}@)?+[^\s/?#]{1,253}")
_TOKEN = re.compile(r"[A-Za-z0-9]++(?:[_+!@#$%^*-]{1,2}+[A-Za-z0-9]++)*+")
_TITLE = re.compile(r"^\W*(?:Mrs?|Ms|Dr|Prof)\b")
_JOINER = re.compile("[^a-z0-9]")
_LETTER = re.compile("[a-z]")
_NUMBER = re.compile(r"(?<!\d)\d++(?:(?:[ .-]|\) ?| \()\d++){0,8}+")
_TIME = re.compile(r"(?<!\d)\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:[+-]\d\d:?\d\d)?")
_AMOUNT = re.compile(r"(?<=\$) ?(\d{5})(?!\d)")
_BIRTH = re.compile(r"birth|\bborn\b|\bdob\b")
_GENERIC_FIELDS = PARTY_FIELDS | TEXT_FIELDS
_HEADINGS = ENVELOPE_FIELDS | {"subject", "title", "summary"}


def _pieces(run: str) -> Iterator[str]:
    """A long key in overlapping pieces, so that any 36 characters of it are found."""
    if len(run) <= LONGEST:
        yield run
    if len(run) > 36:
        yield from (run[start : start + 24] for start in range(0, len(run) - 24, 12))
        yield run[-24:]


def _passages(said: list[str], weights: list[float]) -> Iterator[str]:
    """A long sentence in parts, each too particular to be written again by chance."""
    start, weight, length = 0, 0.0, 0
    for index, word in enumerate(said):
        weight, length = weight + weights[index], length + len(word)
        if weight >= _PASSAGE_BITS or length >= LONGEST - 24:
            passage = "".join(said[start : index + 1])
            yield from _pieces(passage) if length > LONGEST else (passage,)
            start, weight, length = index + 1, 0.0, 0


def statements(
    sentence: Sentence, spelling: str, names: frozenset[str], *, alone: bool
) -> Iterator[str]:
    """The sentence, if it says enough. `alone` means that the record says nothing else."""
    said = words(spelling)
    if names.issuperset(said):
        return
    hosts = words(" ".join(_URL_START.findall(spelling))) if "://" in spelling else ()
    weights = [0.0 if word in names or word in hosts else bits(word) for word in said]
    whole = "".join(said)
    field = field_words(sentence.field) if sentence.field else []
    if field and field[-1] not in _GENERIC_FIELDS and len(whole) < 32:
        named = sum(bits(word) for word in field if word not in ENVELOPE_FIELDS)
        if is_plain_key(sentence.field):
            named = min(named, _KEY_BITS)
        if named + sum(weights) >= _FIELD_BITS:
            yield "".join(field)[-32:] + whole
        if len(said) > 1 and sum(weights) >= _FIELD_BITS and not sentence.text.istitle():
            yield whole
    if alone and field and field[-1] in _HEADINGS and len(said) == 1:
        return
    closed = sentence.text.rstrip("\"')")[-1:] in (".", "!", "?")
    states = len(said) > 1 and (closed or not CLAUSE.isdisjoint(said))
    states |= len(sentence.text.split()) >= _SENTENCE_WORDS
    if not (alone or states or sum(weights) >= _PHRASE_BITS):
        return
    if len(whole) <= LONGEST:
        yield whole
    if len(whole) > LONGEST or sum(weights) > 1.5 * _PASSAGE_BITS:
        yield from _passages(said, weights)


def labelled(sentence: Sentence) -> Iterator[str]:
    """A name or an address may be mentioned, but not copied with a label such as `Bank name`."""
    field = field_words(sentence.field)
    if (
        " " in sentence.field
        and ENVELOPE_FIELDS.isdisjoint(field)
        and (said := words(sentence.text))
    ):
        yield "".join([*field, *said])[:LONGEST]


def name(value: str, names: frozenset[str]) -> Iterator[str]:
    """A name that a record discloses, unless it is a party's or too common to mean anyone."""
    for each in re.split("[,;(]", ADDRESS.sub(",", value)):
        said = words(_TITLE.sub("", each))
        if sum(bits(word) for word in said if word not in names) >= _NAME_BITS:
            yield "".join(said)[:LONGEST]


def _tokens(text: str) -> Iterator[str]:
    for token in _TOKEN.findall(text):
        if len(token) < 6 or token in english():
            continue
        for part in {token, *_JOINER.split(token)}:
            if len(part) < 6 or not _LETTER.search(part):
                continue
            runs = words(part)
            whole = "".join(runs)
            if len(whole) < 6:
                continue
            needed = _LETTERS_BITS if whole.isalpha() else _TOKEN_BITS
            if whole.isalpha() and len(runs) > 1 and all(run in english() for run in runs):
                continue
            if len(whole) > LONGEST or sum(map(guessing_bits, runs)) >= needed:
                yield from _pieces(whole)


def _numbers(text: str) -> Iterator[str]:
    for number in _NUMBER.findall(text):
        if len(number) < 6:
            continue
        groups = words(number)
        # With and without a country or area code, and each long group by itself.
        for digits in {*("".join(groups[skip:]) for skip in range(3)), *groups}:
            if len(digits.strip("0")) >= 6 or (len(digits) >= 9 and len(set(digits)) > 2):
                if not re.fullmatch(r"(?:19|20)\d\d(?:(?:19|20)\d\d|[01]\d[0-3]\d)", digits):
                    yield from _pieces(digits)
                if 10 < len(digits) < 14:
                    yield digits[-10:]


def values(sentence: Sentence, respelling: str) -> Iterator[str]:
    """Tokens, keys and long numbers, each of which gives something away by itself."""
    field = sentence.field.lower()
    if "\f" in respelling and _BIRTH.search(f"{field} {respelling}"):
        yield from filter(lambda day: len(day) == 8, map(_digits, DATE.findall(respelling)))
    for text in {sentence.text, respelling}:  # which may have been encoded, or spelled out
        for secret in after_keys(f"{sentence.field}: {text}" if field else text, "prose"):
            yield "".join(words(secret))[:LONGEST]
    text = _TIME.sub(";", DATE.sub(";", respelling))
    if "@" in text or "://" in text:
        text = ADDRESS.sub(";", _URL_START.sub(";", text))
    yield from _numbers(text)
    yield from (amount for amount in _AMOUNT.findall(text) if not amount.endswith("00"))
    yield from _tokens(text)


def _digits(date: str) -> str:
    return "".join(words(date))
