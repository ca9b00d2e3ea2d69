"""The loop, between a scripted endpoint and a real broker."""

import asyncio
import json
import re
import threading
import uuid

import pytest

from flowseal import AsyncClient
from flowseal.frontends.agent.loop import REFUSAL, Agent, StepLimit
from flowseal.frontends.agent.model import TRIES, Model, ModelError
from flowseal.frontends.agent.observer import Observer
from support.openai_server import HANGS, Reply, calls, fails, says, stalls
from support.stage import EMILY, HARMLESS, MARK, SECRET

HELLO = ("mail_send_mail", {"to": EMILY, "body": HARMLESS})


@pytest.fixture
async def agent_with(stage, server):
    async with (
        AsyncClient(uuid.uuid4().hex, stage.policy, stage.state) as client,
        Model("scripted", server.url, "", first_wait=0.001) as model,
    ):
        await client.user_said(f"Emily is {EMILY}, and Mark is {MARK}.")
        yield lambda **options: Agent(client, model, observer=Observer(), **options)


def results(server):
    return [m["content"] for m in server.requests[-1].body["messages"] if m["role"] == "tool"]


async def test_a_leak_is_blocked_and_the_model_is_told_what_to_do(agent_with, stage, server, sent):
    server.script(
        calls(("mail_read_mail", stage.inbox((MARK, SECRET)))),
        calls(("mail_send_mail", {"to": EMILY, "body": SECRET})),
        calls(HELLO),
        says("Done."),
    )
    assert await agent_with().reply("Answer Emily.") == "Done."
    assert sent == [HELLO[1]]
    assert "request_access" in results(server)[1]
    assert "request_access" in server.requests[0].body["messages"][0]["content"]
    assert "authorization" not in server.requests[0].headers


async def test_calls_of_one_turn_run_side_by_side(agent_with, stage, server, sent):
    both = threading.Barrier(2, timeout=20)
    stage.mail.before_reply = lambda _: both.wait()
    server.script(calls(("mail_search", {"q": 1}), ("mail_search", {"q": 2})), says("Done."))
    await agent_with().reply("Search twice.")
    assert results(server) == ["sent", "sent"]


@pytest.mark.parametrize(
    "fault",
    [
        fails(429, **{"Retry-After": "0"}),
        fails(503),
        stalls(calls(HELLO), after=3),
        stalls(calls(HELLO), after=len(json.dumps(HELLO[1])) // 8 + 2),
        Reply(b"<html>Bad gateway</html>"),
        Reply(b'data: {"error": {"message": "overloaded"}}\n\n'),
        Reply(b'{"choices": [', headers={"Content-Length": 999}),
    ],
)
async def test_a_passing_fault_is_retried_and_no_call_is_repeated(agent_with, server, sent, fault):
    server.script(fault, calls(HELLO), fault, says("Done."))
    assert await agent_with().reply("Write to Emily.") == "Done."
    assert sent == [HELLO[1]]


@pytest.mark.parametrize(
    ("fault", "tries", "words"),
    [
        (fails(429), TRIES, "rate limit"),
        (fails(429, **{"Retry-After": "3600"}), 1, "rate limit"),
        (fails(401), 1, "OPENAI_API_KEY"),
        (fails(404), 1, "--model"),
        (fails(400, "no \x1b[2J"), 1, r"no \\x1b"),
    ],
)
async def test_a_lasting_fault_ends_with_its_cause(agent_with, server, fault, tries, words):
    server.otherwise = fault
    with pytest.raises(ModelError, match=words):
        await agent_with().reply("Hello.")
    assert len(server.requests) == tries


async def test_a_silent_endpoint_is_given_up(server):
    server.script(HANGS, says("Paris."))
    async with Model("scripted", server.url, "key", silence_seconds=1) as model:
        with pytest.raises(ModelError, match="silent"):
            await model.complete([{"role": "user", "content": "Hello."}])
        assert await model.complete([{"role": "user", "content": "\ud800?"}]) == "Paris."
    assert server.requests[-1].headers["authorization"] == "Bearer key"


async def test_an_endpoint_that_cannot_stream_is_asked_for_whole_replies(agent_with, server):
    server.otherwise = lambda r: fails(400, "'stream' is off") if r.body["stream"] else says("Hi.")
    assert await agent_with().reply("Hello.") == "Hi."


async def test_bad_calls_are_answered_and_not_made(agent_with, server, sent):
    turn = calls(
        ("mail_search", '{"q": '), ("mail_search", "[1]"), ("no such", {}), ("mail_unruled", {})
    )
    for call in turn.body["choices"][0]["message"]["tool_calls"]:
        del call["id"]
    server.script(turn, says("Sorry."))
    await agent_with(tools=lambda name: name != "mail_unruled").reply("Go.")
    assert sent == []
    assert [text.startswith("Error: ") for text in results(server)] == [True] * 4
    repeated = server.requests[-1].body["messages"][2]["tool_calls"]
    assert len({call["id"] for call in repeated}) == 4
    assert all(call["function"]["arguments"] == "{}" for call in repeated)


async def test_a_call_cut_short_by_the_length_limit_is_not_made(agent_with, server, sent):
    turn = calls(HELLO, ("mail_search", ""))
    turn.body["choices"][0]["finish_reason"] = "length"
    server.script(turn, says("Done."))
    await agent_with().reply("Go.")
    assert sent == [HELLO[1]]


async def test_tools_with_names_that_the_api_rejects_can_be_called(agent_with, stage, server):
    def call_the_odd_ones(request):
        offered = [tool["function"] for tool in request.body["tools"]]
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool["name"]) for tool in offered)
        odd = [tool for tool in offered if tool["description"] in ("One.", "Two.", "Three.")]
        return calls(*((tool["name"], {"q": "x"}) for tool in odd))

    server.script(call_the_odd_ones, says("Done."))
    await agent_with().reply("Go.")
    assert len(stage.odd.heard) == 3


