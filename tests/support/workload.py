"""Seeded operations on every table of a state, and all that can be read back from it."""

import random
import time
from contextlib import aclosing
from dataclasses import astuple

from flowseal.flow import ANYONE, Content, Domain, Host, Label, Person
from flowseal.flow.conversations import NAMELESS, Conversation
from flowseal.flow.stores import FILES
from flowseal.state.log import Entry
from flowseal.state.postgres import joining
from flowseal.state.questions import Progress, Question
from flowseal.state.sent import ALLOWED
from flowseal.state.sqlite.engine import Sqlite

DAY = 24 * 3600
MARK, EMILY, ZOE = map(Person, ("mark@example.org", "Emily@Outside.example", "zoë@example.org"))
HEARERS = [MARK, EMILY, ZOE, Person("u7", "chat"), Host("api.example", 443)]
LABELS = [
    Label(),
    Label(None, frozenset({ANYONE})),
    Label(MARK, frozenset({EMILY})),
    Label(ZOE, frozenset({Domain("example.org")})),
    Label(MARK, frozenset(Person(f"reader{n * 7919 % 9973}@x.example") for n in range(250))),
]
TEXTS = [
    "A private thing.",
    "NUL \0, \1\2 and \1\3, 'quoted' \\x41 ? $1 %_",
    "ÿ Größe 日本語 🙂 mark@example.org",
    "A long thing that repeats itself. " * 40,
    "ÿ" + "\0 long and odd " * 40,
]
STORES = [
    *("mail.example:993", "docs.example:443/6131", "/notes", "file:/notes/a\\b"),
    *("file:/notes/caf\udce9\n", "file:/" + "/".join(str(n**9) for n in range(400))),
]
NAMES = ["default", "work", "Work", "größe", "a'b"]
DELETING = ("do_erase", "do_expire", "do_restart")
CONVERSATIONS = ["c1", "work", "C1\0", NAMELESS + "codex"]


async def open_engine(folder, url=None):
    """Use with `async with`."""
    folder.path.mkdir(exist_ok=True)
    return aclosing(await joining.join(url, folder) if url else Sqlite(folder.database))


class Clock:
    """Stands in for `time.time`, so that two runs store the same moments."""

    def __init__(self, monkeypatch):
        self.now = 1_700_000_000.125
        monkeypatch.setattr(time, "time", lambda: self.now)


