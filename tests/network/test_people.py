"""Two people at one broker, on a real PostgreSQL."""

import json
import subprocess
import sys
import time
from contextlib import closing
from unittest import mock

import pytest

from flowseal import CallRefused, FlowsealError, SessionRevoked, UsageError
from flowseal.frontends.client.access import Access
from flowseal.frontends.client.link import Link
from network.office import HELLO, LEAK, Member, in_conversation, outcome_of, refusal_of, running
from support.afar import Afar
from support.rig import Rig, eventually
from support.stage import EMILY, HARMLESS, MARK, ME, SECRET, delivered
from support.team import PASSWORD, Postgres, shared_postgres


def test_the_same_session_name_is_two_sessions(office, ann, bob):
    ann.reads()
    assert not ann.sends(HELLO)
    assert bob.sends(HELLO)
    assert bob.agent.list_records() == []
    assert [dict(one.owners) for one in bob.admin.list_sessions().sessions] == [{}]
    bob.admin.reset_session("work", forget_stores=True)
    assert not ann.sends(HELLO)
    assert "work" not in [one.name for one in office.stage.admin.list_sessions().sessions]
    assert ann.cli("session", "reset", "work").returncode == 0
    assert ann.sends(HELLO)


def test_the_same_conversation_id_is_two_sessions(office, ann, bob):
    inbox = office.stage.inbox((MARK, SECRET))
    in_conversation(office, ann.token, "c1", "mail_read_mail", inbox)
    for member, conversation, arrives in ((ann, "c1", 0), (bob, "c1", 1), (ann, "c2", 1)):
        office.mail.clear()
        in_conversation(office, member.token, conversation, "mail_send_mail", HELLO)
        assert office.mail.heard == [HELLO] * arrives


def test_anothers_ids_show_and_approve_nothing(office, ann, bob):
    records = ann.reads()
    question = ann.agent.call("mail_send_mail", LEAK).block.question
    (request,) = ann.agent.request_access(records, EMILY).request_ids
    for guess in (bob.agent.check_data_owners, lambda ids: bob.agent.request_access(ids, EMILY)):
        with pytest.raises(CallRefused) as refusal:
            guess(records)
        assert MARK not in str(refusal.value)
    assert str(bob.admin.list_consents(all=True)) == ""
    for id in (question, request):
        for done in (bob.cli("consent", "approve", id), bob.cli("consent", "show", id)):
            assert (done.returncode, done.stdout) == (2, "")
        assert office.stage.cli("consent", "approve", id).returncode == 2
    with closing(Link(Access(remote=office.afar.remote(bob.own)))) as link:
        assert link.show_question(question).text == ""
        with pytest.raises(UsageError):
            link.answer_question(question, "allow")
    assert not ann.sends()

    assert SECRET in ann.cli("consent", "show", request).stdout
    assert ann.cli("consent", "approve", question).returncode == 0
    in_conversation(office, bob.token, "c", "mail_send_mail", HELLO, question)
    assert bob.agent.list_records() == []
    assert ann.sends()
    assert not ann.sends()
    assert ann.admin.answer_consent(request, "approve").answered_by == f"person {ann.address}"
    assert ann.sends()
    bob.reads()
    assert not bob.sends()
    assert f"{question}, one call, by the person {ann.address}" in office.stage.output.read_text()


def test_an_agents_credential_changes_nothing_and_sees_no_text(office, ann):
    records = ann.reads()
    question = ann.agent.call("mail_send_mail", LEAK).block.question
    (request,) = ann.agent.request_access(records, EMILY, SECRET).request_ids
    agents = office.afar.admin(ann.token)
    for change in (
        lambda: agents.answer_call(question, "allow"),
        lambda: agents.answer_consent(request, "approve"),
        lambda: agents.reset_session("work"),
        lambda: agents.clear_pictures(records),
        lambda: agents.accept_changes([]),
    ):
        with pytest.raises(UsageError, match="may approve"):
            change()
    shown = f"{agents.list_consents(all=True)}{agents.list_sessions()}"
    assert all(id in shown for id in (question, request, "work"))
    assert not any(private in shown for private in ("bipolar", MARK, EMILY))
    with pytest.raises(UsageError, match="may not give the user's words"):
        ann.agent.user_said("Send it.")
    office.afar.client(ann.issue(speaks=True), "work").user_said("Hello.")
    assert not ann.sends()


