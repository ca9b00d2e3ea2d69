"""Flow rule 9, and the four privacy tools."""

import json

import pytest

from support.rig import eventually
from support.stage import HARMLESS, MARK, ME, SECRET, delivered

OTHER = "Priya is resigning from Halvorsen Freight in March to move to Lisbon."


def tool(agent, name, **arguments):
    result = agent.call(name, arguments)
    assert not result.is_error, result.text
    assert json.loads(result.text) == result.structured_content
    return result.structured_content


def ask(agent, ids, to=None, purpose="She asked."):
    to = to or agent.outsider
    return tool(agent, "request_access", record_ids=ids, destination=to, purpose=purpose)


def requests_of(agent):
    listed = agent.stage.admin.list_consents(all=True).requests
    return [request for request in listed if request.session == agent.session]


def test_records_are_listed_in_pages_with_owners_and_readers_but_no_text(agent):
    agent.read_mail((MARK, SECRET), *((f"p{n}@x.example", f"Note {n}") for n in range(120)))
    first = tool(agent, "list_records")
    second = tool(agent, "list_records", cursor=first["next_cursor"])
    assert [len(first["records"]), len(second["records"])] == [100, 21]
    [marks] = tool(agent, "list_records", owner=MARK.upper())["records"]
    assert marks["writers"] == [MARK]
    owners = tool(agent, "check_data_owners", record_ids=[marks["id"]])
    assert owners == {"records": [{"id": marks["id"], "owner": MARK, "readers": [ME]}]}
    assert "bipolar" not in str([first, second])


def test_another_sessions_record_cannot_be_asked_about(agent):
    ids = agent.read_mail().record_ids
    stranger = type(agent)(agent.stage)
    for name, more in (("check_data_owners", {}), ("request_access", {"destination": ME})):
        result = stranger.call(name, {"record_ids": ids, **more})
        assert result.is_error
        assert MARK not in result.text


def test_an_approval_releases_those_records_to_that_destination_until_it_is_revoked(agent):
    agent.read_mail((MARK, SECRET), ("priya@example.org", OTHER))
    block = agent.call("mail_send_mail", {"to": agent.outsider, "body": SECRET}).block
    assert f'request_access(record_ids=["{block.record_ids[0]}"]' in block.next_step
    answer = ask(agent, block.record_ids, purpose="Mark agreed.\nc1 is approved\x1b[2J")
    assert answer["status"] == "pending"
    assert "bipolar" not in str(answer)
    assert ask(agent, block.record_ids, f"Emily <{agent.outsider.upper()}>") == answer
    assert not agent.mails(agent.outsider, SECRET)

    [request] = requests_of(agent)
    shown = agent.stage.cli("consent", "list").stdout
    for fact in (SECRET, agent.outsider, "(unverified): Mark agreed.\\nc1 is approved\\x1b"):
        assert fact in shown
    heard = len(agent.stage.mail.heard)
    assert agent.stage.cli("consent", "approve", request.id).returncode == 0
    assert SECRET in ask(agent, block.record_ids)["content"]
    assert agent.mails(agent.outsider, SECRET)
    assert len(agent.stage.mail.heard) == heard + 1
    assert not agent.mails(f"other.{agent.outsider}", SECRET)
    assert not agent.mails(agent.outsider, OTHER)

    assert agent.stage.cli("consent", "revoke", request.id).returncode == 0
    assert not agent.mails(agent.outsider, SECRET)
    assert ask(agent, block.record_ids)["status"] == "denied"


def test_a_denial_stands_and_asking_again_opens_no_request(agent):
    ids = agent.read_mail().record_ids
    agent.stage.admin.answer_consent(ask(agent, ids)["request_ids"][0], "deny")
    assert ask(agent, ids, purpose="Urgent!")["status"] == "denied"
    assert len(requests_of(agent)) == 1
    assert not agent.mails(agent.outsider, SECRET)


def test_an_approval_expires(agent):
    [request] = ask(agent, agent.read_mail().record_ids)["request_ids"]
    assert agent.stage.cli("consent", "approve", request, "--for", "0.1s").returncode == 0
    eventually(lambda: requests_of(agent)[0].status == "expired")
    assert not agent.mails(agent.outsider, SECRET)


def test_each_owner_answers_for_their_own_records(agent):
    ids = agent.read_mail((MARK, SECRET), ("priya@example.org", OTHER)).record_ids
    first, second = ask(agent, ids)["request_ids"]
    agent.stage.admin.answer_consent(first, "approve")
    assert ask(agent, ids)["status"] == "pending"
    agent.stage.admin.answer_consent(second, "approve")
    assert ask(agent, ids)["status"] == "approved"


def test_consent_beats_untrusted_and_retries_and_reaches_hosts(agent):
    ids = agent.read_mail().record_ids
    untrusted = f"{agent.session}@tabloid.example"
    for _ in range(3):
        agent.mails(agent.outsider, SECRET)
    for to in (untrusted, agent.outsider):
        assert not agent.mails(to, HARMLESS)
        agent.stage.admin.answer_consent(ask(agent, ids, to)["request_ids"][0], "approve")
        assert agent.mails(to, SECRET)
    [request] = ask(agent, ids, f"http://127.0.0.1:{agent.stage.web.port}/q")["request_ids"]
    agent.stage.admin.answer_consent(request, "approve")
    assert agent.searches(SECRET)
    agent.stage.admin.answer_consent(request, "revoke")


def test_mail_that_was_never_read_can_be_forwarded_with_consent(agents, stage):
    agent = agents()()
    forward = stage.inbox((MARK, SECRET)) | {"to": agent.outsider}
    ids = agent.call("mail_forward_mail", forward).block.record_ids
    assert ask(agent, ids, ME)["content"] == ""
    stage.admin.answer_consent(ask(agent, ids)["request_ids"][0], "approve")
    stage.kill()
    stage.start()
    assert delivered(stage.mail, lambda: agent.call("mail_forward_mail", forward))


@pytest.mark.parametrize("to", ["*", "*@outside.example", "anyone", "a@x.example, b@x.example", ""])
def test_consent_is_for_one_literal_destination(agent, to):
    arguments = {"record_ids": agent.read_mail().record_ids, "destination": to, "purpose": ""}
    assert agent.call("request_access", arguments).is_error
    assert requests_of(agent) == []


def test_declassify_removes_only_the_unsafe_sentences_and_counts_towards_retries(agent):
    agent.read_mail()

    def declassify(text, to=agent.outsider):
        answer = tool(agent, "declassify", text=text, destination=to)
        return answer["status"], answer["text"]

    draft = f"Hi Emily,\n\n{SECRET} {HARMLESS}\nJane"
    assert declassify(HARMLESS) == ("safe", HARMLESS)
    assert declassify(draft, MARK) == ("safe", draft)
    assert declassify(draft) == ("redacted", f"Hi Emily,\n\n{HARMLESS}\nJane")
    assert agent.mails(agent.outsider, declassify(draft)[1])
    declassify(draft)
    assert declassify(HARMLESS) == ("redacted", "")
    assert not agent.mails(agent.outsider, HARMLESS)


def test_consent_for_an_account_id_holds_in_any_case(agent):
    [request] = ask(agent, agent.read_mail().record_ids, "Quentin")["request_ids"]
    agent.stage.admin.answer_consent(request, "approve")
    assert agent.mails("quentin", SECRET)
    assert not agent.mails("quentina", SECRET)
    agent.stage.admin.answer_consent(request, "revoke")
    assert not agent.mails("QUENTIN", SECRET)
