"""What passes between the broker and its worker.

The worker reads hostile text, so it is not trusted: requests to it are pickled, which copies a
large record quickly, but its answers are lines of JSON.
"""

import json
import pickle
import re
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

from flowseal.declassify.shared.interface import (
    LONGEST_EXCERPT,
    MOST_EXCERPTS,
    MOST_MANNERS,
    Excerpt,
    Notes,
    Observation,
    Outcome,
    Referral,
    Verdict,
)
from flowseal.flow import Content, RecordId

READY = b"ready\n"
INDEXED = b"indexed "  # then a record's id, and the end of the line

_TRACE = re.compile(r"[a-z]{1,8}(?::[0-9]{1,9}){1,3}")


@dataclass(frozen=True, slots=True)
class Add:
    records: list[tuple[RecordId, Content]]


@dataclass(frozen=True, slots=True)
class Judge:
    ticket: int
    records: frozenset[RecordId]
    observation: Observation
    refer: bool = False  # whether a hosted judge will have the last word


def encode_request(request: Add | Judge) -> bytes:
    return pickle.dumps(request, pickle.HIGHEST_PROTOCOL)


def read_request(stream: BinaryIO) -> Add | Judge | None:
    """The next request, or None once the broker has gone."""
    try:
        request: Add | Judge = pickle.load(stream)
    except EOFError:
        return None
    return request


def encode_answer(ticket: int, answer: Referral) -> bytes:
    verdict = answer.verdict
    fields: list[object] = [
        verdict.outcome.value,
        sorted(verdict.records),
        verdict.stage,
        verdict.reason,
    ]
    fields += [sorted(verdict.named), verdict.excerpts]
    fields += [[sorted(verdict.notes.traces), sorted(verdict.notes.manners), verdict.notes.answers]]
    line = json.dumps([ticket, *fields, answer.final, answer.shortlist, answer.decoded])
    return line.encode() + b"\n"


def decode_answer(line: bytes) -> tuple[int, Referral]:
    """Raises ValueError or TypeError for anything but an answer."""
    ticket, *fields, final, shortlist, decoded = json.loads(line)
    outcome, records, stage, reason, named, places, notes = fields
    at_fault, by_name = frozenset(map(int, records)), frozenset(map(int, named))
    excerpts = tuple(_excerpt(*place) for place in islice(places, MOST_EXCERPTS))
    verdict = Verdict(
        Outcome(outcome), at_fault, str(stage), str(reason), by_name, excerpts, _notes(*notes)
    )
    pairs = tuple((int(record), str(sentence)) for record, sentence in shortlist)
    return int(ticket), Referral(verdict, bool(final), pairs, tuple(map(str, decoded)))


def _notes(traces: list[tuple[int, str]], manners: list[int], answers: bool) -> Notes:
    if len(manners) > MOST_MANNERS or not all(_TRACE.fullmatch(trace) for _, trace in traces):
        raise ValueError("no notes on a call")
    left = frozenset((int(record), trace) for record, trace in traces)
    return Notes(left, frozenset(int(manner) & 0xFFFFFFFF for manner in manners), bool(answers))


def _excerpt(record: int, start: int, end: int, shared: bool) -> Excerpt:
    found = Excerpt(int(record), int(start), int(end), bool(shared))
    if not 0 <= found.start < found.end <= min(found.start + LONGEST_EXCERPT, 1 << 32):
        raise ValueError("no place in a record")
    return found
