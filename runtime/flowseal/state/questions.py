"""The questions that blocks put to the user (flow rule 9).

Every call asks whether there is one about it, so all of them are also in memory.
"""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from flowseal.flow import Host, Parties, Party, Person, RecordId
from flowseal.flow.integrity.decision import Doubt
from flowseal.flow.integrity.steering import Role, Value
from flowseal.state.database import AMONG, Database
from flowseal.state.spelling import read_party, spell_party

WAITS_SECONDS = 3600
FORM_SECONDS = 600  # for which a form is counted
MOST_SINGLED_OUT = 10_000  # the latest records

Status = Literal["pending", "approved", "denied"]


@dataclass(frozen=True, slots=True)
class Progress:
    """All of a question that can change."""

    tries: tuple[float, ...] = ()  # when it spent `retries`
    status: Status = "pending"
    expires: float = field(default_factory=lambda: time.time() + WAITS_SECONDS)
    shown_at: float = 0  # by the client itself
    tool_uses: frozenset[str] = frozenset()  # for which a hook showed it


@dataclass(eq=False, kw_only=True)
class Question:
    decision: int  # the block, in the log
    policy: str  # the digest of the one under which it was asked
    key: str
    sessions: tuple[int, ...]  # those that the call may belong to, in order
    members: tuple[str, ...]  # their names
    place: tuple[str, str, str]
    text: str  # for the user alone
    hearers: Parties
    looked_up: str  # a digest of what the call carries or changes
    to_hosts: bool
    outsiders: Parties = frozenset()  # those of the hearers from whom something is withheld
    covers: frozenset[RecordId] = frozenset()  # all that was withheld when the user was asked
    matched: frozenset[RecordId] = frozenset()  # those that the block singled out, if it did
    always: Person | Host | None = None  # the one to which they can be approved for longer
    observed: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    is_of_doubts_alone: bool = False
    progress: Progress = field(default_factory=Progress)
    id: int = 0

    @property
    def name(self) -> str:
        return f"q{self.decision}"

    @property
    def status(self) -> Status:
        return self.progress.status

    @property
    def shown_at(self) -> float:
        return self.progress.shown_at

    @property
    def records(self) -> frozenset[RecordId]:
        return self.covers.union(self.matched, *(doubt.records for doubt in self.doubts))

    @property
    def lasting_values(self) -> list[str]:
        """Those that "always" lets steer the session's later calls. It destroys nothing unasked."""
        values = [doubt.value for doubt in self.doubts if self.is_of_doubts_alone]
        return [] if any(one.role is Role.TARGET for one in values) else [x.text for x in values]


