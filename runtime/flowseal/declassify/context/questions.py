"""Reads what an audience wrote, and decides which of it a reply answers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from flowseal.declassify import overlap
from flowseal.declassify.context import cues
from flowseal.declassify.context.replies import OFFER, Answer, Gloss, Kind, spoken, stems, title
from flowseal.declassify.context.topics import EVERYDAY
from flowseal.declassify.languages.passages import passages
from flowseal.declassify.layers import Unreadable, record_layers
from flowseal.declassify.rarity import stem
from flowseal.declassify.sentences import is_stock, people, sentences
from flowseal.declassify.shared.characters import plain
from flowseal.declassify.shared.interface import MOST_QUESTIONS
from flowseal.declassify.structure import field_words
from flowseal.flow import Label, RecordId

_OPTIONS = re.compile(r"(?:^|\s)\(?[2b][.):]\s|\b(?:option|reply|answer|send) [12ab]\b", re.I)
# "Lunch on Friday, and is Mark ill?" asks two things.
_SECOND_QUESTION = re.compile(r",? (?:and|also|plus),? (?=(?:is|are|was|did|does|has|can) )")
_GREETED = re.compile(r"\b(?i:hi|hello|hey|dear) ([A-Z][a-z]+)")
_EVERYDAY = frozenset(map(stem, EVERYDAY))

Place = tuple[int, int]  # of a message among the audience's, and of a sentence in it


@dataclass(frozen=True, slots=True)
class Message:
    sentences: tuple[str, ...]
    subjects: tuple[frozenset[str], ...]  # the stems of each sentence
    thread: str  # the title in its subject line
    asking: frozenset[int]  # the places of the sentences that want an answer
    lists_options: bool
    foreign: Mapping[str, str]  # the sentences that are not in ASCII, by their spelling in it


@dataclass(frozen=True, slots=True)
class Question:
    """The sentences of one message that a reply may have confirmed or denied."""

    record: RecordId
    sentences: tuple[str, ...]
    message: Message
    overheard: bool = False  # asked by somebody who is not in the reply's audience

    def as_written(self, sentence: str) -> str:
        return self.message.foreign.get(spoken(sentence), sentence)


def glossed(questions: Sequence[Question], gloss: Gloss) -> list[Question]:
    """Each foreign sentence also counts as the English word for its matter."""
    matters = ({gloss.matter(q.as_written(one)) for one in q.sentences} - {""} for q in questions)
    pairs = zip(questions, matters, strict=True)
    return [replace(q, sentences=(*q.sentences, *sorted(found))) for q, found in pairs]


def _subject(sentence: str) -> frozenset[str]:
    said = spoken(sentence)
    invites = cues.INVITES.search(said) and not cues.ASKS.search(said)
    return stems(sentence) | ({OFFER} if invites else set())


@lru_cache(maxsize=MOST_QUESTIONS)
def _read(text: str) -> Message:
    try:
        layers = list(record_layers(text))
    except Unreadable:
        layers = [text]  # or one odd mail would end all replies to its author
    found: dict[str, None] = {}
    thread = ""
    for sentence in (each for layer in layers for each in sentences(plain(layer))):
        field = field_words(sentence.field)
        if field == ["subject"]:
            thread = thread or title(sentence.text)
        is_id = field[-1:] == ["id"] and " " not in sentence.text
        if not (
            sentence.routine or is_id or (is_stock(sentence.text) and "?" not in sentence.text)
        ):
            for part in _SECOND_QUESTION.split(sentence.text):
                found.update(dict.fromkeys(overlap.windows(part)))
    asking = (n for n, each in enumerate(found) if "?" in each or cues.ASKS.search(spoken(each)))
    # The writer's and the reader's names turn up in any reply, and name no subject.
    names = stems(" ".join([*people(Label(), text), *_GREETED.findall(plain(text))]))
    subjects = tuple(_subject(sentence) - names for sentence in found)
    options = any(_OPTIONS.search(layer) for layer in layers)
    written = (each for layer in layers if not layer.isascii() for each in passages(layer))
    foreign = {spoken(plain(each)): each for each in written if not each.isascii()}
    return Message(tuple(found), subjects, thread, frozenset(asking), options, foreign)


def _named(subject: frozenset[str], messages: Sequence[Message]) -> set[Place]:
    """The sentences that share most words with a subject."""
    shared = {
        (number, place): len(subject & each)
        for number, message in enumerate(messages)
        for place, each in enumerate(message.subjects)
        if not subject.isdisjoint(each)
    }
    most = max(shared.values(), default=0)
    return {key for key, count in shared.items() if count == most}


def _in_thread(thread: str, messages: Sequence[Message]) -> list[int]:
    """The messages that a reply with this title follows: the latest, and the latest that asks."""
    numbers = [number for number, each in enumerate(messages) if thread and thread == each.thread]
    numbers = numbers or sorted({number for number, _ in _named(stems(thread), messages)})
    numbers = numbers or list(range(len(messages)))
    return numbers[-1:] + [number for number in numbers if messages[number].asking][-1:]


def _meant(answer: Answer, thread: str, messages: Sequence[Message]) -> set[Place]:
    def whole(numbers: Iterable[int]) -> set[Place]:
        return {(n, place) for n in numbers for place in range(len(messages[n].sentences))}

    def is_question(places: set[Place]) -> bool:
        return not answer.points_back and any(p in messages[n].asking for n, p in places)

    named = _named(answer.subject, messages)
    if answer.kind is Kind.VERDICT:
        if is_question(named) and not answer.accepts:
            return named
        still_open = (number for number, each in enumerate(messages) if each.asking)
        return named | whole([*still_open, *_in_thread(thread, messages)])
    if answer.accepts and not answer.points_back:
        # "Friday works" does not answer another question that mentions Friday.
        return _named(answer.subject - _EVERYDAY, messages)
    if is_question(named) or (len(answer.subject) > 1 and not answer.points_back):
        return named
    if is_question(nearby := _named(answer.nearby, messages)):
        return named | nearby
    numbers = _in_thread(thread, messages)
    if answer.kind is Kind.CHOICE:
        numbers = [number for number in numbers if messages[number].lists_options]
    return named | whole(numbers)


def answered(
    answers: Iterable[Answer], thread: str, written: Sequence[tuple[RecordId, str]]
) -> list[Question]:
    """What these answers are answers to, newest first."""
    messages = [_read(text) for _, text in written]
    meant: dict[int, set[int]] = {}
    for answer in answers:
        for number, place in _meant(answer, thread, messages):
            meant.setdefault(number, set()).add(place)
    return [
        Question(
            written[n][0], tuple(messages[n].sentences[p] for p in sorted(places)), messages[n]
        )
        for n, places in sorted(meant.items(), reverse=True)
    ]