class Workload:
    def __init__(self, state, clock, seed):
        self.state, self.clock, self.random = state, clock, random.Random(seed)
        self.tokens, self.records, self.consents, self.peoples = [], [], [], []

    async def run(self, rounds, without=()):
        """Each operation once a round, in a random order. Gives each one's name and answer."""
        names = [name for name in dir(self) if name.startswith("do_") and name not in without]
        answers = []
        for _ in range(rounds):
            for name in self.random.sample(names, len(names)):
                self.clock.now += 7.1
                answers.append((name, await getattr(self, name)()))
        return answers

    async def fill(self):
        """Leaves rows in every table."""
        await self.run(2, DELETING)
        await self.run(1, (*DELETING, "do_join"))

    def _pick(self, among):
        return self.random.choice(among)

    def _some(self, among, most=3):
        return self.random.sample(list(among), min(len(among), self.random.randint(1, most)))

    async def _session(self):
        return await self.state.sessions.open(self._pick(NAMES))

    async def _record(self, content=None):
        content = content or Content(
            self._pick(LABELS), self._pick(TEXTS), writers=self._pick([None, frozenset({EMILY})])
        )
        echoes = self._pick([b"", b"\0" * 8, b"\0" * 8 + b"\xff" * 8])
        record = await self.state.records.add(content, "mail.read", self._pick(TEXTS[:3]), echoes)
        self.records.append(record)
        assert await self.state.records.find([content]) == {record}
        return record

    async def _records(self):
        return sorted({await self._record() for _ in range(3)})

    async def do_read(self):
        return await self.state.sessions.add_taint(await self._session(), await self._records())

    async def do_picture(self):
        text = f"sha256:{self.random.randrange(4)}"
        record = await self._record(Content(self._pick(LABELS), f"picture {text}", readable=False))
        await self.state.sessions.add_taint(await self._session(), [record])
        before = await self.state.pictures.among([record])
        return before, await self.state.pictures.clear(self._pick([record, await self._record()]))

    async def do_join(self):
        sessions = self.state.sessions
        joint = await sessions.joint([await sessions.open(n) for n in self.random.sample(NAMES, 2)])
        await self.state.words.add(joint, self._pick(TEXTS))
        await sessions.mention(joint, await self._records(), await self._records())
        answer = joint.name, dict(joint.holds), len(await sessions.logged_as(joint.name))
        await sessions.reset(self._pick(joint.members))
        return answer

    async def do_inherit(self):
        await self.state.sessions.inherit(self._pick(NAMES), set(self._some(NAMES)))

    async def do_mention(self):
        session, records = await self._session(), await self._records()
        await self.state.sessions.mention(session, records, await self._records())
        return await self.state.sessions.knows_of(session, records[0])

    async def do_use(self):
        await self.state.sessions.use(await self._session())
        await self.state.sessions.wake_latest(self.clock.now - 1, 1)

    async def do_token(self):
        tokens, (roams, speaks) = self.state.tokens, self.random.choices([False, True], k=2)
        for lease in (0, 0, 1 << 40):  # Nobody holds that lease.
            name = self._pick(NAMES)
            self.tokens.append(await tokens.issue(name, lease, roams=roams, speaks=speaks))
        revoked = await tokens.revoke(self._pick(self.tokens))
        await tokens.delete_lapsed()
        return revoked and revoked.name, await tokens.sessions_besides("work")

    async def do_persons_token(self):
        people = self.state.people
        for person, seconds in ((MARK, None), (MARK, 60), (ZOE, None)):
            token = await people.issue(str(person), approves=True, speaks=False, seconds=seconds)
            self.peoples.append(token)
        return await people.revoke(self._pick(self.peoples)), await people.revoke_all(str(ZOE))

    async def do_words(self):
        words, is_so = self.state.words, self._pick([False, True])
        await words.add(await self._session(), self._pick(TEXTS), is_typed=is_so)
        await words.note_model_lines(self._some("abcde"), is_swayed=is_so)

    async def do_converse(self):
        conversations, folder = self.state.conversations, self._pick(["", "/a", "/é"])
        name, session = self._pick(CONVERSATIONS), self._pick(NAMES)
        await conversations.save(
            Conversation(name, session, "codex", folder, "", "a\nb", bool(folder), self.clock.now)
        )
        async with self.state.transaction():
            await conversations.move(self._pick(NAMES), self._pick(NAMES))

    async def do_hold(self):
        stores, session = self.state.stores, await self._session()
        records = await self._records()
        async with self.state.transaction():
            await stores.hold((store, one) for store in self._some(STORES) for one in records)
            await stores.drop(self._some(STORES[3:], 1))
            upto = dict.fromkeys([FILES, *self._some(STORES)], len(session.holds))
            await stores.pledge(session, self._pick(["mail", "files"]), upto)
            await stores.note_watched(["/notes", "/caf\udce9"], 1 << 61, False)
            assert not await stores.pledged_elsewhere()
            await stores.note_told(session, "mail", [*await stores.told(session, "mail"), ("a\0",)])
            return await stores.held(anew=False)

    async def do_restart(self):
        stores = self.state.stores
        async with self.state.transaction():
            if self.random.random() < 0.2:
                await stores.forget()
            return await stores.load(), await stores.take_deposits()

    async def do_note_folder(self):
        async with self.state.transaction():
            return await self.state.stores.note_folder(self._pick(STORES[2:]), "1 2")

    async def do_block(self):
        state, session, records = self.state, await self._session(), await self._records()
        await state.retries.count(session, {*self._some(HEARERS), "web"}, set(records))
        self.clock.now += 1
        at = await state.retries.count(session, {"web"}, set(records))
        entry = Entry("block", session.name, "mail", self._pick(TEXTS), note=self._pick(TEXTS))
        async with state.transaction():
            decision = await state.log.add(entry)
            await state.matches.add(decision, [(r, 2, 9, r % 2 == 0) for r in records] * 2)
            if self.random.random() < 0.3:
                await state.retries.refund([at])
        return decision, await state.matches.latest(session.name, records[0])

    async def do_question(self):
        questions, session = self.state.questions, await self._session()
        records, hearers = frozenset(await self._records()), frozenset(self._some(HEARERS))
        call = {"key": self._pick("ab"), "place": ("mail", "", "send"), "text": self._pick(TEXTS)}
        call |= {"hearers": hearers, "looked_up": "", "to_hosts": False, "matched": records}
        call |= {"decision": 1, "sessions": (session.id,), "members": (session.name,)}
        kept, answered, stale = (Question(policy=one, **call) for one in ("new", "new", "old"))
        await questions.drop_expired()
        async with self.state.transaction():
            for question in (kept, answered, stale):
                await questions.add(question, records)
            await questions.advance(kept, Progress((self.clock.now,), "approved"))
            await questions.refund_forms(kept)
            await questions.count_form(kept)
            await questions.single_out(kept, hearers)
            await questions.drop_unless_under("new")
            removed = await questions.remove(answered), await questions.remove(stale)
        return kept.id, removed, await questions.forms(kept), await questions.is_outdated(kept)

    async def do_deny(self):
        rule = self._pick(["egress", "routine"])
        return await self.state.log.add(Entry("denial", "", "web", self._pick("ab"), rule))

    async def do_send(self):
        traces = [(record, f"span:{self.random.randrange(3)}") for record in await self._records()]
        manners = self._some([ALLOWED, 7, (1 << 63) - 1])
        texts = self._some([*TEXTS, "Hello"])
        await self.state.sent.add(frozenset(self._some(HEARERS)), texts, traces, manners)

    async def do_pin(self):
        definitions, server = self.state.definitions, self._pick(["mail", "wéb"])
        keys = [("tools", name) for name in self._some(TEXTS)]
        await definitions.pin(server, {key: {"n": self.random.random()} for key in keys})
        await definitions.claim(dict.fromkeys(keys, server))
        await definitions.note_listing(server, "digest", {"tools": self._some(TEXTS)})

    async def do_consent(self):
        consents, owner = self.state.consents, self._pick([None, MARK])
        asked = self._pick(NAMES), owner, self._pick(HEARERS), await self._records()
        self.consents.append(number := await consents.ask(*asked, self._pick(TEXTS), 9 * DAY))
        await consents.spend_links()
        await consents.show_owner(number, frozenset({"request", "purpose"}))
        status = self._pick(["approved", "approved", "denied", "revoked"])
        await consents.answer(self._pick(self.consents), status, "operator", 9 * DAY)
        assert await consents.signing_key() == await consents.signing_key()
        return await consents.renew_link(number), await consents.page_port(8000 + number)

    async def do_pack(self):
        packed = await self.state.packing.pack_some(self.clock.now - 20)
        await self.state.packing.shrink()
        return packed

    async def do_erase(self):
        # A shared database spares what was read within a day, which a call elsewhere may hold.
        self.clock.now += 2 * DAY
        owner = self._pick([MARK, ZOE])
        count = await self.state.retention.erase(owner, is_user=owner == ZOE)
        self.state.records.forget_labels()
        return count

    async def do_expire(self):
        state, moment = self.state, self.clock.now - self._pick([60, DAY, 3 * DAY])
        await state.log.drop_before(moment - DAY)
        await state.retention.drop_history_before(moment - DAY)
        await state.sessions.delete_ended()
        await state.sessions.delete_unused(moment)
        await state.sessions.remove_stale_homes()
        return await state.retention.erase_before(moment), await state.retention.tidy()

    async def observe(self, state=None):
        """What the state answers, from the database and not from memory. It changes nothing."""
        state, everybody = state or self.state, frozenset(HEARERS)
        state.forget()
        known = [r for r in sorted(set(self.records)) if await state.matches.at(r, ())]
        calls = await state.sent.to_anybody([7, ALLOWED])
        entries = [one async for one in state.log.after()]
        bearers = [await state.tokens.bearer(token) for token in self.tokens]
        conversations = state.conversations
        await state.questions.load()
        return {
            "sessions": [await self._described(state, name) for name in NAMES],
            "contents": await state.records.contents(known),
            "labels": (await state.records.labels(known), await state.records.writers(known)),
            "echoes": [(await state.records.traceable(one)).echoes for one in known],
            "origins": [await state.records.origin(one) for one in known],
            "erased": [await state.records.is_erased(one) for one in known],
            "packed": await state.records.check_packed(),
            "pictures": await state.pictures.among(known),
            "tokens": [b and (b.session.name, b.roams, b.is_named, b.speaks) for b in bearers],
            "people": [await state.people.holder(token) for token in self.peoples],
            "overview": (await state.overview.latest(0), await state.overview.latest(2)),
            "wordless": sorted((await state.overview.without_words(9))[0]),
            "questions": [vars(one) for one in state.questions.open_under("new")],
            "is erased anew": await state.retention.is_new_here("erased"),
            "model lines": await state.words.model_lines("abcdef"),
            "conversations": [await conversations.find(one) for one in CONVERSATIONS],
            "seen": await conversations.seen_since(0),
            "near": [set(await conversations.maybe_in(folder)) for folder in ("", "/é")],
            "nameless": await conversations.nameless(),
            "held": await state.stores.held(anew=True),
            "watched": await state.stores.watched(),
            "traces": {r: set(found.split()) for r, found in (await state.sent.traces()).items()},
            "calls": (calls, await state.sent.last(), await state.sent.latest(everybody)),
            "texts": await state.sent.texts(list(calls)),
            "allowed": sorted(await state.sent.allowed(calls)),
            "pins": [*(await state.definitions.pinned("mail") or {}).items()],
            "claims": await state.definitions.claims(),
            "listing": await state.definitions.listing("wéb", "digest"),
            "consents": [await state.consents.find(one) for one in self.consents],
            "standing": (await state.consents.standing(), await state.consents.standing(EMILY)),
            "latest consents": (await state.consents.latest(2), await state.consents.page_port()),
            "grants": (await state.consents.grants(everybody), await state.consents.ever_granted()),
            "log": (entries, await state.log.verify(), await state.log.latest(5)),
            "denials": await state.log.denials("web", 3),
            "matches": [await state.matches.of(one.number, known[:1]) for one in entries],
        }

    async def _described(self, state, name):
        if (session := await state.sessions.find(name)) is None:
            return None
        typed, allowed = await state.words.of(session)
        return (
            *(session.id, session.holds, set(typed or ()), set(allowed)),
            set(await state.questions.singled_out([session.id])),
            set(await state.sessions.riders(session)),
            set(map(astuple, await state.retries.recent(session))),
        )
