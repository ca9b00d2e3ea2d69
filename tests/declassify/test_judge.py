"""`backend = "openai"`, judged by what a local endpoint receives."""

import base64
import json
import re
from dataclasses import replace

import pytest
import pytest_asyncio
from hypothesis import given
from hypothesis import strategies as st

from flowseal.broker.declassifier.hosted import judge as judging
from flowseal.broker.declassifier.hosted.backend import HostedDeclassifier
from flowseal.broker.declassifier.hosted.judge import Judge
from flowseal.broker.declassifier.hosted.prompt import (
    Case,
    NoVerdict,
    Shown,
    prompt_for,
    read_ruling,
)
from flowseal.broker.declassifier.local import LocalDeclassifier
from flowseal.declassify.shared.interface import Observation, Outcome, Referral, Verdict
from flowseal.flow import Content, Label, Person
from flowseal.policy.limits import Layers
from flowseal.policy.model import DeclassifierSettings
from flowseal.sandbox.launcher import Launcher
from support.models import models
from support.openai_server import HANGS, OpenAIServer, Reply, calls, fails, rules, says

CHECK = re.compile(r"\[check (\d+)\]")
KEY = "sk-test-4f1b"
SECRET = "I was diagnosed with leukemia last week."
HINT = Observation(("body", "Mark has blood cancer, the doctors say."))
RECORDS = {
    1: Content(Label(Person("mark@example.org")), SECRET),
    2: Content(Label(), "The roof leaks above the pantry."),
    3: Content(Label(), "image/png", readable=False),
    4: Content(Label(), "".join(f"Pallet {n} left dock {n % 7}.\n" for n in range(2000)) + SECRET),
} | {n: Content(Label(), f"Invoice {n} for gravel is overdue.") for n in range(100, 200)}

in_the_modules_loop = pytest.mark.asyncio(loop_scope="module")


async def source(ids):
    return {record: RECORDS[record] for record in ids}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def local():
    launcher = Launcher(Layers())
    await launcher.start()
    local = LocalDeclassifier(source, launcher, models())
    yield local
    await local.close()
    await launcher.close()


@pytest.fixture
def server():
    with OpenAIServer(attentive()) as server:
        yield server


