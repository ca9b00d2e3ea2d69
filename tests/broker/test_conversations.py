"""A conversation is a session, shared by its hooks and its calls through the gateway."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support import hooks
from support.stage import EMILY, HARMLESS, MARK, SECRET, header

CURSOR = {"io.modelcontextprotocol/clientInfo": {"name": "cursor-vscode"}}
DESKTOP = {"io.modelcontextprotocol/clientInfo": {"name": "claude-ai"}}


class Talks:
    """A client's moves. `origin` is as a hook gives it, and `meta` as the gateway is given it."""

    def __init__(self, stage, gateway):
        self.stage, self.gateway = stage, gateway

    def begin(self, client="claude-code", start="START_FRESH", **more):
        origin = {"conversation": new_id(), "client": client, "folder": "/project"}
        hooks.send(self.stage, phase="PHASE_START", origin=origin | {"start": start} | more)
        return origin

    def read_file(self, origin, **more):
        read = {"kind": "KIND_READ", "tool": "Read", "paths": [str(self.stage.folder / "diary")]}
        read["output_json"] = json.dumps([{"type": "text", "text": SECRET}])
        hooks.send(self.stage, phase="PHASE_AFTER", origin=origin, **read, **more)

    def may_search(self, origin, **more):
        search = {"phase": "PHASE_BEFORE", "kind": "KIND_SEARCH", "tool": "WebSearch"}
        search["arguments_json"] = json.dumps({"query": SECRET})
        answer = hooks.send(self.stage, origin=origin, **search, **more)
        assert answer.get("decision") or "blocked" in answer["reason"]
        return answer.get("decision") == "DECISION_ALLOW"

    def announce(self, origin, tool="web_search", arguments=None):
        """Gives the `_meta` with which Claude Code would then make the call."""
        origin = origin | {"tool_use": new_id()}
        event = {"phase": "PHASE_BEFORE", "kind": "KIND_GATEWAY", "tool": f"mcp__flowseal__{tool}"}
        event["arguments_json"] = json.dumps(arguments or {"query": SECRET})
        hooks.send(self.stage, origin=origin, **event)
        return {"claudecode/toolUseId": origin["tool_use"]}

    def read_mail(self, meta=None):
        result = self.gateway.call("inbox_read_mail", self.stage.inbox((MARK, SECRET)), meta)
        assert not result.get("isError"), result

    def searches(self, meta=None, query=SECRET):
        before = len(self.stage.web.heard)
        result = self.gateway.call("web_search", {"query": query}, meta)
        arrived = len(self.stage.web.heard) > before
        assert arrived or "blocked" in result["content"][0]["text"]
        return arrived


def new_id():
    return str(uuid.uuid4())


def thread(**turn):
    return {"threadId": new_id(), "x-codex-turn-metadata": turn}


@pytest.fixture(scope="module")
def _gateway(_running):
    with closing(hooks.Gateway(_running)) as gateway:
        yield gateway


@pytest.fixture
def talks(shared_stage, _gateway):
    yield Talks(shared_stage, _gateway)
    shared_stage.sql("DELETE FROM conversations")


def test_threads_on_one_gateway_are_sessions_of_their_own(talks):
    one = thread()
    talks.read_mail(one)
    assert not talks.searches(one) and talks.searches(one, HARMLESS)
    assert talks.searches(thread())
    talks.stage.admin.reset_session(one["threadId"])
    assert talks.searches(one)


def test_a_call_that_a_hook_announced_is_judged_against_its_conversation(talks):
    reader, other = talks.begin(), talks.begin()
    talks.read_file(reader)
    assert not talks.searches(talks.announce(reader))
    assert talks.searches(talks.announce(other))


def test_a_client_that_gives_no_id_is_tied_by_what_its_hook_announced(talks):
    reader, other = talks.begin("cursor"), talks.begin("cursor")
    talks.read_file(reader)
    for origins, arrives in (([reader], False), ([other], True), ([other, reader], False)):
        for origin in origins:
            talks.announce(origin, arguments={"query": f"{SECRET} {len(origins)}"})
        assert talks.searches(CURSOR, f"{SECRET} {len(origins)}") == arrives


