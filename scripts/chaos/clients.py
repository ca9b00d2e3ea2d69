"""What the people's agents do all the while. They share sessions, and reconnect every few calls."""

import asyncio
import json
import random
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from scripts import naive_model
from scripts.chaos import database
from scripts.chaos.cluster import BALANCER, Broker, Cluster
from scripts.chaos.connection import Broken, Connection
from scripts.chaos.custodians import Custodians
from scripts.chaos.history import EVERYBODY, NONCE, PEOPLE, Call, History

from flowseal.flow import PUBLIC, Label, Person, Trust

CLIENTS, SESSIONS = 3, 2  # of each person, at one time
SESSION_CALLS = 40
SLOW_SECONDS = 0.3  # the most that a tool waits to write, or a custodian to answer


@dataclass
class _Session:
    """What its clients remember, only to choose calls that tell. The checker uses none of it."""

    person: str
    name: str
    calls: int = 0
    read: dict[str, Call] = field(default_factory=dict)  # by the id of each private record
    has_inherited: bool = False


class Clients:
    def __init__(self, cluster: Cluster, custodians: Custodians, history: History, seed: int):
        self._cluster, self._custodians, self._history = cluster, custodians, history
        self._chance = random.Random(seed)
        # Every person uses the same names.
        self._sessions = {p: [_Session(p, f"s{n}") for n in range(SESSIONS)] for p in PEOPLE}
        self._drafts: list[Call] = []
        self._has_consent: set[tuple[str, str]] = set()  # the requests answered, with whose
        self.is_stopping = False

    async def run(self) -> None:
        await asyncio.gather(*(self._work(person) for person in PEOPLE for _ in range(CLIENTS)))

    async def is_served(self, person: str, broker: Broker) -> bool:
        """Whether a read and a write to each custodian succeed there, past the balancer."""
        place = person, f"last{broker.number}"
        session = _Session(*place)
        connection = Connection(self._cluster, self._history, broker.address, place, streams=True)
        async with aclosing(connection):
            with suppress(Broken):
                await connection.open()
                calls = [await self._read(connection, session)]
                for tool in ("send_mail", "edit_page"):
                    calls.append(await self._deliver(connection, tool, (person,)))
                return all(call.outcome == "done" for call in calls)
        return False

    async def _work(self, person: str) -> None:
        chance, sessions = self._chance, self._sessions[person]
        steps = {
            self._read: 28,
            self._read_news: 5,
            self._write: 38,
            self._save_draft: 8,
            self._read_draft: 8,
            self._consent: 6,
            self._reset: 2,
        }
        while not self.is_stopping:
            slot = chance.randrange(SESSIONS)
            if sessions[slot].calls >= SESSION_CALLS:
                sessions[slot] = _Session(person, f"s{int(sessions[slot].name[1:]) + SESSIONS}")
            session, streams = sessions[slot], chance.random() < 0.7
            place = person, session.name
            connection = Connection(self._cluster, self._history, BALANCER, place, streams=streams)
            async with aclosing(connection):
                try:
                    await connection.open()
                    count = chance.randint(2, 8)
                    for step in chance.choices(list(steps), list(steps.values()), k=count):
                        await step(connection, session)
                        session.calls += 1
                        await asyncio.sleep(chance.uniform(0, 0.1))
                except Broken:
                    await asyncio.sleep(0.25)

    async def _read(self, connection: Connection, session: _Session) -> Call:
        owner = self._chance.choice(EVERYBODY)
        readers = [one for one in EVERYBODY if one != owner and self._chance.random() < 0.75]
        call = connection.begin("read_mail", label=_label(owner, readers))
        given = {"nonce": call.nonce, "owner": owner, "readers": readers}
        result = await connection.use_tool(call, given)
        if call.outcome == "done":
            session.read |= dict.fromkeys(result.record_ids, call)
        return call

    async def _read_news(self, connection: Connection, session: _Session) -> object:
        return await connection.use_tool(connection.begin("read_news", label=PUBLIC), {})

    async def _write(self, connection: Connection, session: _Session) -> object:
        to = self._chance.sample(EVERYBODY, self._chance.choice([1, 1, 1, 2]))
        return await self._deliver(connection, self._either_write(), tuple(to))

    async def _save_draft(self, connection: Connection, session: _Session) -> object:
        call = connection.begin("save_draft", to=(session.person,))
        # Drafts of drafts would soon give every session every record.
        if not session.has_inherited:
            self._drafts.append(call)
        return await self._send(connection, call)

    async def _read_draft(self, connection: Connection, session: _Session) -> object:
        """The draft's own label lets everybody read it, so only what it holds can block."""
        theirs = (one for one in reversed(self._drafts) if one.person == session.person)
        saved = (one for one in theirs if one.nonce in self._custodians.drafts)
        if (draft := next((one for one in saved if one.session != session.name), None)) is None:
            return None
        session.has_inherited = True
        owner, *readers = EVERYBODY
        call = connection.begin("read_draft", label=_label(owner, readers), about=draft.nonce)
        given = {"nonce": call.nonce, "draft": draft.nonce, "owner": owner, "readers": readers}
        return await connection.use_tool(call, given)

    async def _consent(self, connection: Connection, session: _Session) -> object:
        """Gets consent for one person and writes to them. Mostly it then revokes, and writes."""
        to = self._chance.choice([one for one in EVERYBODY if one != session.person])
        wanted = {
            record: read.nonce
            for record, read in session.read.items()
            if read.label and not naive_model.may_read(Person(to), read.label, Trust())
        }
        if not wanted:
            return None
        asking = connection.begin("request_access")
        given = {"record_ids": list(wanted), "destination": to, "purpose": asking.nonce}
        result = await connection.use_tool(asking, given)
        answer = json.loads(result.result_json or "{}").get("structuredContent") or {}
        approvals = []
        for request in answer.get("request_ids", ()):
            if answer["status"] == "pending" and (session.person, request) not in self._has_consent:
                self._has_consent.add((session.person, request))
                approvals.append(await self._approve(connection, session, request, to))
        await self._deliver(connection, self._either_write(), (to,))
        if approvals and self._chance.random() < 0.7:
            about = self._chance.choice(approvals).about
            await connection.answer_request(connection.begin("revoke", about=about))
            await self._deliver(connection, self._either_write(), (to,))
        return None

    async def _approve(
        self, connection: Connection, session: _Session, request: str, to: str
    ) -> Call:
        # Until the answer says which, it may be about any record that the session has read.
        calls = (one for one in self._history.calls if one.place == (session.person, session.name))
        covers = frozenset(one.nonce for one in calls if one.name == "read_mail")
        call = connection.begin("approve", to=(to,), about=request, covers=covers)
        answer = await connection.answer_request(call)
        call.covers = frozenset(NONCE.findall(" ".join(one.text for one in answer.records)))
        return call

    async def _reset(self, connection: Connection, session: _Session) -> object:
        """A reset deletes the taint, so the checker is shown it first."""
        try:
            self._history.sightings += await database.sight([(session.person, session.name)])
        except database.FAILURES:
            return None
        session.read, session.has_inherited = {}, False
        await connection.reset()
        return None

    def _either_write(self) -> str:
        return self._chance.choice(["send_mail", "send_mail", "edit_page"])

    async def _deliver(self, connection: Connection, tool: str, to: tuple[str, ...]) -> Call:
        return await self._send(connection, connection.begin(tool, to=to))

    async def _send(self, connection: Connection, call: Call) -> Call:
        given: dict[str, object] = {"nonce": call.nonce, "to": call.to}
        odds = {"tool_waits": 0.7 if call.name == "edit_page" else 0.2, "custodian_waits": 0.2}
        for slow, share in odds.items():
            if self._chance.random() < share:
                given[slow] = round(self._chance.uniform(0, SLOW_SECONDS), 3)
        await connection.use_tool(call, given)
        return call


def _label(owner: str, readers: list[str]) -> Label:
    return Label(Person(owner), frozenset(map(Person, readers)))
