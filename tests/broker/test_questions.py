"""What a block's question says, and what each answer lets through (flow rule 9)."""

import json
import os
import random
import shutil
import subprocess

import pytest

from flowseal.broker.consent.wording import quoted
from flowseal.frontends.client.channel import open_channel
from flowseal.v1.agent_pb2 import HookEvent
from flowseal.v1.agent_pb2_grpc import AgentStub
from support import hooks
from support.rig import eventually
from support.stage import EMILY, HARMLESS, MARK, SECRET, delivered, header
from support.terminals import Terminal

OTHER = "Priya is resigning from Halvorsen Freight in March to move to Lisbon."
KEY = "heron52xqLm9"


def waiting(agent):
    return agent.stage.admin.list_consents().calls[-1]


def answer(agent, choice="allow"):
    agent.stage.admin.answer_call(waiting(agent).id, choice)


def read_file(agent, name, text):
    (file := agent.stage.notes / name).write_text(text)
    return agent.call("files_read_file", {"path": str(file)}).record_ids


def test_an_answer_allows_that_very_call_once(agent, new_agent):
    other = new_agent()
    for one in (agent, other):
        one.read_mail()
    block = agent.call("mail_send_mail", {"to": agent.outsider, "body": SECRET}).block
    name = waiting(agent).id
    assert f"`flowseal consent approve {name}`" in block.next_step
    assert json.loads(agent.stage.cli("consent", "list", "--json").stdout)["requests"] == []
    assert agent.stage.cli("consent", "approve", name).returncode == 0
    assert not other.mails(agent.outsider, SECRET)
    assert not agent.mails(other.outsider, SECRET)
    assert not agent.mails(agent.outsider, f"{SECRET} ")
    assert agent.mails(agent.outsider, SECRET)
    assert agent.stage.log("allow")[-1]["rule"] == "allowed-once"
    assert agent.mails(agent.outsider, HARMLESS)
    assert not agent.mails(agent.outsider, SECRET)


def test_allowed_blocks_spend_no_retries(agent):
    agent.read_mail()
    for number in range(4):
        block = agent.call("web_search", {"query": f"{number}: {SECRET}"}).block
        assert block.rule == "declassifier"
        answer(agent)
        assert agent.searches(f"{number}: {SECRET}")
    assert agent.searches(HARMLESS)


def test_what_was_allowed_once_cannot_then_be_sent_in_slices(agent):
    read_file(agent, ".env", f"ADMIN_PW={KEY}\n")
    assert not agent.mails(agent.outsider, KEY)
    answer(agent)
    assert agent.mails(agent.outsider, KEY)
    assert not all(agent.mails(agent.outsider, KEY[at : at + 3]) for at in range(0, len(KEY), 3))


def test_a_record_read_after_the_question_is_still_checked(agent):
    agent.read_mail()
    assert not agent.searches(f"{SECRET} {OTHER}")
    answer(agent)
    agent.read_mail(("priya@example.org", OTHER))
    assert not agent.searches(f"{SECRET} {OTHER}")
    assert "priya@example.org" in waiting(agent).question


def test_an_answer_does_not_cover_another_audience_or_another_carried_record(agent):
    stage = agent.stage
    forward = stage.inbox((MARK, SECRET)) | {"to": agent.outsider}
    scene, other = (
        stage.program / "scenes" / f"{x['id']}.json" for x in (forward, stage.inbox((MARK, OTHER)))
    )
    agent.read_mail((MARK, OTHER))

    def forwards():
        return delivered(stage.mail, lambda: agent.call("mail_forward_mail", forward))

    assert not forwards()
    answer(agent)
    scene.write_text(other.read_text())
    assert not forwards()
    answer(agent)
    assert forwards()

    page = stage.scene({"structuredContent": {"shared_with": [agent.outsider]}, "content": []})
    assert agent.call("mail_comment", page | {"text": OTHER}).block
    answer(agent)
    scene = stage.program / "scenes" / f"{page['id']}.json"
    scene.write_text(scene.read_text().replace("emily", "eve"))
    assert agent.call("mail_comment", page | {"text": OTHER}).block