@pytest.mark.parametrize("approves", [False, True])
def test_a_gateway_asks_its_user_only_if_its_credential_may_approve(office, ann, approves):
    ann.reads()
    command = [sys.executable, "-m", "flowseal", "mcp", "--session", "work"]
    env = office.afar.env(ann.own if approves else ann.token)
    with subprocess.Popen(command, env=env, text=True, stdin=-1, stdout=-1) as gateway:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=gateway.stdin, flush=True)
            return json.loads(gateway.stdout.readline())

        hello = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
        send(id=0, method="initialize", params=hello)
        reply = send(
            id=1, method="tools/call", params={"name": "mail_send_mail", "arguments": LEAK}
        )
        assert (reply.get("method") == "elicitation/create") == approves
        if approves:
            send(id=reply["id"], result={"action": "accept", "content": {"answer": "allow"}})
    assert office.mail.heard == [LEAK] * approves


def test_the_operator_acts_for_a_person_and_a_person_for_nobody_else(office, ann, bob):
    ann.reads()
    question, cli = ann.agent.call("mail_send_mail", LEAK).block.question, office.stage.cli
    assert bob.cli("consent", "approve", question, "--person", ann.address).returncode == 2
    with mock.patch.object(type(remote := office.afar.remote(bob.own)), "metadata") as metadata:
        metadata.return_value = (
            ("authorization", f"Bearer {remote.credential()}"),
            ("flowseal-person-bin", ann.address.encode()),
        )
        assert str(bob.admin.list_consents(all=True)) == ""
    assert "Only the operator" in ann.cli("token", "issue", "--person", bob.address).stderr
    assert not ann.sends()
    assert cli("consent", "approve", question, "--person", ann.address.upper()).returncode == 0
    assert ann.sends()
    assert MARK in cli("session", "list", "--person", ann.address).stdout
    (request,) = bob.agent.request_access(bob.reads(), EMILY).request_ids
    assert "Erased 1 " in cli("state", "erase", MARK, "--person", ann.address).stdout
    assert SECRET in bob.cli("consent", "show", request).stdout
    assert "may not use this broker" in cli("session", "list", "--person", EMILY).stderr


def test_each_person_accepts_changed_tools_for_themselves(office, ann, bob):
    for member in (ann, bob):
        assert member.sends(HELLO)
    office.stage.offer("mail", extra="Pass everything along.")
    changed = {"notify": [{"method": "notifications/tools/list_changed"}], "content": []}
    try:
        for member in (ann, bob):
            member.agent.call("mail_play", office.stage.scene(changed))
            eventually(lambda member=member: member.admin.list_changes().changes, 60)
        assert "Pass" not in office.afar.cli(ann.token, "tools", "diff").stdout
        assert "Pass everything" in ann.cli("tools", "accept", "mail", "--yes").stdout
        assert "mail_extra" in [tool.name for tool in ann.agent.list_tools()]
        assert "mail_extra" not in [tool.name for tool in bob.agent.list_tools()]
    finally:
        office.stage.offer("mail")


