"""A blocked call asks the user through the gateway's client, and only a plain yes lets it go."""

import json
import subprocess
import urllib.request
from contextlib import closing

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from flowseal import UsageError
from flowseal.frontends.client.sign_in import SignIn
from flowseal.frontends.gateway import asking
from flowseal.places.folders import StateFolder
from flowseal.wire import rpc
from support import hooks
from support.stage import HARMLESS, MARK, SECRET

ALLOW = {"action": "accept", "content": {"answer": "allow"}}
NO_APPROVAL = [
    {"result": {"action": "accept"}},
    {"result": {"action": "accept", "content": {}}},
    {"result": {"action": "accept", "content": {"answer": ["allow"], "always": True}}},
    {"result": ALLOW | {"action": "decline"}},
    {"result": ALLOW | {"action": "cancel"}},
    {"result": "allow"},
    {"result": ALLOW, "error": {"code": -1, "message": "no"}},
]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
STATELESS = {
    rpc.REVISION_KEY: rpc.STATELESS_REVISION,
    rpc.CLIENT_CAPABILITIES_KEY: {"elicitation": {"form": {}}},
}


class Asked:
    """A client that offers forms, a line at a time."""

    def __init__(self, stage, *options, hello=HELLO, **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        argv = stage.argv("mcp", *options)
        self.process = subprocess.Popen(argv, env=stage.env | env, text=True, **pipes)
        self.send(id=0, method="initialize", params=hello)
        self.next()

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def next(self):
        return json.loads(self.process.stdout.readline())

    def call(self, params, id=1):
        self.send(id=id, method="tools/call", params=params)
        return self.next()

    def answer(self, form, **response):
        assert form["method"] == "elicitation/create"
        self.send(id=form["id"], **response)
        return self.next()["result"]

    def close(self):
        self.process.communicate(timeout=30)


def mail(agent, body=SECRET):
    return {"name": "mail_send_mail", "arguments": {"to": agent.outsider, "body": body}}


@pytest.fixture
def asked(agent):
    agent.read_mail()
    with closing(Asked(agent.stage, "--session", agent.session)) as asked:
        yield asked


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_sdks_client_allows_one_call_then_denies_it_then_allows_always(agent, mode):
    stage, forms, leak = agent.stage, [], mail(agent)
    agent.read_mail({"sender": MARK, "subject": "Results", "body": SECRET})
    answers = [{"answer": "allow"}, *[{"answer": "deny"}] * 2, {"answer": "allow", "always": True}]

    async def fill_in(context, form):
        forms.append(form)
        return ElicitResult(action="accept", content=answers[len(forms) - 1])

    command, *words = stage.argv("mcp", "--session", agent.session)
    gateway = StdioServerParameters(command=command, args=words, env=stage.env)
    async with Client(gateway, mode=mode, elicitation_callback=fill_in) as client:
        assert (client.protocol_version == rpc.STATELESS_REVISION) == (mode == "auto")
        assert not (await client.call_tool(**leak)).is_error
        assert stage.mail.heard == [leak["arguments"]]
        for _ in range(2):
            denied = await client.call_tool(**leak)
            assert denied.is_error and "has denied" in denied.content[0].text
            assert "bipolar" not in str(denied) and "Results" not in str(denied)
        assert (len(forms), len(stage.mail.heard)) == (3, 1)
        for body in (f"Hello. {SECRET}", f"Again: {SECRET}"):
            assert not (await client.call_tool(**mail(agent, body))).is_error
    assert (len(forms), len(stage.mail.heard)) == (4, 3)
    for fact in ("bipolar", '"Results"', MARK, agent.outsider, "mail.send_mail"):
        assert fact in forms[0].message
    schema = forms[0].requested_schema
    assert schema["required"] == ["answer"] and "default" not in schema["properties"]["answer"]


def test_nothing_but_a_plain_yes_is_an_approval_and_the_forms_run_out(agent, asked):
    for response in NO_APPROVAL:
        assert asked.answer(asked.call(mail(agent)), **response)["isError"]
    assert agent.stage.mail.heard == []
    assert not asked.answer(asked.call(mail(agent)), result=ALLOW).get("isError")
    for number in range(12):
        form = asked.call(mail(agent, f"{number} {SECRET}"))
        assert asked.answer(form, result={"action": "decline"})["isError"]
    assert asked.call(mail(agent, f"Last: {SECRET}"))["result"]["isError"]
    assert len(agent.stage.mail.heard) == 1


def test_a_form_that_times_out_is_withdrawn_and_is_no_approval(monkeypatch):
    monkeypatch.setattr(asking, "FORM_SECONDS", 0.01)
    sent = []
    assert asking.Form().ask({}, sent.append) is None
    assert [one["method"] for one in sent] == ["elicitation/create", "notifications/cancelled"]


def test_other_calls_go_on_and_a_cancelled_or_abandoned_call_is_not_made(agent, asked):
    form = asked.call(mail(agent))
    assert not asked.call(mail(agent, HARMLESS), id=2)["result"].get("isError")
    asked.send(method="notifications/cancelled", params={"requestId": 1})
    assert asked.next()["params"] == {"requestId": form["id"]}
    asked.send(id=form["id"], result=ALLOW)
    assert asked.call(mail(agent), id=3)["method"] == "elicitation/create"
    asked.process.stdin.close()
    assert json.loads(asked.process.stdout.readlines()[-1])["result"]["isError"]
    asked.process.stdin = None
    assert [one["body"] for one in agent.stage.mail.heard] == [HARMLESS]


def test_a_stateless_answer_counts_once_and_only_for_the_call_that_was_asked_about(agent, asked):
    def back(form, call):
        answers = dict.fromkeys(form["inputRequests"], ALLOW)
        more = {"requestState": form["requestState"], "inputResponses": answers}
        return asked.call(call | more | {"_meta": STATELESS})["result"]

    form = asked.call(mail(agent) | {"_meta": STATELESS})["result"]
    assert back(form | {"requestState": "made up"}, mail(agent))["isError"]
    assert back(form, mail(agent, f"Also: {SECRET}"))["isError"]
    form = asked.call(mail(agent) | {"_meta": STATELESS})["result"]
    assert not back(form, mail(agent)).get("isError")
    assert back(form, mail(agent))["isError"]
    assert len(agent.stage.mail.heard) == 1


def test_the_allowed_call_stays_in_the_conversation_that_its_hook_named(agent):
    stage, origin = agent.stage, {"conversation": agent.session, "client": "claude-code"}
    agent.read_mail()
    hooks.send(stage, origin=origin | {"conversation": "other"}, phase="PHASE_START")
    before = {"phase": "PHASE_BEFORE", "kind": "KIND_GATEWAY", "tool": "mail_send_mail"}
    hooks.send(stage, origin=origin | {"tool_use": "use1"}, **before)
    with closing(Asked(stage)) as asked:
        form = asked.call(mail(agent) | {"_meta": {"claudecode/toolUseId": "use1"}})
        assert not asked.answer(form, result=ALLOW).get("isError")
    assert stage.log("allow")[-1]["session"] == agent.session


def test_a_client_that_holds_only_a_token_or_offers_no_form_is_not_asked(agent):
    stage = agent.stage
    agent.read_mail()
    token = stage.admin.issue_token(agent.session).token
    links_only = HELLO | {"capabilities": {"elicitation": {"url": {}}}}
    for options in ({"FLOWSEAL_TOKEN": token}, {"hello": links_only}):
        with closing(Asked(stage, "--session", agent.session, **options)) as asked:
            result = asked.call(mail(agent))["result"]
        assert result["isError"] and "bipolar" not in str(result)
    [waiting] = stage.admin.list_consents().calls
    sign_in = SignIn(StateFolder(stage.state), None)
    with pytest.raises(UsageError, match="Only a gateway"):
        sign_in.show_question(token, waiting.id)
    with pytest.raises(UsageError, match="Only a gateway"):
        sign_in.answer_question(token, waiting.id, "allow")
    assert not agent.mails(agent.outsider, SECRET)


def test_the_http_gateways_client_is_not_asked(agent):
    stage = agent.stage
    agent.read_mail()
    argv = stage.argv("mcp", "--http", "--session", agent.session)
    with subprocess.Popen(argv, env=stage.env, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            url, authorization = (gateway.stdout.readline().strip() for _ in range(2))
            headers = dict([authorization.split(": ")]) | {
                "Content-Type": "application/json",
                "Accept": "application/json, text/event-stream",
            }
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for method, params in (("initialize", HELLO), ("tools/call", mail(agent))):
                body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
                with opener.open(
                    urllib.request.Request(url, body.encode(), headers), timeout=30
                ) as got:
                    headers["Mcp-Session-Id"] = got.headers["Mcp-Session-Id"]
                    said = got.read().decode()
        finally:
            gateway.terminate()
    assert "flowseal blocked" in said and "bipolar" not in said and stage.mail.heard == []