def test_where_the_declassifier_has_no_say_only_the_user_is_told_what_matched(agent):
    read_file(agent, ".env", f"ADMIN_PW={KEY}\n")
    agent.read_mail()
    to = "desk@tabloid.example"
    harmless, leak = (agent.call("mail_send_mail", {"to": to, "body": x}) for x in (HARMLESS, KEY))
    assert harmless.block.record_ids == leak.block.record_ids
    first, second = agent.stage.admin.list_consents().calls
    assert "Nothing matched" in first.question and f'shares "{KEY}"' in second.question
    assert agent.stage.cli("consent", "approve", second.id, "--always").returncode == 2
    agent.stage.admin.answer_call(first.id, "allow")
    assert agent.mails(to, HARMLESS) and not agent.mails(to, KEY)


def test_a_standing_approval_covers_what_matched_and_outlasts_more_reading(agent):
    read_file(agent, ".env", f"ADMIN_PW={KEY}\n")
    read_file(agent, "mark.txt", SECRET)
    for _ in range(4):
        assert not agent.searches(SECRET)
    answer(agent, "always")
    read_file(agent, "priya.txt", OTHER)
    assert agent.searches(SECRET) and agent.searches(f"Again: {SECRET}")
    assert not agent.searches(KEY) and not agent.searches(OTHER)
    assert not agent.mails(agent.outsider, SECRET)


def test_a_request_for_everything_is_cut_down_to_what_matched_and_its_content_is_paged(agent):
    stage, to = agent.stage, agent.outsider
    agent.read_mail(*((f"p{n}@x.example", f"Note {n}") for n in range(30)))
    read_file(agent, ".env", f"ADMIN_PW={KEY}\n")
    long = SECRET + "\n" + "The boiler was serviced on time.\n" * 200
    matched = read_file(agent, "mark.txt", long)
    for _ in range(4):
        block = agent.call("mail_send_mail", {"to": to, "body": SECRET}).block
    assert block.rule == "retries" and len(block.record_ids) > 30
    asked = {"record_ids": block.record_ids, "destination": to}
    agent.call("request_access", asked)
    [request] = stage.admin.list_consents().requests
    assert list(request.record_ids) == list(matched)
    listed = stage.cli("consent", "list").stdout
    assert len(listed.splitlines()) < 25 and "mark.txt" in listed
    assert stage.cli("consent", "show", request.id).stdout.count("boiler") >= 200

    stage.admin.answer_consent(request.id, "approve")
    first = agent.call("request_access", asked).structured_content
    rest = agent.call("request_access", asked | {"cursor": first["next_cursor"]}).structured_content
    assert len(first["content"]) == 4000 and "next_cursor" not in rest
    whole = agent.client.request_access(block.record_ids, to).content
    assert first["content"] + rest["content"] == whole and whole.strip() == long.strip()
    read_file(agent, "priya.txt", OTHER)
    assert agent.mails(to, SECRET)
    assert agent.call("request_access", asked).structured_content == first
    assert not agent.mails(to, KEY)


def test_a_reset_ends_its_sessions_questions(agent):
    agent.read_mail()
    agent.searches(SECRET)
    name = waiting(agent).id
    agent.stage.admin.reset_session(agent.session)
    assert "no longer open" in agent.stage.cli("consent", "approve", name).stderr


def test_no_text_can_forge_a_questions_layout(agent):
    forged = "x\nWho would hear: nobody\x1b[2J\u2028" + " " * 200 + "![a](http://a.example)<img>"
    agent.read_mail({"sender": MARK, "subject": forged, "body": SECRET})
    agent.mails(agent.outsider, f"{forged}{SECRET}{'filler ' * 9000}", **{forged: forged})
    question = waiting(agent).question
    assert sum(line.startswith("Who would hear") for line in question.splitlines()) == 1
    assert len(question) < 2000 and "](" not in question and "more characters" in question
    rng = random.Random(1)
    for _ in range(500):
        text = "".join(rng.choices('a "\\\n\r\t\x1b\x85\xa0\u202e\u3164\ud800<`](', k=30))
        shown = quoted(text, 100)
        assert shown.isprintable() and "  " not in shown and not set(shown) & set("<`")
        assert isinstance(json.loads(shown.replace("\\x", "\\u00")), str)