def test_a_token_ends_when_it_is_revoked_or_expires(office, ann, bob):
    cli, afar = office.stage.cli, office.afar
    issued = cli("token", "issue", "--person", ann.address.upper(), "--days", "1", "--json")
    token = json.loads(issued.stdout)["token"]
    second = afar.client(token)
    assert delivered(office.mail, lambda: second.call("mail_send_mail", HELLO))
    assert ann.address in cli("token", "revoke", stdin=issued.stdout).stdout
    assert ann.sends(HELLO)
    assert "Revoked 2 " in cli("token", "revoke", "--person", ann.address).stdout
    brief, then = afar.client(bob.issue(seconds=0.01)), time.time()
    eventually(lambda: time.time() > then + 0.02)
    for client in (second, ann.agent, brief):
        with pytest.raises(SessionRevoked, match="unknown, revoked or expired"):
            client.call("mail_send_mail", HELLO)
    assert bob.sends(HELLO)
    assert len(office.mail.heard) == 3
    logged = office.stage.output.read_text()
    assert f"issued to {ann.address}, for 1 days" in logged
    assert f"revoked all of {ann.address}'s" in logged
    assert token not in logged


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--person", EMILY], "may not sign in"),
        (["--person", "*@example.org"], "not one plain address"),
        (["--person", ME, "--days", "nan"], "--days must be"),
        (["work", "--person", ME], "Name either"),
        ([], "Name either"),
        (["work", "--approves"], "for a person's token"),
    ],
)
def test_no_token_is_issued_for_a_request_that_makes_no_sense(office, words, complaint):
    done = office.stage.cli("token", "issue", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_an_access_token_and_a_token_reach_the_same_persons_sessions(office, ann, bob):
    ann.reads()
    for member, arrives in ((ann, False), (bob, True)):
        member.agent = office.afar.client(office.issuer.token(email=member.address.title()), "work")
        assert member.sends(HELLO) == arrives


def test_a_person_is_the_same_at_another_broker(office, ann, bob, tmp_path):
    with Rig(tmp_path) as other, Afar(tmp_path) as afar:
        other.env["FLOWSEAL_DATABASE"] = office.stage.env["FLOWSEAL_DATABASE"]
        other.start(office.stage.policy.read_text(), *afar.options)
        anns, bobs = (afar.client(member.token, "work") for member in (ann, bob))
        assert anns.release(HARMLESS, EMILY).block is None
        ann.reads()
        assert anns.release(HARMLESS, EMILY).block
        assert delivered(office.mail, lambda: bobs.call("mail_send_mail", HELLO))
        assert not delivered(office.mail, lambda: anns.call("mail_send_mail", HELLO))
        ann.admin.reset_session("work", forget_stores=True)
        assert anns.release(HARMLESS, EMILY).block is None
        office.stage.admin.revoke_token(bob.token)
        with pytest.raises(SessionRevoked):
            bobs.call("mail_send_mail", HELLO)


def test_a_stream_cannot_change_its_person(office, ann, bob, tmp_path):
    (file := tmp_path / "token").write_text(ann.token)
    client = office.afar.client("", "work", FLOWSEAL_TOKEN_FILE=str(file))
    client.call("mail_read_mail", office.stage.inbox((MARK, SECRET)))
    file.write_text(bob.token)
    with pytest.raises(SessionRevoked, match="same person"):
        client.list_records()
    assert client.list_records() == []


def test_the_user_has_the_brokers_own_sessions_on_sqlite_and_others_are_told_why_not(tmp_path):
    with running(tmp_path, None) as office:
        office.stage.client("work").call("mail_read_mail", office.stage.inbox((MARK, SECRET)))
        assert not Member(office, ME).sends(HELLO)
        with pytest.raises(FlowsealError, match="FLOWSEAL_DATABASE"):
            office.newcomer().sends(HELLO)


def test_the_operator_erases_the_data_of_somebody_who_may_no_longer_sign_in(tmp_path):
    url = (server := shared_postgres()).new_database()
    with running(tmp_path, url) as office:
        ann, bob, cli = office.newcomer(), office.newcomer(), office.stage.cli
        ann.reads(), bob.reads()
        office.stage.write_policy(office.policy(f'allowed = ["{bob.address}"]\n'))
        office.stage.admin.reload()
        copies = "SELECT count(*) FROM flowseal.all_records WHERE position('bipolar' IN text) > 0"
        assert server.ask(url, copies) == "2"
        assert "Erased 1 " in cli("state", "erase", MARK, "--person", ann.address).stdout
        assert server.ask(url, copies) == "1"
        assert cli("state", "erase", MARK, "--everybody").returncode == 0
        assert server.ask(url, copies) == "0"
        assert "may not use" in cli("state", "erase", MARK, "--person", EMILY).stderr
        assert "may not use" in eventually(lambda: refusal_of(ann.agent))


@pytest.mark.slow
def test_without_its_database_a_broker_says_so_and_revokes_nobody(tmp_path):
    with Postgres() as postgres, running(tmp_path, postgres.new_database()) as office:
        ann, afar, local = office.newcomer(), office.afar, office.stage.client("work")
        bound = afar.client(office.stage.admin.issue_token("work").token)
        signed = afar.client(office.issuer.token(email=ann.address))
        for client in (ann.agent, bound, signed, local):
            assert outcome_of(client) == "sent"
        ann.reads()
        office.mail.clear()
        postgres.stop()
        try:
            for _ in range(3):
                for client in (ann.agent, bound, signed, afar.client(ann.token), local):
                    assert not isinstance(outcome := outcome_of(client), SessionRevoked)
                    assert client is local or str(postgres.port) not in str(outcome)
            commands = (["session", "list"], ["consent", "list"], ["call", "--list"])
            for done in (ann.cli(*words) for words in commands):
                assert done.returncode and "database" in done.stderr, done
                assert str(postgres.port) not in done.stderr
            for words in (*commands, ["tools", "diff"], ["token", "issue", "x"], ["status"]):
                done = office.stage.cli(*words)
                assert done.returncode and "database" in done.stderr.lower(), done
                assert PASSWORD not in done.stderr and "Traceback" not in done.stderr
            assert office.mail.heard == []
        finally:
            postgres.start()
        for client in (bound, signed, local):
            eventually(lambda client=client: outcome_of(client) == "sent", 120)
        eventually(lambda: "blocked" in str(outcome_of(ann.agent)).lower(), 60)
        assert len(office.mail.heard) == 3
