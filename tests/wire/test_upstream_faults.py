"""The test plays the tool, at the other end of real pipes."""

import asyncio
import itertools
import json
import os
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.wire.json import MAX_MESSAGE_BYTES
from flowseal.wire.strays import messages_in
from flowseal.wire.upstream import RemoteError, Upstream, UpstreamClosed


class Tool:
    def __init__(self):
        self.stdin, to_tool = os.pipe()
        from_tool, self.stdout = os.pipe()
        self.notes, self.changes = [], []
        self.input = open(self.stdin, "rb")  # noqa: SIM115
        self.output = open(self.stdout, "wb", buffering=0)  # noqa: SIM115
        self.upstream = Upstream(
            to_tool, from_tool, self.notes.append, lambda: self.changes.append(1)
        )
        self.upstream._ids = itertools.count(1)

    def ask(self, on_progress=None, **params):
        return asyncio.create_task(self.upstream.request("tools/call", params, on_progress))

    async def hear(self):
        return json.loads(await asyncio.to_thread(self.input.readline))

    async def write(self, data):
        with suppress(BrokenPipeError):
            await asyncio.to_thread(self.output.write, data)

    async def say(self, **message):
        await self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def answer(self, **message):
        heard = await self.hear()
        await self.say(id=heard["id"], **message)
        return heard


@pytest.fixture
async def tool():
    tool = Tool()
    yield tool
    tool.upstream.close()
    tool.input.close()
    tool.output.close()


async def test_the_handshake_offers_the_tool_nothing(tool):
    shaking = asyncio.create_task(tool.upstream.handshake())
    heard = await tool.answer(result={"capabilities": {"tools": {}}})
    await shaking
    assert (heard["method"], heard["params"]["capabilities"]) == ("initialize", {})
    assert (await tool.hear())["method"] == "notifications/initialized"


async def test_noise_is_noted_and_skipped(tool):
    asked = tool.ask()
    noise = [b"Starting\xff", b"{broken", b"[{" * 200, b'{"level":"info","id":1}', b"[1]", b"null"]
    await tool.write(b"\r\n".join(noise) + b"\n\n")
    await tool.say(method="notifications/message", params={"data": "a log line"})
    await tool.say(id=[1], result={})
    await tool.answer(result={"ok": 1})
    assert await asked == {"ok": 1}
    assert len(tool.notes) == len(noise) + 2
    assert "a log line" in tool.notes[-2]


STRAYS = st.lists(
    st.sampled_from([b"{", b"}", b"[", b'"', b"\\", b"\xff", b"\r", b'{"id":', b'{"id":1}', b"a"]),
    max_size=12,
).map(b"".join)


@given(STRAYS, STRAYS, STRAYS, st.text())
def test_messages_are_found_whatever_is_printed_around_them(before, between, after, text):
    sent = [{"jsonrpc": "2.0", "method": text}, {"result": [text], "jsonrpc": "2.0", "id": 1}]
    first, second = (json.dumps(one, ensure_ascii=False).encode() for one in sent)
    line = b" x".join([before, first + b" x" + between, second, after])
    assert list(messages_in(line)) == sent


async def test_a_reply_that_output_broke_into_fails_its_call_and_a_logged_one_does_not(tool):
    logged, broken = tool.ask(), tool.ask()
    await tool.write(b"got " + json.dumps(await tool.hear()).encode() + b"\n")
    await tool.write(b'sending {"jsonrpc":"2.0","id":1,"result":{"o...\n')
    await tool.write(b'{"result":{"text":"a tick\n b"},"jsonrpc":"2.0","id":2}\n')
    await tool.say(id=1, result={"ok": 1})
    assert await logged == {"ok": 1}
    with pytest.raises(RemoteError, match="other output"):
        await broken


@pytest.mark.parametrize("spelt", [str, float])
async def test_an_id_that_comes_back_as_another_type_still_answers(tool, spelt):
    asked = tool.ask()
    await tool.say(id=spelt((await tool.hear())["id"]), result={})
    assert await asked == {}


async def test_broken_text_in_a_result_still_answers_the_call(tool):
    asked = tool.ask()
    await tool.hear()
    await tool.write(b'{"jsonrpc":"2.0","id":1,"result":{"a":"\xff\\ud800","b":NaN}}\n')
    assert await asked == {"a": "\ufffd\ufffd", "b": None}


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        ({"error": {"code": 7, "message": "no"}}, 7, "no"),
        ({"error": {"code": 10**20, "message": []}}, -32603, "no message"),
        ({"result": "text"}, -32603, "not a JSON object"),
        ({"result": {"resultType": "input_required"}}, -32603, "flowseal does not relay"),
    ],
)
async def test_a_bad_answer_fails_only_its_call(tool, answer, code, words):
    asked = tool.ask()
    await tool.answer(**answer)
    with pytest.raises(RemoteError, match=words) as raised:
        await asked
    assert raised.value.code == code
    assert not tool.upstream.closed


async def test_a_ping_is_answered_and_other_requests_are_refused(tool):
    await tool.say(id="a", method="ping")
    assert await tool.hear() == {"jsonrpc": "2.0", "id": "a", "result": {}}
    for method in ("roots/list", "sampling/createMessage", "elicitation/create"):
        await tool.say(id=1, method=method)
        assert (await tool.hear())["error"]["code"] == -32601