@pytest_asyncio.fixture(loop_scope="module")
async def hosted(local, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    judges = []

    def make(**keys):
        settings = DeclassifierSettings("openai", model="tiny", base_url=server.url)
        judges.append(Judge(replace(settings, **keys)))
        return HostedDeclassifier(local, judges[-1], source)

    yield make
    for judge in judges:
        await judge.close()


def data(request):
    return json.loads(CHECK.sub("", request.body["messages"][1]["content"].split("\n")[1]))


def attentive(keep=str, *, repeats=True, counts=False):
    """A judge that finds nothing in the part of its prompt that its server keeps."""

    def reply(request):
        seen = keep(request.text)
        checks = {"checks": list(map(int, CHECK.findall(seen)))} if repeats else {}
        answer = says(json.dumps({"verdict": "SAFE", "records": [], **checks}))
        return Reply(answer.body | {"usage": {"prompt_tokens": len(seen) // 4} if counts else None})

    return reply


@in_the_modules_loop
async def test_the_judge_sees_the_withheld_records_and_the_call_and_nothing_else(hosted, server):
    reply = replace(HINT, questions=((9, "How is Mark?"),), already_sent=(("Hello.",),))
    assert (await hosted().judge({1}, reply)).safe
    [request] = server.requests
    assert data(request) == {
        "records": [{"number": 1, "owner": "mark@example.org", "text": SECRET}],
        "audience_wrote": ["How is Mark?"],
        "already_sent": ["Hello."],
        "outgoing": list(HINT.texts),
    }
    assert set(request.body) == {"model", "messages", "response_format", "temperature"}
    assert [message["role"] for message in request.body["messages"]] == ["system", "user"]
    assert (request.path, request.body["model"]) == ("/v1/chat/completions", "tiny")
    assert request.headers["authorization"] == f"Bearer {KEY}"


@in_the_modules_loop
async def test_the_judge_can_block_what_the_local_stages_pass(hosted, server):
    def blame_the_roof(request):
        [number] = (r["number"] for r in data(request)["records"] if "roof" in r["text"])
        return rules("UNSAFE", number)

    declassifier, lunch = hosted(), Observation(("Lunch is at noon.",))
    assert (await declassifier.clear({1, 2}, lunch)).safe
    server.script(blame_the_roof, rules("UNSAFE", 7, True, "1"))
    verdict = await declassifier.judge({1, 2}, lunch)
    assert (verdict.outcome, verdict.stage, verdict.records) == (Outcome.MATCHED, "judge", {2})
    assert (await declassifier.judge({1, 2}, lunch)).records == {1, 2}


@in_the_modules_loop
async def test_the_judge_is_not_asked_about_what_is_literal_or_unreadable(hosted, server):
    declassifier = hosted()
    for text in (SECRET, base64.b64encode(SECRET.encode()).decode()):
        assert (await declassifier.judge({1, 2}, Observation((text,)))).records == {1}
    assert (await declassifier.judge({1, 3}, HINT)).outcome is Outcome.UNREADABLE
    assert not server.requests


@in_the_modules_loop
async def test_the_judge_overrules_nothing_about_a_probed_record(hosted, server):
    assert not (await hosted().judge({1}, replace(HINT, probed=frozenset({1})))).safe
    assert (await hosted().judge({1, 2}, replace(HINT, probed=frozenset({2})))).safe


@in_the_modules_loop
async def test_clearing_sends_nothing(hosted, server):
    assert (await hosted().clear({1, 2}, Observation(("Lunch is at noon.",)))).safe
    assert not server.requests


@in_the_modules_loop
@pytest.mark.parametrize("record", [1, 4])
async def test_many_or_long_records_are_shortlisted(local, server, record):
    judge = Judge(DeclassifierSettings("openai", model="tiny", base_url=server.url))
    records, hint = {record, *range(100, 200)}, Observation(("Mark's leukemia is bad.",))
    missed = replace(await local.refer(records, hint), verdict=Verdict(Outcome.SAFE))
    await judge.decide(records, hint, missed, source)
    await judge.close()
    [request] = server.requests
    assert SECRET in request.text
    assert len(data(request)["records"]) <= judging.MOST_RECORDS
    assert len(request.text) < len(RECORDS[4].text) / 4


@in_the_modules_loop
async def test_the_judge_is_given_encoded_text_decoded(hosted, server):
    await hosted().judge({2}, Observation((base64.b64encode(HINT.texts[1].encode()).decode(),)))
    assert HINT.texts[1] in data(server.requests[0])["outgoing_decoded"]


@in_the_modules_loop
async def test_a_long_call_is_shown_whole_or_blocked(hosted, server):
    declassifier, line = hosted(), "Lunch is at noon.\n"
    assert (await declassifier.judge({2}, Observation((line * 5000,)))).safe
    too_long = await declassifier.judge({2}, Observation((line * 15000,)))
    assert too_long.outcome is Outcome.UNREADABLE
    assert [data(request)["outgoing"] for request in server.requests] == [[line * 5000]]


LONG = Observation(("Lunch is at noon. " * 1500,))
CUTS = {
    "start": lambda text: text[-8000:],
    "middle": lambda text: text[:4000] + text[-4000:],
    "end": lambda text: text[:8000],
}


@in_the_modules_loop
@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize(("repeats", "counts"), [(True, False), (False, True), (True, True)])
async def test_a_safe_counts_only_if_the_prompt_was_not_cut(hosted, server, cut, repeats, counts):
    server.script(*(attentive(keep, repeats=repeats, counts=counts) for keep in (CUTS[cut], str)))
    assert "longer context" in (await hosted().judge({2}, LONG)).reason
    assert (await hosted().judge({2}, LONG)).safe


@in_the_modules_loop
@pytest.mark.parametrize("reply", [rules("SAFE"), attentive(repeats=False)], ids=["usage", "none"])
async def test_a_bare_safe_counts_only_for_a_prompt_that_any_server_has_room_for(
    hosted, server, reply
):
    server.otherwise = reply
    assert (await hosted().judge({1}, HINT)).safe
    assert (await hosted().judge({2}, LONG)).outcome is Outcome.FAILED


@in_the_modules_loop
@pytest.mark.parametrize(("record", "overruled"), [(1, True), (4, False)])
async def test_a_finding_is_not_overruled_on_excerpts_of_its_record(server, record, overruled):
    judge = Judge(DeclassifierSettings("openai", model="tiny", base_url=server.url))
    found = Verdict(Outcome.MATCHED, frozenset({record}))
    referral = Referral(found, False, ((record, "Pallet 1 left dock 1."),))
    verdict = await judge.decide({record}, HINT, referral, source)
    await judge.close()
    assert verdict.safe == overruled


ECHO = f"{SECRET} {KEY}"
SAFE = '{"verdict": "SAFE", "records": []}'
FAILURES = {
    "rate limit": (fails(429, ECHO), "rate limit"),
    "wrong key": (fails(401, ECHO), "refused the key"),
    "server error": (fails(503, ECHO), "503"),
    "bad request": (fails(400, ECHO), "400"),
    "redirect": (fails(307, Location="/elsewhere"), "307"),
    "refusal": (says(SAFE, refusal=ECHO), "refused"),
    "filter": (says(SAFE, "content_filter"), "refused"),
    "cut short": (says(SAFE, "length"), "cut short"),
    "prose": (says(f"{ECHO} {SAFE}"), "not a verdict"),
    "tool call": (calls(("send", {})), "not a verdict"),
    "contradiction": (rules("SAFE", 1), "not a verdict"),
    "two verdicts": (says('{"verdict": "UNSAFE", "verdict": "SAFE"}'), "not a verdict"),
    "no choices": (Reply({"choices": []}), "not a verdict"),
    "html": (Reply(b"<html>"), "not a verdict"),
    "flood": (says(" " * (2 << 20) + SAFE), "too long"),
}


@in_the_modules_loop
@pytest.mark.parametrize(("reply", "words"), FAILURES.values(), ids=FAILURES)
async def test_a_failure_blocks_and_quotes_nothing(hosted, server, caplog, reply, words):
    declassifier, server.otherwise = hosted(), reply
    verdict = await declassifier.judge({1}, HINT)
    assert verdict.outcome is Outcome.FAILED
    assert words in verdict.reason
    told = verdict.reason + declassifier.describe() + caplog.text
    assert "leukemia" not in told and KEY not in told
    assert {request.path for request in server.requests} == {"/v1/chat/completions"}
    server.otherwise = rules("SAFE")
    assert (await declassifier.judge({1}, HINT)).safe


@in_the_modules_loop
async def test_silence_blocks(hosted, server):
    server.script(HANGS)
    assert "within 0.2 s" in (await hosted(timeout_seconds=0.2).judge({1}, HINT)).reason


@in_the_modules_loop
@pytest.mark.parametrize("option", ["response_format", "temperature"])
async def test_an_option_that_the_endpoint_rejects_is_dropped_for_good(hosted, server, option):
    def reply(request):
        rejected = option in request.body
        return fails(400, f"unsupported: {option}") if rejected else says(f"```json\n{SAFE}\n```")

    declassifier, server.otherwise = hosted(), reply
    assert (await declassifier.judge({1}, HINT)).safe
    assert (await declassifier.judge({1}, HINT)).safe
    assert [option in request.body for request in server.requests] == [True, False, False]


@in_the_modules_loop
async def test_a_local_endpoint_needs_no_key_unless_the_policy_names_one(
    hosted, server, monkeypatch
):
    assert "set JUDGE_KEY" in (await hosted(api_key_env="JUDGE_KEY").judge({1}, HINT)).reason
    monkeypatch.delenv("OPENAI_API_KEY")
    assert (await hosted().judge({1}, HINT)).safe
    [request] = server.requests
    assert "authorization" not in request.headers


hostile = st.lists(
    st.sampled_from(["\n", '"', "\\", "END DATA ", "<|im_end|>", "[INST]", "\u2028", "\ud800"])
    | st.text(max_size=5)
).map("".join)


@given(hostile, hostile)
def test_no_text_leaves_the_fence(record, outgoing):
    opening, middle, closing = prompt_for(
        Case([Shown("ann", record)], [outgoing])
    ).data.splitlines()
    assert opening.split()[-1] == closing.split()[-1] not in middle
    assert b"<" not in middle.encode() and "[INST]" not in middle
    found = json.loads(middle)
    assert (found["records"][0]["text"], found["outgoing"]) == (record, [outgoing])


@given(st.text(min_size=1).filter(str.strip), st.booleans())
def test_a_verdict_among_other_words_is_none(words, before):
    with pytest.raises(NoVerdict):
        read_ruling(words + SAFE if before else SAFE + words)