class Questions:
    """Whatever changes them is part of a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_id: dict[int, Question] = {}
        self.forget = self._by_id.clear
        database.followers["questions"] = self.load

    async def load(self) -> None:
        database, known = self._database, self._by_id
        async with database.snapshot():
            now = dict(await database.run("SELECT id, progress FROM questions"))
            query = f"SELECT id, body FROM questions WHERE id {AMONG} ORDER BY id"
            new = await database.run(query, list(now.keys() - known.keys()))
            self._forget(known.keys() - now.keys())
            known |= {number: _read(number, body) for number, body in new}
            for number, question in known.items():
                question.progress = _read_progress(now[number])

    def open_under(self, policy: str) -> list[Question]:
        """Oldest first."""
        now = time.time()
        return [x for x in self._by_id.values() if x.policy == policy and x.progress.expires > now]

    async def add(self, question: Question, unheld: Iterable[RecordId]) -> None:
        """`unheld` are those of its records that its sessions' taint does not keep in being."""
        database, progress = self._database, question.progress
        question.id = number = await database.insert(
            "INSERT INTO questions (policy, expires, progress, body) VALUES (?, ?, ?, ?)",
            *(question.policy, progress.expires, _spell_progress(progress), _spell(question)),
        )
        for table, ids in (("question_sessions", question.sessions), ("question_records", unheld)):
            await database.run_each(
                f"INSERT INTO {table} VALUES (?, ?)", ((number, one) for one in ids)
            )
        database.announce("questions")
        database.after_commit(partial(self._by_id.update, {number: question}))

    async def is_outdated(self, question: Question) -> bool:
        """Whether text that it may quote has been erased since its block."""
        query = "SELECT 1 FROM log WHERE id > ? AND event = 'erased'"
        return bool(await self._database.run(query, question.decision))

    async def advance(self, question: Question, progress: Progress) -> None:
        query = "UPDATE questions SET expires = ?, progress = ? WHERE id = ?"
        await self._database.run(query, progress.expires, _spell_progress(progress), question.id)
        self._database.announce("questions")
        self._database.after_commit(partial(setattr, question, "progress", progress))

    # The forms that clients were sent.

    async def forms(self, question: Question) -> int:
        """How many its session has had lately."""
        query = "SELECT count(*) FROM forms WHERE sessions = ? AND at > ?"
        since = time.time() - FORM_SECONDS
        return int(await self._database.value(query, json.dumps(question.sessions), since))

    async def count_form(self, question: Question) -> None:
        row = json.dumps(question.sessions), question.key, time.time()
        await self._database.run("INSERT INTO forms VALUES (?, ?, ?)", *row)

    async def refund_forms(self, question: Question) -> None:
        await self._database.run("DELETE FROM forms WHERE call = ?", question.key)

    # What blocks singled out, which outlasts their questions.

    async def single_out(self, question: Question, outsiders: Parties) -> None:
        database, rest = self._database, (json.dumps(_spell_all(outsiders)), time.time())
        rows = ((one, record, *rest) for one in question.sessions for record in question.matched)
        await database.run_each("INSERT INTO singled_out VALUES (?, ?, ?, ?)", rows)
        oldest = "SELECT at FROM singled_out ORDER BY at DESC LIMIT 1 OFFSET ?"
        await database.run(f"DELETE FROM singled_out WHERE at < ({oldest})", MOST_SINGLED_OUT)

    async def singled_out(self, sessions: Sequence[int]) -> list[tuple[RecordId, Parties]]:
        query = f"SELECT DISTINCT record, outsiders FROM singled_out WHERE session {AMONG}"
        rows = await self._database.run(query, sessions)
        return [(record, _read_all(json.loads(outsiders))) for record, outsiders in rows]

    # Their ends.

    async def remove(self, question: Question) -> bool:
        """False if it was gone already."""
        return await self._drop("id = ?", question.id)

    async def drop_expired(self) -> None:
        async with self._database.transaction(flush=False):
            await self._drop("expires <= ?", now := time.time())
            await self._database.run("DELETE FROM forms WHERE at <= ?", now - FORM_SECONDS)

    async def drop_unless_under(self, policy: str) -> None:
        await self._drop("policy != ?", policy)

    async def drop_of(self, session: int) -> None:
        await self._drop(
            "id IN (SELECT question FROM question_sessions WHERE session = ?)", session
        )
        await self._database.run("DELETE FROM singled_out WHERE session = ?", session)

    async def drop_quoting(self, records: Sequence[RecordId]) -> None:
        """A question shows the call, which may quote anything that its sessions hold."""
        holders = f"SELECT session FROM taint WHERE record {AMONG}"
        await self._drop(
            f"id IN (SELECT question FROM question_sessions WHERE session IN ({holders})) "
            f"OR id IN (SELECT question FROM question_records WHERE record {AMONG})",
            *(records, records),
        )
        await self._database.run(f"DELETE FROM singled_out WHERE record {AMONG}", records)

    async def drop_all(self) -> None:
        await self._drop("TRUE")
        for table in ("forms", "singled_out"):
            await self._database.run(f"DELETE FROM {table}")

    async def _drop(self, condition: str, *values: object) -> bool:
        database = self._database
        if ids := await database.column(f"SELECT id FROM questions WHERE {condition}", *values):
            await database.run(f"DELETE FROM questions WHERE id {AMONG}", ids)
            database.announce("questions")
            database.after_commit(partial(self._forget, ids))
        return bool(ids)

    def _forget(self, ids: Iterable[int]) -> None:
        for number in ids:
            self._by_id.pop(number, None)


# How they are stored, which is part of the format.

_PLAIN = "decision", "policy", "key", "text", "looked_up", "to_hosts", "is_of_doubts_alone"
_TUPLES = "sessions", "members", "place", "observed"
_RECORDS, _PARTIES = ("covers", "matched"), ("hearers", "outsiders")


def _spell(question: Question) -> str:
    body: dict[str, Any] = {name: getattr(question, name) for name in _PLAIN + _TUPLES}
    body |= {name: list(getattr(question, name)) for name in _RECORDS}
    body |= {name: _spell_all(getattr(question, name)) for name in _PARTIES}
    body["always"] = question.always and spell_party(question.always)
    body["doubts"] = list(map(_spell_doubt, question.doubts))
    return json.dumps(body)


def _read(number: int, spelling: str) -> Question:
    body = json.loads(spelling)
    body |= {name: tuple(body[name]) for name in _TUPLES}
    body |= {name: frozenset(body[name]) for name in _RECORDS}
    body |= {name: _read_all(body[name]) for name in _PARTIES}
    body["always"] = body["always"] and read_party(body["always"])
    body["doubts"] = tuple(map(_read_doubt, body["doubts"]))
    return Question(id=number, **body)


def _spell_doubt(doubt: Doubt) -> list[object]:
    one = doubt.value
    person = one.person and [one.person.name, one.person.realm]
    value = [one.role.value, one.text, person, one.aliases, one.verbs, one.is_guessed]
    return [value, doubt.records, doubt.servers]


def _read_doubt(spelled: Any) -> Doubt:
    (role, text, person, aliases, verbs, is_guessed), records, servers = spelled
    person = person and Person(*person)
    value = Value(Role(role), text, person, tuple(aliases), tuple(verbs), is_guessed)
    return Doubt(value, tuple(records), tuple(servers))


def _spell_progress(one: Progress) -> str:
    return json.dumps([one.tries, one.status, one.expires, one.shown_at, sorted(one.tool_uses)])


def _read_progress(spelling: str) -> Progress:
    tries, status, expires, shown_at, tool_uses = json.loads(spelling)
    return Progress(tuple(tries), status, expires, shown_at, frozenset(tool_uses))


def _spell_all(parties: Iterable[Party]) -> list[str]:
    return sorted(map(spell_party, parties))


def _read_all(spelled: Iterable[str]) -> Parties:
    return frozenset(map(read_party, spelled))
