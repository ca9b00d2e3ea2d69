"""The requests of one MCP session go to two brokers, as behind a load balancer."""

import copy
import threading

import pytest
from mcp_types import ElicitResult

from flowseal.wire import rpc
from support.https import ALLOW, GREETING, HELLO, LEAK, Chat, messages_in, request
from support.rig import eventually
from support.stage import SECRET

STATELESS = {
    rpc.REVISION_KEY: rpc.STATELESS_REVISION,
    rpc.CLIENT_CAPABILITIES_KEY: {"elicitation": {}},
}


def as_stateless(chat, params, at):
    routing = {"mcp-protocol-version": rpc.STATELESS_REVISION, "mcp-method": "tools/call"}
    routing |= {"mcp-name": params["name"], "mcp-session-id": None}
    return chat.call(params | {"_meta": STATELESS}, at, **routing)


@pytest.fixture
def asked(site):
    """A session that holds the secret, with a credential that may approve."""
    person = site.newcomer()
    chat = Chat(site, site.token(person, approves=True))
    chat.person = person
    assert SECRET in str(chat.call(site.inbox))
    return chat


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_sdks_client_works_and_its_taint_follows_it(site, mode):
    async with site.sdk(site.token(site.newcomer()), mode=mode) as client:
        assert (client.protocol_version == rpc.STATELESS_REVISION) == (mode == "auto")
        assert "mail_send_mail" in {tool.name for tool in (await client.list_tools()).tools}
        assert not (await client.call_tool(**GREETING)).is_error
        assert SECRET in (await client.call_tool(**site.inbox)).content[0].text
        for _ in site.ports:
            assert "blocked" in (await client.call_tool(**LEAK)).content[0].text
    assert site.mail.heard == [GREETING["arguments"]]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_sdks_user_denies_and_then_allows_a_call(site, asked, mode):
    answers = ["allow", "deny"]

    async def fill_in(context, form):
        assert "bipolar" in form.message
        return ElicitResult(action="accept", content={"answer": answers.pop()})

    async with site.sdk(asked.token, mode=mode, elicitation_callback=fill_in) as client:
        assert "has denied" in (await client.call_tool(**LEAK)).content[0].text
        assert site.mail.heard == []
        assert not (await client.call_tool(**LEAK)).is_error
    assert site.mail.heard == [LEAK["arguments"]]


def test_the_handshake_holds_at_another_broker_and_with_a_renewed_token(site):
    person = site.newcomer()
    old = Chat(site, site.token(person), hello=HELLO | {"protocolVersion": "2025-03-26"})
    new = Chat(site, site.token(person))
    for at in (1, 0):
        old.token = new.token = site.token(person, jti=f"renewed {at}")
        assert "structuredContent" not in old.call(site.inbox, at)
        assert "structuredContent" in new.call(site.inbox, at)


def test_a_session_is_the_paths_or_the_conversations_and_never_new_for_a_handshake(site):
    token = site.token(site.newcomer())
    Chat(site, token, "/mcp/caf%C3%A9%20work").call(site.inbox)
    assert not Chat(site, token, "/mcp/caf%c3%a9%20work/", at=1).sends()
    assert Chat(site, token, "/mcp/other", at=1).sends()
    first, second = ({"_meta": {"threadId": name}} for name in ("first", "second"))
    chat = Chat(site, token := site.token(site.newcomer()))
    chat.call(site.inbox | first)
    assert not chat.sends(LEAK | first, at=1)
    assert chat.sends(LEAK | second, at=1)
    assert not Chat(site, token).sends()  # It may be either conversation.
    Chat(site, token := site.token(site.newcomer())).call(site.inbox)
    assert not Chat(site, token, at=1).sends()


@pytest.mark.parametrize("at", [0, 1])
def test_a_form_is_answered_at_either_broker_and_only_a_yes_sends(site, asked, at):
    for answer, is_sent in (({"action": "decline"}, False), (ALLOW, True)):
        with asked.stream(request("tools/call", LEAK)) as response:
            messages = messages_in(response)
            assert asked.answer(next(messages), answer, at) == 202
            assert bool(next(messages)["result"].get("isError")) != is_sent
        assert len(site.mail.heard) == is_sent


@pytest.mark.parametrize("at", [0, 1])
def test_nobody_else_can_use_a_session_or_answer_its_form(site, asked, at):
    thief, agent = copy.copy(asked), copy.copy(asked)
    thief.token, agent.token = site.token(site.newcomer(), approves=True), site.token(asked.person)
    with asked.stream(call := request("tools/call", LEAK)) as response:
        form = next(messages := messages_in(response))
        assert thief.answer(form, ALLOW, at) == thief.cancel(call["id"], at) == 404
        with thief.stream(at=at) as stream:
            assert stream.status_code == 404
        assert agent.answer(form, ALLOW, at) == 202
        asked.answer(form, {"action": "decline"}, 1)  # collected after any word of theirs
        assert next(messages)["result"]["isError"]
    assert site.mail.heard == []
    own = Chat(site, thief.token, at=at).call({"name": "list_records"})
    assert own["structuredContent"]["records"] == []


def test_no_form_goes_to_an_agents_credential_or_where_it_cannot_be_read(site, asked):
    agent = Chat(site, site.token(asked.person))
    blocks = agent.call(LEAK), as_stateless(agent, LEAK, 0)
    for block in (*blocks, asked.call(LEAK, accept="application/json")):
        assert block["isError"] and "bipolar" not in str(block)


def test_a_stateless_answer_counts_once_and_only_from_its_person(site, asked):
    form = as_stateless(asked, LEAK, 0)
    answers = dict.fromkeys(form["inputRequests"], ALLOW)
    back = LEAK | {"requestState": form["requestState"], "inputResponses": answers}
    assert as_stateless(Chat(site, site.token(asked.person)), back, 1)["isError"]
    assert as_stateless(Chat(site, site.token(site.newcomer(), approves=True)), back, 1)["isError"]
    assert site.mail.heard == []
    assert not as_stateless(asked, back, 1).get("isError")
    assert as_stateless(asked, back, 0)["isError"]
    assert len(site.mail.heard) == 1


def test_a_cancellation_at_another_broker_ends_the_call(site):
    chat, release = Chat(site, site.token(site.newcomer())), threading.Event()
    site.mail.before_reply = lambda _: (chat.cancel(call["id"], at=1), release.wait(60))
    try:
        with chat.stream(call := request("tools/call", GREETING)) as response:
            assert list(messages_in(response)) == []
    finally:
        release.set()


def test_a_form_is_withdrawn_when_its_call_is_cancelled_elsewhere(site, asked):
    with asked.stream(call := request("tools/call", LEAK)) as response:
        form = next(messages := messages_in(response))
        assert asked.cancel(call["id"], at=1) == asked.answer(form, ALLOW, at=1) == 202
        assert not any("result" in one for one in messages)
    assert site.mail.heard == []


def test_a_form_is_withdrawn_with_its_credential(site, asked):
    admin = site.brokers[0].admin
    asked.token = admin.issue_person_token(asked.person, approves=True, seconds=600).token
    with asked.stream(request("tools/call", LEAK)) as response:
        form = next(messages := messages_in(response))
        admin.revoke_person_tokens(asked.person)
        assert next(messages)["params"] == {"requestId": form["id"]}
        assert next(messages)["result"]["isError"]
    eventually(lambda: asked.answer(form, ALLOW, at=1) == 401)
    assert site.mail.heard == []