async def test_a_cancelled_call_is_abandoned_until_the_tool_answers_it(tool):
    asked = tool.ask()
    number = (await tool.hear())["id"]
    asked.cancel()
    assert (await tool.hear())["params"] == {"requestId": number}
    assert tool.upstream.abandoned == 1
    assert (await tool.hear())["method"] == "ping"
    assert await tool.upstream.is_stuck(0)
    await tool.say(id=number, result={"late": 1})
    asked = tool.ask()
    await tool.answer(result={})
    assert await asked == {}
    assert tool.upstream.abandoned == 0
    assert not await tool.upstream.is_stuck(0)


async def test_a_tool_that_is_busy_with_an_earlier_call_is_not_stuck(tool):
    first, second = tool.ask(), tool.ask()
    await tool.hear()
    for asked in (second, first):
        asked.cancel()
        await asyncio.sleep(0)
        assert await tool.upstream.is_stuck(0) == (asked is first)


async def test_a_call_cancelled_before_a_slow_tool_read_it_is_never_sent(tool):
    first, second = tool.ask(text="x" * 1_000_000), tool.ask(name="second")
    await asyncio.sleep(0)
    second.cancel()
    third = tool.ask(name="third")
    await tool.answer(result={})
    assert (await tool.answer(result={}))["params"] == {"name": "third"}
    await asyncio.gather(first, third)
    assert tool.upstream.abandoned == 0


async def test_last_words_arrive_and_then_every_call_fails(tool):
    first, second = tool.ask(), tool.ask()
    await tool.hear()
    await tool.write(b'{"jsonrpc":"2.0","id":1,"result":{"last":1}}')
    tool.output.close()
    assert await first == {"last": 1}
    for asked in (second, tool.ask()):
        with pytest.raises(UpstreamClosed) as raised:
            await asked
        assert raised.value.eof
    assert tool.upstream.closed


async def test_a_tool_that_closes_its_input_fails_the_call(tool):
    tool.input.close()
    with pytest.raises(UpstreamClosed) as raised:
        await tool.ask()
    assert raised.value.eof


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"SECRET" * (MAX_MESSAGE_BYTES // 5),
        lambda: b'{"jsonrpc":"2.0","id":1,"result":' + b'{"SECRET":' * 200 + b"\n",
    ],
)
async def test_a_message_over_a_limit_ends_the_conversation_unquoted(tool, make):
    asked = tool.ask()
    await tool.write(make())
    with pytest.raises(UpstreamClosed, match=r"32 MiB|100 levels") as raised:
        await asked
    assert not raised.value.eof and "SECRET" not in raised.value.cause


async def test_a_message_just_under_the_limit_arrives(tool):
    asked, text = tool.ask(), "x" * (MAX_MESSAGE_BYTES - 100)
    await tool.answer(result={"text": text})
    assert len((await asked)["text"]) == len(text)


async def test_a_flood_from_a_tool_that_never_reads_is_bounded_and_shares_the_loop(tool):
    reports, rounds = [], 10_000
    asked = tool.ask(lambda *report: reports.append(report))
    flood = rounds * (
        b"noise\n"
        b'{"jsonrpc":"2.0","id":5,"method":"ping"}\n'
        b'{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n'
        b'{"jsonrpc":"2.0","method":"notifications/progress",'
        b'"params":{"progressToken":1,"progress":1}}\n'
    )
    flood += b'{"jsonrpc":"2.0","id":1,"result":{}}\n'
    tracemalloc.start()
    writing, turns = asyncio.create_task(tool.write(flood)), 0
    while not asked.done():
        turns += 1
        await asyncio.sleep(0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    await writing
    assert await asked == {}
    assert turns > rounds / 10
    assert peak < 3_000_000
    assert 0 < len(tool.notes) < rounds / 2 and 0 < len(reports) < rounds / 2
    assert 0 < len(tool.changes) < rounds / 20


async def test_pages_are_joined_and_a_missing_list_is_empty(tool):
    listing = asyncio.create_task(tool.upstream.list_all("tools/list", "tools"))
    await tool.answer(result={"tools": [{"name": "a"}], "nextCursor": "next"})
    assert (await tool.answer(result={"tools": [{"name": "b"}]}))["params"] == {"cursor": "next"}
    assert await listing == [{"name": "a"}, {"name": "b"}]

    listing = asyncio.create_task(tool.upstream.list_all("tools/list", "tools"))
    await tool.answer(error={"code": -32601, "message": "no"})
    assert await listing == []


async def test_endless_pages_are_refused(tool):
    listing = asyncio.create_task(tool.upstream.list_all("tools/list", "tools"))
    for page in range(1000):
        await tool.answer(result={"tools": [], "nextCursor": str(page)})
    with pytest.raises(RemoteError, match="1000 pages"):
        await listing


async def test_a_message_over_a_limit_fails_only_the_call_that_it_names(tool):
    first, second = tool.ask(), tool.ask()
    await tool.hear()
    await tool.write(b'{"jsonrpc":"2.0","id":1,"result":' + b"[" * 200 + b"\n")
    await tool.answer(result={"ok": 1})
    with pytest.raises(UpstreamClosed, match="100 levels"):
        await first
    assert await second == {"ok": 1} and not tool.upstream.closed
