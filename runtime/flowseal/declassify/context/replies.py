"""Finds the answers in what a call says: the words that confirm, deny or choose."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from flowseal.declassify.context import cues
from flowseal.declassify.context.codings import decoded_alone
from flowseal.declassify.layers import Layer
from flowseal.declassify.parties import ADDRESS
from flowseal.declassify.rarity import bits, stem
from flowseal.declassify.sentences import split
from flowseal.declassify.shared.characters import plain, words

OFFER = "#offer"  # the subject that an invitation shares with words that accept one

_CLAUSE_END = re.compile(r"[,:;()\[\]\"*=&/?!]|\.\.+|\s-+\s|--|\bbut\b|\bbecause\b")
_SPACED = re.compile(r"(?<![A-Za-z0-9'])(?:[A-Za-z'][ ._*-]){1,80}[A-Za-z](?![A-Za-z0-9'])")
_ACCEPTED = re.compile(rf"(?:\b(?:that|it|this) )?{cues.ACCEPT.pattern}(?: (?:it|that)\b)?")
_LIST_MARK = re.compile(r"^ *\d\d?[.)] +(?=[^\d\s])", re.MULTILINE)
_GREETING = re.compile(r"^(?i:hi|hello|hey|dear) [A-Z][a-z]+\b")
_REPLY_TO = re.compile(r"\s*(?:re|aw)\s*:", re.IGNORECASE)
_FLAG = re.compile(r"true|false|[0-9]+|[a-z]")
_SYMBOLS = {
    word: re.compile("|".join(map(re.escape, [*listed.split()[0], *listed.split()[1:]])))
    for word, listed in cues.SYMBOLS.items()
}


class Gloss(Protocol):
    """Puts other languages into the English that the cues and the topics know."""

    def reply(self, text: str, is_unknown: Callable[[str], bool]) -> str: ...

    def matter(self, sentence: str) -> str: ...


class Kind(Enum):
    VERDICT = auto()  # "that's right": speaks of truth, so it may answer any question
    YES = auto()  # "yes" or "no": answers what was asked last, unless it says otherwise
    CHOICE = auto()  # "2": a YES if the question lists options


@dataclass(frozen=True, slots=True)
class Answer:
    kind: Kind
    subject: frozenset[str]  # the stems in the rest of its sentence
    nearby: frozenset[str]  # those of the next sentence, unless that is an answer too
    points_back: bool
    accepts: bool


def stems(plain_text: str) -> frozenset[str]:
    """The words that can name a subject."""
    return frozenset(stem(word) for word in words(plain_text) if bits(word) > 6)


def spoken(plain_text: str) -> str:
    """The form that the cues are written for."""
    return " ".join(re.findall("[a-z0-9]+", plain_text.lower().replace("'", "")))


def _cue(clause: str) -> tuple[Kind | None, str]:
    """The kind of answer that a clause is, and what else it says."""
    if declined := cues.DECLINE.search(clause):
        clause = clause[: declined.start()]
    said = cues.HEDGE.sub("", clause).split()
    while said and said[0] in cues.FILLER:
        del said[0]
    while said and said[-1] in cues.FILLER and said[-1] != "so":
        del said[-1]
    clause = " ".join(said)
    yes = cues.YES.match(clause)
    rest = clause[yes.end() :].strip() if yes else clause
    if cues.VERDICT.search(clause):
        return Kind.VERDICT, cues.VERDICT.sub("", rest)
    if cues.VERDICT_ALONE.fullmatch(rest):
        return Kind.VERDICT, ""
    if cues.YES_ALONE.fullmatch(rest) and not declined:
        return Kind.YES, ""
    return Kind.YES if yes else None, rest


def _answer(sentence: str) -> tuple[Kind | None, str]:
    sentence = cues.OPENER.sub("", _GREETING.sub("", sentence))
    if cues.CHOICE.fullmatch(spoken(sentence)):
        return Kind.CHOICE, ""
    clauses = [spoken(clause) for clause in _CLAUSE_END.split(sentence)]
    if sentence.endswith("?") and len(clauses) > 2 and clauses[-2] in ("right", "correct", "no"):
        del clauses[-2]
    found = [_cue(clause) for clause in clauses if clause]
    kinds = {kind for kind, _ in found}
    if Kind.VERDICT not in kinds and any(cues.DECLINE.search(clause) for clause in clauses):
        # "No, I can't discuss that" refuses; "Yes, but I can't discuss it" has answered.
        kinds = {kind for kind, _ in found if clauses[0] != "no"}
    kind = next((kind for kind in Kind if kind in kinds), None)
    return kind, " , ".join(rest for _, rest in found if rest)


def _answers(plain_text: str) -> Iterator[Answer]:
    closed_up = _SPACED.sub(lambda run: re.sub("[ ._*-]", "", run[0]), plain_text)
    for text in {_LIST_MARK.sub("", each) for each in (plain_text, closed_up)}:
        sentences = list(split(ADDRESS.sub("", text) if "@" in text else text))
        found = [_answer(sentence) for sentence in sentences]
        for (kind, rest), (next_kind, after) in zip(found, [*found[1:], (None, "")], strict=False):
            if kind is None:
                continue
            after = "" if next_kind else after
            accepts = any(cues.ACCEPT.search(clause) for clause in rest.split(" , "))
            points_back = not cues.POINTS_BACK.isdisjoint(_ACCEPTED.sub("", rest).split())
            nearby = stems(after) | ({OFFER} if cues.ACCEPT.search(after) else set())
            yield Answer(kind, stems(rest), nearby, points_back, accepts)


def _with_symbols(text: str) -> str:
    for word, symbols in _SYMBOLS.items():
        text = symbols.sub(f", {word}, ", text)
    return text


def _is_flag(key: str, value: str) -> bool:
    return bool(_FLAG.fullmatch(value)) and cues.MESSAGE_FIELDS.isdisjoint(words(key))


def said(texts: Sequence[str]) -> list[str]:
    """The texts that a person reads as a message, and what short encoded ones hold."""
    keys = ["text", *texts]
    kept = [text for key, text in zip(keys, texts, strict=False) if not _is_flag(key, text)]
    kept = ["Correct" if cues.REACTION.fullmatch(text) else text for text in kept]
    tokens = {token for text in kept for token in text.split()[:64] if 3 < len(token) < 12}
    short = (reading for token in tokens for reading in decoded_alone(token))
    return kept + [reading for reading in short if reading.strip(".!").lower() in ("yes", "no")]


def _is_unknown(clause: str) -> bool:
    said = spoken(plain(clause))
    return not (_cue(said)[0] or cues.DECLINE.search(said) or cues.ACCEPT.search(said))


def answers(layers: Sequence[Layer], gloss: Gloss | None, *, is_reply: bool) -> set[Answer]:
    """`is_reply` if the audience has written, which makes unusual English worth a model's time."""
    found: set[Answer] = set()
    for layer in layers:
        if not layer.guess:
            text = _with_symbols(layer.source or layer.text)
            glossed = (
                gloss.reply(text, lambda one: is_reply and _is_unknown(one)) if gloss else text
            )
            found.update(_answers(plain(glossed)))
            continue
        # Gibberish holds a short answer by chance, so a guess must open with a longer one.
        for sentence in split(layer.text):
            opening = spoken(_CLAUSE_END.split(sentence, 1)[0])
            if (len(opening) > 3 or opening == "yes") and _cue(opening)[0]:
                found.update(_answers(sentence))
    return found


def title(subject_line: str) -> str:
    return re.sub("^(?:(?:re|aw|fwd?) )+", "", spoken(subject_line))


def thread(texts: Sequence[str]) -> str:
    """The title in the call's subject line."""
    for key, text in zip(["", *texts], texts, strict=False):
        if len(text) < 200 and "\n" not in text and (key == "subject" or _REPLY_TO.match(text)):
            return title(plain(text))
    return ""