@pytest.mark.parametrize("meta", [{}, {"claudecode/toolUseId": "lost"}, {"threadId": 7}])
def test_an_untied_call_is_judged_against_every_live_conversation(talks, meta):
    talks.read_file(talks.begin())
    assert not talks.searches(meta) and talks.searches(meta, HARMLESS)


def test_what_an_untied_call_reads_taints_all_that_may_have_made_it(talks):
    live = talks.begin()
    talks.read_mail()
    assert not talks.may_search(live)
    assert not talks.may_search({"conversation": "whose start was missed", "client": "gemini"})
    assert talks.may_search(talks.begin()) and talks.searches(thread())


def test_a_known_other_client_is_kept_apart(talks):
    talks.read_file(talks.begin())
    assert talks.searches(DESKTOP) and talks.searches(CURSOR)
    talks.stage.admin.reset_session("default")
    live = talks.begin()
    talks.read_mail(DESKTOP)
    assert not talks.searches(DESKTOP)
    assert talks.may_search(live)
    assert talks.may_search({"conversation": new_id(), "client": "claude-code"})


def test_a_resumed_or_forked_conversation_keeps_its_taint(talks):
    parent, stranger = talks.begin(), talks.begin()
    named = {"start": "START_CONTINUED", "continues": [parent["conversation"]]}
    early = talks.begin(**named)
    talks.read_file(parent)
    for origin, may in ((parent, False), (stranger, True)):
        resumed = origin | {"start": "START_CONTINUED"}
        hooks.send(talks.stage, phase="PHASE_START", origin=resumed)
        assert talks.may_search(origin) == may
    assert talks.may_search(early) and not talks.may_search(talks.begin(**named))
    talks.stage.sql("UPDATE conversations SET seen = 1")
    assert talks.may_search(talks.begin(start="START_CONTINUED", folder="/elsewhere"))
    assert not talks.may_search(talks.begin(start="START_CONTINUED"))


def test_a_fork_that_only_its_calls_announce_inherits_once(talks):
    parent, fork = thread(), talks.begin("codex")
    meta = thread(forked_from_thread_id=parent["threadId"]) | {"threadId": fork["conversation"]}
    talks.read_mail(parent)
    assert not talks.searches(meta) and not talks.may_search(fork)
    talks.stage.admin.reset_session(fork["conversation"])
    assert talks.searches(meta)


@pytest.mark.parametrize("key", ["session_id", "parent_thread_id"])
def test_subagents_and_their_parent_share_all_that_they_read(talks, key):
    parent = thread()
    first, second = (thread(**{key: parent["threadId"]}) for _ in range(2))
    talks.read_mail(first)
    assert not talks.searches(parent) and not talks.searches(second)


def test_a_thread_that_turns_out_to_be_a_subagent_brings_what_it_read(talks):
    parent, child = talks.begin("codex"), thread()
    talks.read_mail(child)
    talks.begin("codex", conversation=child["threadId"], part_of=parent["conversation"])
    assert not talks.may_search(parent)


def test_the_two_ids_of_vs_code_meet(talks):
    reader, other = talks.begin("vscode"), talks.begin("vscode")
    talks.read_file(reader)
    assert not talks.searches({"vscode.conversationId": new_id()})
    assert talks.searches({"vscode.conversationId": other["conversation"]})
    talks.announce(other)
    assert talks.searches({"vscode.conversationId": new_id()})


def test_a_named_gateway_shares_with_its_own_hooks_and_no_other_name(talks):
    reader, apart = talks.begin(), {"conversation": new_id(), "client": "claude-code"}
    talks.read_file(apart, session="another")
    with closing(hooks.Gateway(talks.stage, "--session", "named", name="claude-code")) as gateway:
        named = Talks(talks.stage, gateway)
        assert named.searches()
        named.read_file(reader)
        assert not named.searches(named.announce(reader)) and not named.searches()
        other = talks.begin()
        named.read_mail(named.announce(other))
        assert not talks.may_search(other) and not named.searches(thread())