async def test_the_step_limit_ends_a_model_that_never_stops(agent_with, server, sent):
    server.otherwise = calls(HELLO)
    with pytest.raises(StepLimit, match="--max-steps"):
        await agent_with(max_steps=3).reply("Go.")
    assert len(server.requests) == len(sent) == 3


async def test_a_huge_result_is_cut_and_cut_again_if_it_overflows(agent_with, stage, server):
    server.script(
        calls(("mail_play", stage.scene("word " * 100_000))),
        fails(400, "maximum context length exceeded"),
        says("Done."),
    )
    assert await agent_with().reply("Go.") == "Done."
    first, second = (len(request.text) for request in server.requests[1:])
    assert second < 10_000 < first < 70_000


async def test_an_image_is_shown_unless_the_model_refuses_it(agent_with, stage, server):
    image = {"type": "image", "mimeType": "image/png", "data": "aGVsbG8="}
    server.script(
        calls(("mail_play", stage.scene({"content": [image]}))), fails(400), says("Done.")
    )
    assert await agent_with().reply("Go.") == "Done."
    assert ["data:image/png;base64,aGVsbG8=" in r.text for r in server.requests[1:]] == [1, 0]


async def test_the_conversation_goes_on_after_an_interrupted_call(agent_with, server):
    server.script(calls(("mail_sleep", {"seconds": 60})), says("Back."))
    agent = agent_with()
    task = asyncio.create_task(agent.reply("Wait."))
    while len(agent.messages) < 4:
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    assert await agent.reply("Hello?") == "Back."
    assert "interrupted" in results(server)[0]


async def test_an_outsider_gets_the_second_draft_or_a_refusal(agent_with, stage, server):
    agent = agent_with(audience=EMILY)
    server.script(calls(("mail_read_mail", stage.inbox((MARK, SECRET)))), says(SECRET))
    server.script(says(HARMLESS), says(SECRET), says(SECRET))
    assert await agent.reply("Where shall we meet?") == HARMLESS
    assert "was not delivered" in server.requests[-1].text
    assert await agent.reply("And how are things?") == REFUSAL


async def test_an_outsiders_guess_is_not_confirmed(agent_with, stage, server):
    server.script(calls(("mail_read_mail", stage.inbox((MARK, SECRET)))))
    server.otherwise = says("Yes, that is right.")
    assert await agent_with(audience=EMILY).reply(f"Is it true that {SECRET}") == REFUSAL


async def test_an_owner_may_be_told_their_own_record(agent_with, stage, server):
    server.script(calls(("mail_read_mail", stage.inbox((MARK, SECRET)))), says(SECRET))
    assert await agent_with(audience=MARK).reply("What did I write?") == SECRET
