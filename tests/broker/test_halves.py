"""The pipeline's two halves, each used alone, on a database that suspends at every statement."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import pytest

from flowseal.broker.assembly import Variation, open_broker
from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.calls.dispatch import Answer
from flowseal.flow import Host
from flowseal.messages.errors import SessionRevoked
from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
from flowseal.state.tables import State
from support.desk import Matching
from support.suspending import Suspending

SECRET = "Mark Ellison was diagnosed with lymphoma in March and starts chemotherapy on the ninth."
HARMLESS = "how to boil an egg"
SEARCH = Host("search.example", 443)
POLICY = """
version = 1
user = ["me@example.org"]
[servers.private]
command = ["true"]
read = ["{root}/private"]
[servers.notes]
command = ["true"]
write = ["{root}/notes"]
[servers.converter]
command = ["true"]
[servers.web]
command = ["true"]
network = ["search.example:443"]
[servers.wiki]
command = ["true"]
custodians = ["https://wiki.example"]
requests = ["GET /*"]
tools.get = {{ kind = "read" }}
[servers.wiki.tools.tool]
kind = "write"
lookup.page = {{ tool = "get", arguments = "{{id: args.id}}" }}
to = "page.shared_with"
"""


class OwnTools:
    """A client's own tools. The policy describes them, but the broker runs none of them."""

    def __init__(self, broker, servers):
        self.broker, self.state, self._servers = broker, broker.state, servers

    async def call(self, session, server, **arguments):
        session = await self.state.sessions.open(session)
        return Call(session, self._servers[server], Method.CALL_TOOL, "tool", arguments)

    async def got(self, session, server, text, **arguments):
        call = await self.call(session, server, **arguments)
        answer = Answer({"content": [{"type": "text", "text": text}]})
        return await self.broker.pipeline.record(call, answer)

    async def may(self, session, server, text):
        decision = await self.broker.pipeline.decide(await self.call(session, server, text=text))
        return not isinstance(decision, Refusal)


@asynccontextmanager
async def own_tools(root, seed=0):
    for name in ("private", "notes", "state"):
        (root / name).mkdir(exist_ok=True)
    (root / "policy.toml").write_text(POLICY.format(root=root))
    folder = StateFolder(root / "state")
    policy = load_policy(root / "policy.toml", folder)
    async with aclosing(Suspending(folder.database, seed)) as database:
        state = State(database, folder)
        matching = Variation(declassifier=lambda real: Matching(state.records.contents))
        async with open_broker(replace(policy, servers={}), folder, state, matching) as broker:
            yield OwnTools(broker, policy.servers)


async def test_a_result_recorded_alone_is_withheld_by_a_decision_made_alone(tmp_path):
    async with own_tools(tmp_path) as tools:
        assert await tools.may("a", "web", SECRET)
        assert await tools.got("a", "private", SECRET)
    async with own_tools(tmp_path) as tools:
        assert not await tools.may("a", "web", SECRET)
        assert await tools.may("a", "web", HARMLESS)
        events = [logged.entry.event async for logged in tools.state.log.after()]
    assert events == ["allow", "read", "block", "allow"]


@pytest.mark.parametrize(("written", "sent"), [(SECRET, False), (HARMLESS, True)])
async def test_a_write_decided_alone_leaves_its_records_for_the_reader(tmp_path, written, sent):
    async with own_tools(tmp_path) as tools:
        await tools.got("a", "private", SECRET)
        assert await tools.may("a", "notes", written)
        await tools.got("b", "notes", "the same, in some other dress")
        assert await tools.may("b", "web", SECRET) is sent


@pytest.mark.parametrize(("told", "sent"), [(SECRET, False), (HARMLESS, True)])
async def test_a_result_recorded_alone_holds_what_its_arguments_did(tmp_path, told, sent):
    converted = "Bei Herrn E. wurde im Frühjahr Lymphdrüsenkrebs festgestellt, sagt seine Ärztin."
    async with own_tools(tmp_path) as tools:
        await tools.got("a", "private", SECRET)
        await tools.got("a", "converter", converted, original=told)
        assert await tools.may("a", "web", converted) is sent
        await tools.got("a", "notes", "ok", content=told)
        await tools.got("b", "notes", "the same, in some other dress")
        assert await tools.may("b", "web", SECRET) is sent


async def test_alone_a_call_that_needs_a_lookup_is_heard_by_anyone(tmp_path):
    async with own_tools(tmp_path) as tools:
        await tools.got("a", "private", SECRET)
        refusal = await tools.broker.pipeline.decide(await tools.call("a", "wiki", text=SECRET))
        assert refusal.audience == ("anyone",)
        assert await tools.may("a", "wiki", HARMLESS)


@pytest.mark.parametrize("seed", range(3))
async def test_work_that_overlaps_or_is_cancelled_loses_no_taint(tmp_path, seed):
    async with own_tools(tmp_path, seed) as tools:
        reads = [
            asyncio.create_task(tools.got(f"s{n % 3}", "private", f"Fact {n % 20} of the file."))
            for n in range(60)
        ]
        checks = asyncio.gather(*(tools.may(f"s{n % 3}", "web", HARMLESS) for n in range(9)))
        for read in reads[::4]:
            for _ in range(150):
                await asyncio.sleep(0)
            read.cancel()
        given = await asyncio.gather(*reads, return_exceptions=True)
        assert all(await checks)
        believed = [list((await tools.state.sessions.find(f"s{n}")).holds) for n in range(3)]
    assert any(isinstance(one, asyncio.CancelledError) for one in given)
    async with own_tools(tmp_path) as tools:
        stored = [list((await tools.state.sessions.find(f"s{n}")).holds) for n in range(3)]
        assert (await tools.state.log.verify()).fault is None
    assert stored == believed
    for number, records in enumerate(given):
        assert isinstance(records, asyncio.CancelledError) or records[0] in stored[number % 3]


async def test_requests_that_overlap_are_one_and_no_call_is_logged_after_a_revocation(tmp_path):
    async with own_tools(tmp_path) as tools:
        records, consent = await tools.got("a", "private", SECRET), tools.broker.consent
        session = await tools.state.sessions.open("a")
        await asyncio.gather(*(consent.ask(session, records, SEARCH, "") for _ in range(5)))
        [request] = await tools.state.consents.standing()
        await consent.answer(request.id, "approved", "operator")
        assert await tools.may("a", "web", SECRET)
        calls = asyncio.gather(*(tools.may("a", "web", SECRET) for _ in range(4)))
        for _ in range(10):
            await asyncio.sleep(0)
        await consent.answer(request.id, "revoked", "operator")
        assert not all(await calls)
        rules = [logged.entry.rule async for logged in tools.state.log.after()]
    assert "consent" not in rules[rules.index("revoked") :]


async def test_a_result_that_meets_a_reset_is_not_given(tmp_path):
    async with own_tools(tmp_path) as tools:
        session = await tools.state.sessions.open("a")
        call, answer = (
            await tools.call("a", "private"),
            Answer({"structuredContent": {"a": SECRET}}),
        )
        reset = asyncio.create_task(tools.state.sessions.reset(session))
        await asyncio.sleep(0)
        with pytest.raises(SessionRevoked):
            await tools.broker.pipeline.record(call, answer)
        await reset