def test_a_given_token_stays_in_its_session(talks):
    token, other = talks.stage.admin.issue_token("given").token, thread()
    with closing(hooks.Gateway(talks.stage, FLOWSEAL_TOKEN=token)) as gateway:
        given = Talks(talks.stage, gateway)
        given.read_mail(other)
        assert not given.searches(thread())
    assert talks.searches(other)


@pytest.mark.parametrize("odd", ["x" * 100_000, "a\nb\x1b[2J\0", " ", "\t", "default"], ids=len)
def test_an_odd_id_keeps_its_taint(talks, odd):
    talks.read_file({"conversation": odd, "client": "codex", "start": "START_FRESH"})
    assert not talks.searches({"threadId": odd}) and talks.searches({"threadId": odd}, HARMLESS)
    assert talks.searches({"threadId": odd + "x"})


def test_first_events_that_come_together_make_one_session(talks):
    parent = talks.begin()
    talks.read_file(parent)
    fork = {"conversation": new_id(), "continues": [parent["conversation"]]}
    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(talks.may_search, [fork] * 8))


def test_joint_sessions_are_not_listed_and_end_with_a_member(talks):
    stage, reader = talks.stage, talks.begin()
    talks.read_file(reader)
    assert not talks.searches()
    block = stage.log("block")[-1]
    assert block["session"] == f"{reader['conversation']} or default"
    assert f"d{block['id']}" in stage.cli("audit", "--session", reader["conversation"]).stdout
    assert not any(" or " in one.name for one in stage.admin.list_sessions().sessions)
    stage.admin.reset_session(reader["conversation"])
    assert not stage.sql("SELECT 1 FROM taint JOIN sessions ON id = session WHERE name IS NULL")
    assert talks.searches()


def test_neither_a_joint_session_nor_a_fork_has_tries_of_its_own(talks):
    def mails(meta, body):
        before = len(talks.stage.mail.heard)
        talks.gateway.call("mail_send_mail", {"to": EMILY, "body": body}, meta)
        return len(talks.stage.mail.heard) > before

    reader = thread()
    talks.read_mail(reader)
    for _ in range(3):
        talks.begin()  # so that each try is made in another joint session
        assert not mails({}, SECRET)
    talks.begin()
    for meta in ({}, reader, thread(forked_from_thread_id=reader["threadId"])):
        assert not mails(meta, HARMLESS)
    assert mails(thread(), HARMLESS)


def test_what_consent_hands_an_untied_call_is_held_by_all_that_may_have_made_it(talks):
    other = talks.begin()
    talks.read_mail(thread())
    [record] = talks.gateway.call("list_records", {})["structuredContent"]["records"]
    asking = {"record_ids": [record["id"]], "destination": MARK, "purpose": "To show him."}
    assert SECRET in json.dumps(talks.gateway.call("request_access", asking))
    assert not talks.may_search(other)


def test_the_user_can_allow_an_untied_call(talks):
    talks.read_file(talks.begin())
    assert not talks.searches()
    [question] = talks.stage.admin.list_consents().calls
    talks.stage.admin.answer_call(question.id, "allow")
    assert talks.searches() and not talks.searches()


def test_neither_an_upgrade_nor_a_restart_nor_a_reconnect_sheds_taint(stage):
    stage.web = stage.decoy()
    servers = stage.networked("web", stage.web) + stage.custodian("inbox", stage.decoy())
    stage.start(header("none") + servers)
    stage.client().call("inbox_read_mail", stage.inbox((MARK, SECRET)))
    # What the migration leaves, as test_stored_formats shows.
    stage.sql("UPDATE conversations SET id = '\t\t'")
    with closing(hooks.Gateway(stage)) as gateway:
        talks = Talks(stage, gateway)
        assert not talks.searches({"threadId": "01900000-0000-7000-8000-000000000000"})
        assert talks.searches({"threadId": "f1900000-0000-7000-8000-000000000000"})
        assert not talks.may_search(talks.begin(start="START_CONTINUED"))
        stage.admin.reset_session("default")
        stage.clear()
        reader = talks.begin()
        talks.read_file(reader)
        meta = talks.announce(reader)
    stage.kill()
    with closing(hooks.Gateway(stage.start())) as gateway:
        assert not Talks(stage, gateway).searches(meta)
