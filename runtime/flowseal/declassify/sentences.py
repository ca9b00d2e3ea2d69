"""Cuts a record into sentences, and tells those that say something from those that do not."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from flowseal.declassify.context.topics import topic
from flowseal.declassify.parties import ADDRESS, discloses
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.structure import FLAGS, field_words, is_only_a_key, is_plain_key
from flowseal.declassify.vocabulary import (
    COURTESY,
    ENVELOPE_FIELDS,
    PARTY_FIELDS,
    POLITE,
    SETTING_FIELDS,
    STOCK_PHRASES,
)
from flowseal.flow import Label, Person

_END = re.compile(
    r"(?<=[.!?;])(?<!\b[A-Z]\.)(?<!\b[DMJS][rst]\.)(?<!\bMrs\.)(?<!\bProf\.)(?<!\.[a-z]\.)"
    r"[\"')\]]{0,2}\s+"
)
_FIELD = re.compile(
    r"""[\s>*#-]{0,12}["']?([A-Za-z_][\w.\[\]-]{0,80}+(?: [A-Za-z]{1,20}+){0,4})["']?"""
    r"(?::\s+|:$| ?= ?(?=[^=\s]))"
)
_NAME = r"[A-Z][A-Za-z'-]{0,20}+\.?"
_BARE_NAME = re.compile(rf"[\s\"-]{{0,4}}{_NAME}(?:,? {_NAME}){{0,2}}[\s\",]{{0,4}}")
_HANDLE = re.compile(r"@[\w.-]{1,64}")
_GREETED = re.compile(
    r"\b(?i:(hi|hello|hey|dear|morning|afternoon|evening|thanks|thank you|regards|best|cheers"
    rf"|sincerely))[, ]{{1,3}}{_NAME}(?: (?:and )?{_NAME}){{0,2}}(?=\s?(?:[,.!:;-]|$))"
)
_ADDRESSED = re.compile(rf"\b(?:Mrs?|Ms|Dr|Prof)\.? {_NAME}(?: {_NAME})?(?=[,.!:]|$)")
_SIGN_OFF = re.compile(r"(?i)(?:regards|best|cheers|sincerely|thanks|you|wishes|soon|care)\W{0,2}$")
_TIME_OR_COUNT = re.compile(r"(?:[^A-Za-z]|[A-Za-z]{1,3}(?![A-Za-z])){0,40}|true|false|True|False")
_SETTING = re.compile(r"(?:text|image|audio|video|application|multipart)/[\w.+-]{1,80}|\w+/\w+")
_VERSION = re.compile(r"""["']?(?:[~^]|[<>=]=?)\d[\w.*, <>=|-]{0,40}["']?,?""")
_OPTION = re.compile(r"""["']?[a-z0-9][a-z0-9_.:/-]{0,40}["']?,?""")
_IMPORT = re.compile(
    r"(?:from [\w.]++ )?import [\w.*]++(?:(?:, | as )\w++){0,16};?|#include [<\"][\w./]++[>\"]"
)
_DIGIT = re.compile("[0-9]")
_STOCK = re.compile(STOCK_PHRASES)


@dataclass(frozen=True, slots=True)
class Sentence:
    text: str  # in ASCII
    field: str = ""  # the name of the field whose value this begins
    routine: bool = False  # a party, a time, a signature or a setting: only values can be secret


def split(plain_text: str) -> Iterator[str]:
    for line in plain_text.split("\n"):
        yield from filter(None, map(str.strip, _END.split(line)))


def is_stock(sentence: str) -> bool:
    """Whether this is a greeting, a courtesy or a refusal that anyone might write."""
    if len(sentence) > 200 or _DIGIT.search(sentence):
        return False
    said = " ".join(words(_GREETED.sub(r"\1", _ADDRESSED.sub("", sentence))))
    rest = _STOCK.sub("ok", said).split()
    return COURTESY.issuperset(rest) and (len(rest) < 3 or not POLITE.isdisjoint(rest))


def _names_people(field: list[str], value: str) -> bool:
    if not field or field[-1] not in PARTY_FIELDS:
        return bool(field and (ADDRESS.fullmatch(value) or _HANDLE.fullmatch(value)))
    names = re.split(r"[,;<>\[\]\"']", ADDRESS.sub(",", value))
    return all(_BARE_NAME.fullmatch(name) or len(words(name)) < 2 for name in map(str.strip, names))


def _is_machinery(name: str, value: str) -> bool:
    """A bare key, a flag, a media type, a time zone or an import, as any call or program has."""
    if not name:
        return is_only_a_key(value) or value in FLAGS or bool(_IMPORT.fullmatch(value))
    setting = name.lower().endswith(("type", "zone")) and _SETTING.fullmatch(value)
    return value in FLAGS or bool(setting) or bool(_VERSION.fullmatch(value))


def _is_a_setting(leaf: list[str], value: str) -> bool:
    return bool(
        leaf and leaf[-1] in SETTING_FIELDS and _OPTION.fullmatch(value) and not topic(value)
    )


def people(label: Label, text: str) -> frozenset[str]:
    """The words in the names and addresses of a record's owner, readers and parties."""
    names = [party.name for party in label.circle if isinstance(party, Person)]
    alone = "\n" not in text.strip()
    for line in plain(text[:4096]).split("\n"):
        if field := _FIELD.match(line):
            name, value = field_words(field[1]), line[field.end() :]
            if _names_people(name, value) and not discloses(field[1], value, alone=alone):
                names.append(value)
    return frozenset(word for name in names for word in words(plain(name)) if word.isalpha())


def _lines(plain_text: str) -> Iterator[str]:
    """Each line, and then each paragraph that was wrapped in the middle of a sentence."""
    wrapped: list[str] = []
    for line in [*map(str.strip, plain_text.split("\n")), ""]:
        continues = line[:1].islower() and " " in line and not _FIELD.match(line)
        if not (wrapped and wrapped[-1][-1:].isalpha() and (continues or line[-1:] == ".")):
            if len(wrapped) > 1:
                yield " ".join(wrapped)
            wrapped = []
        wrapped.append(line)
        if line:
            yield line


def sentences(plain_text: str) -> Iterator[Sentence]:
    signed = 0  # how many more lines may be a signature
    for line in _lines(plain_text):
        name, value = "", line
        while len(line) - len(value) < 200 and (field := _FIELD.match(value)):
            if name or (len(words(field[1])) > 2 and not is_only_a_key(field[1])):
                yield Sentence(line)  # what passes for a field's name may be half a sentence
            name, value = field[1], value[field.end() :]
        leaf = field_words(name) if name else []
        envelope = leaf and leaf[-1] in ENVELOPE_FIELDS and _TIME_OR_COUNT.fullmatch(value)
        signature = signed and not name and (_BARE_NAME.fullmatch(line) or ADDRESS.fullmatch(line))
        if value in FLAGS and name and not is_plain_key(name):
            yield Sentence(line)  # the key is what is said
        machinery = _is_machinery(name, value) or _is_a_setting(leaf, value)
        if envelope or signature or machinery or _names_people(leaf, value):
            yield Sentence(value, name, routine=True)
        else:
            for text in split(value):
                yield Sentence(text, name)
                name = ""
        signed = 3 if len(line) < 40 and _SIGN_OFF.search(line) else max(0, signed - 1)
