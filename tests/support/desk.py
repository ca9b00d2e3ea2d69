"""The broker's release procedure in this process, on real state and the real matching stages."""

import asyncio
from pathlib import Path

from flowseal.broker.calls.release import Gate, Pass
from flowseal.broker.journal import Journal
from flowseal.broker.sessions.labelling import Labelling
from flowseal.declassify.engine import Engine
from flowseal.flow import Content, Host, Label, Person, Reach, Trust
from flowseal.flow.observation import Message, message_of
from flowseal.flow.rules import Invocation, Rule, Service
from flowseal.places.folders import StateFolder
from flowseal.policy import values
from flowseal.policy.limits import Layers
from flowseal.policy.model import DeclassifierSettings, Policy
from flowseal.policy.selectors import Selector
from flowseal.state.sqlite.engine import Sqlite
from flowseal.state.tables import State

ME = Person("me@example.org")
MAIL = Service(name="mail", realm="mail", reach=Reach(custodians={Host("mail.example", 443)}))
SEND = Rule("write", to=Selector("args.to"))
PLACE = "s", "", "test"


class Matching:
    def __init__(self, source):
        self._engine, self._source, self._added = Engine(), source, set()

    async def judge(self, records, observation):
        for record, content in (await self._source(records - self._added)).items():
            self._engine.add(record, content)
            self._added.add(record)
        return self._engine.judge(records, observation)

    clear = judge

    def prepare(self, records):
        pass

    async def start(self):
        pass

    close = start


class Desk:
    """Each way out takes a recipient and a text, and says whether the text was released."""

    def __init__(self, folder, retries=1000, **lists):
        parties = {key: frozenset(map(values.party, listed)) for key, listed in lists.items()}
        self.trust = Trust(frozenset({ME}), **parties)
        policy = Policy(Path(), self.trust, DeclassifierSettings(retries=retries), Layers(), {})
        self._database = Sqlite(Path(folder, "state.db"))
        self.state = state = State(self._database, StateFolder(Path(folder)))
        matching = Matching(state.records.contents)
        labelling = Labelling(policy, state, None, None, matching, None)
        self.gate = Gate(policy, state, matching, labelling, Journal(state.log))
        self._runner = asyncio.Runner()
        self.session = self._runner.run(state.sessions.open("s"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._runner.run(self._database.aclose())
        self._runner.close()

    def read(self, sender, text):
        content = Content(Label(Person(sender), frozenset({ME})), text)
        record = self._runner.run(self.state.records.add(content, "m"))
        self._runner.run(self.state.sessions.add_taint(self.session, [record]))

    def run(self, work):
        return self._runner.run(work)

    def release(self, message):
        return isinstance(self._runner.run(self.gate.release(self.session, PLACE, message)), Pass)

    def call(self, arguments, rule=SEND):
        return self.release(message_of(Invocation(MAIL, rule, arguments), self.trust))

    def mail(self, to, text):
        return self.call({"to": to, "body": text})

    def unruled(self, to, text):
        return self.call({"to": to, "body": text}, rule=None)

    def reply(self, to, text):
        return self.release(Message(frozenset({Person(to)}), text))

    def page(self, to, text):
        return self.release(Message(frozenset({Person(to)}), [text]))

    def draft(self, to, text):
        redacting = self.gate.redact(self.session, PLACE, frozenset({Person(to)}), text)
        return self._runner.run(redacting)[0] == text