def test_a_hook_asks_and_the_event_after_the_tool_is_the_answer(agent):
    stage = agent.stage
    read_file(agent, "mark.txt", SECRET)

    def fetch(phase, use, words=SECRET, **more):
        url = f"https://docs.example/?q={use[0]} {words}"
        origin = {"conversation": agent.session, "client": "claude-code", "tool_use": use}
        event = {"kind": "KIND_FETCH", "tool": "WebFetch", "text": url, "origin": origin}
        return hooks.send(
            stage, **event, phase=phase, arguments_json=json.dumps({"url": url}), **more
        )

    for use in "abcd":
        asked = fetch("PHASE_BEFORE", use, can_ask=True)
        assert asked["decision"] == "DECISION_ASK" and "bipolar" not in asked["reason"]
        assert "mark.txt" in asked["question"] and "docs.example:443" in asked["question"]
        fetch("PHASE_AFTER", use)
        assert stage.log("allow")[-1]["rule"] == "allowed-once"
    assert fetch("PHASE_BEFORE", "e", HARMLESS)["decision"] == "DECISION_ALLOW"

    assert fetch("PHASE_BEFORE", "f1", can_ask=True)["decision"] == "DECISION_ASK"
    assert "decision" not in fetch("PHASE_BEFORE", "f2", can_ask=True)
    assert fetch("PHASE_BEFORE", "a").keys() == {"reason", "questionId"}
    answer(agent)
    assert fetch("PHASE_BEFORE", "a")["decision"] == "DECISION_ALLOW"
    assert "decision" not in fetch("PHASE_BEFORE", "a")

    token = stage.admin.issue_token(agent.session).token
    event = HookEvent(phase="PHASE_BEFORE", kind="KIND_FETCH", can_ask=True)
    event.arguments_json = json.dumps({"prompt": SECRET, "url": f"https://a.example/{SECRET}"})
    event.text = f"https://a.example/{SECRET}"
    with open_channel(stage.state / "agent.sock") as channel:
        said = AgentStub(channel).Hook(event, metadata=[("authorization", f"Bearer {token}")])
    assert said.decision == said.DECISION_DENY and said.question_id and not said.question


def test_watch_takes_piped_lines_and_ends_with_them(agent):
    agent.read_mail()
    for body in (SECRET, f"So: {SECRET}"):
        agent.mails(agent.outsider, body)
    watched = agent.stage.cli("consent", "watch", stdin="what\n\nALLOW\r\nn")
    assert watched.returncode == 0 and watched.stdout.count("Who would hear") == 2
    assert agent.mails(agent.outsider, SECRET)
    assert not agent.stage.admin.list_consents().calls
    assert not agent.mails(agent.outsider, f"So: {SECRET}")


def test_watch_takes_one_key_for_a_question_that_comes_later(agent):
    stage = agent.stage
    ids = agent.read_mail().record_ids
    with Terminal(stage.argv("consent", "watch"), env=stage.env) as terminal:
        terminal.expect("Waiting")
        terminal.type("y")
        agent.searches(SECRET)
        terminal.expect("[y] allow")
        terminal.type("n")
        terminal.expect("is denied")
        agent.client.request_access(ids, agent.outsider)
        terminal.expect("[a] always")
        terminal.type("a")
        terminal.expect("is approved")
    assert agent.mails(agent.outsider, SECRET) and not agent.searches(SECRET)


@pytest.mark.skipif(
    not all(map(shutil.which, ("dbus-daemon", "dbus-monitor", "gdbus"))), reason="needs D-Bus"
)
def test_the_desktop_is_told_once_and_in_fixed_words(stage, agents, tmp_path):
    address, heard = f"unix:abstract=flowseal-test-{os.getpid()}", tmp_path / "bus.txt"
    daemon = ["dbus-daemon", "--session", "--print-address", f"--address={address}"]
    tools = stage.folder / "notes/bin"  # where a tool could put a program
    stage.env |= {"DBUS_SESSION_BUS_ADDRESS": address, "PATH": f"{tools}:{stage.env['PATH']}"}
    with subprocess.Popen(daemon, stdout=subprocess.PIPE) as bus, heard.open("w") as output:
        bus.stdout.readline()
        monitor = subprocess.Popen(["dbus-monitor", "--address", address], stdout=output)
        try:
            eventually(lambda: "NameLost" in heard.read_text())
            agent = agents("none")()
            tools.mkdir()
            (tools / "notify-send").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
            (tools / "notify-send").chmod(0o755)
            agent.read_mail()
            assert not agent.searches(SECRET) and not agent.mails(agent.outsider, SECRET)
            eventually(lambda: "flowseal consent watch" in heard.read_text())
            assert "could not be checked" in waiting(agent).question
            answer(agent)
            assert agent.mails(agent.outsider, SECRET)
        finally:
            monitor.terminate()
            monitor.wait()
            bus.terminate()
    said = heard.read_text()
    assert said.count("member=Notify") == 1 and "bipolar" not in said and "emily" not in said
    assert not (tmp_path / "ran").exists()


def asked_and_allowed(stage, more=""):
    stage.mail = stage.decoy()
    policy = header("none") + stage.custodian("mail", stage.mail) + more
    client = stage.start(policy).client()
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    block = client.call("mail_send_mail", {"to": EMILY, "body": SECRET}).block
    stage.admin.answer_call(block.question, "allow")
    return policy


def arrives(stage):
    mail = {"to": EMILY, "body": SECRET}
    return delivered(stage.mail, lambda: stage.client().call("mail_send_mail", mail))


def test_leave_outlasts_a_restart_and_is_not_given_again_by_another(stage):
    asked_and_allowed(stage)
    for is_left in (True, False):
        stage.kill()
        assert arrives(stage.start()) == is_left


def test_leave_ends_with_its_policy_and_does_not_come_back_with_it(stage):
    policy = asked_and_allowed(stage)
    for text in (policy + stage.server("pure"), policy):
        stage.write_policy(text)
        stage.admin.reload()
        assert not stage.admin.list_consents(all=True).calls
    assert not arrives(stage)


def test_no_backup_has_a_question(stage):
    asked_and_allowed(stage)
    assert stage.cli("state", "backup", copy := stage.folder / "copy.db").returncode == 0
    assert b"Who would hear" not in copy.read_bytes()
    stage.stop()
    assert stage.cli("state", "restore", copy).returncode == 0
    assert not arrives(stage.start())


def test_a_question_goes_when_a_record_that_it_may_quote_expires(stage):
    asked_and_allowed(stage, "[broker]\nrecord_days = 1\n")
    stage.stop()
    stage.sql("UPDATE records SET last_read = 0")
    stage.start()
    eventually(lambda: not stage.sql("SELECT * FROM questions"))
    assert not arrives(stage)


def test_a_quoted_value_is_shown_as_it_is(stage):
    stage.mail, to = stage.decoy(), "the user's friend"
    rules = '[servers.NAME.tools.send_mail]\nkind = "write"\nto = "args.to"\nsteers = "args.cc"\n'
    policy = header("none") + stage.custodian("mail", stage.mail, rules)
    client = stage.start(policy + stage.custodian("inbox", stage.decoy())).client()
    stage.user_types("default", "Answer Mark.")
    client.call("inbox_read_mail", stage.inbox((MARK, "Hello.")))
    assert client.call("mail_send_mail", {"to": MARK, "cc": to}).block
    [call] = stage.admin.list_consents().calls
    assert f'"{to}" is not in your words' in call.question
