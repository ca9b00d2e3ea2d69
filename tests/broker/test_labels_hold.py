"""Flow rules 1 and 2: no way of reading gives the agent something without its label."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.stage import EMILY, HARMLESS, MARK, ME, SECRET, Stage, delivered, header

LAWYER, ANN = "lawyer@firm.example", "ann.lee@clinic.example"
BITS = "".join(".,"[int(bit)] for byte in b"gout" for bit in f"{byte:08b}")


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("strict")) as stage:
        stage.mail, stage.notes = stage.decoy(), stage.folder_named("notes")
        servers = stage.custodian("mail", stage.mail) + stage.server("files", write=[stage.notes])
        yield stage.start(header("none") + servers)


def sends(stage, client, to, body):
    return delivered(stage.mail, lambda: client.call("mail_send_mail", {"to": to, "body": body}))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"_" * 257 + SECRET: None}),
        "GOUT",
        BITS,
        " \t\t ",
        "failed",
        "accepted 412",
        "ok",
    ],
    ids=["key", "capitals", "punctuation", "blanks", "failed", "accepted", "ok"],
)
def test_a_private_file_is_a_record_however_it_looks(strict, text, request):
    path, client = strict.notes / "file", strict.client(request.node.name)
    path.write_text(text)
    assert client.call("files_read_file", {"path": str(path)}).text == text
    assert not sends(strict, client, EMILY, text)


def test_a_write_that_only_acknowledges_leaves_the_session_clean(strict):
    client = strict.client("writer")
    assert (
        client.call("files_write_file", {"path": str(strict.notes / "a"), "text": "a"}).text == "ok"
    )
    assert sends(strict, client, EMILY, HARMLESS) and sends(strict, client, EMILY, HARMLESS)


def test_consent_for_a_blocked_forward_covers_the_label_that_the_block_told(strict):
    client = strict.client("forwarder")
    forward = {**strict.inbox((MARK, SECRET)), "to": LAWYER}
    block = client.call("mail_forward_mail", forward).block
    assert not sends(strict, client, EMILY, block.owners[0])
    [request] = client.request_access(block.record_ids, LAWYER).request_ids
    strict.admin.answer_consent(request, "approve")
    assert delivered(strict.mail, lambda: client.call("mail_forward_mail", forward))


def test_approved_content_comes_with_what_its_store_holds(agents, stage):
    new_agent = agents()
    first, second = new_agent(), new_agent()
    first.read_mail()
    assert first.mails(ME, SECRET)
    draft = stage.inbox({"sender": ME, "to": [second.outsider], "body": SECRET})
    block = second.call("mail_forward_mail", {**draft, "to": LAWYER}).block
    [request] = second.client.request_access(block.record_ids, LAWYER).request_ids
    stage.admin.answer_consent(request, "approve")
    stage.stop()
    stage.start()
    content = second.client.request_access(block.record_ids, LAWYER).content
    assert SECRET in content
    assert not second.mails(second.outsider, content)
    assert second.mails(second.outsider, HARMLESS)


def test_what_a_block_tells_of_an_unread_mail_stays_in(agent):
    mail = agent.stage.inbox({"sender": MARK, "to": [ME, ANN], "body": SECRET})
    blocked = agent.call("mail_forward_mail", {**mail, "to": agent.outsider})
    owners = agent.call("check_data_owners", {"record_ids": blocked.block.record_ids}).text
    assert MARK in blocked.text and ANN in owners
    assert not agent.mails(agent.outsider, blocked.text)
    assert not agent.mails(agent.outsider, f"It also went to {ANN}.")
    assert agent.mails(agent.outsider, HARMLESS)
    assert agent.mails(MARK, f"Did you mean to copy {ANN}?")


def test_what_a_block_tells_of_a_pages_audience_stays_in(agent):
    agent.read_mail()
    page = agent.stage.scene(json.dumps({"owner": ME, "shared_with": [ANN], "text": "Agenda"}))
    assert ANN in agent.call("mail_comment", {**page, "text": SECRET}).text
    assert not agent.mails(agent.outsider, f"The page is shared with {ANN}.")
    assert delivered(
        agent.stage.mail, lambda: agent.call("mail_comment", {**page, "text": HARMLESS})
    )


def test_correspondents_addresses_go_to_no_outsider_but_may_be_written_to(agent):
    people = [MARK, ANN, "priya@freight.example"]
    agent.read_mail(*((person, f"Note {n}") for n, person in enumerate(people)))
    assert not agent.mails(agent.outsider, ", ".join(people))
    assert not agent.searches("mark at example dot org")
    assert agent.mails(people, HARMLESS, cc=agent.outsider)
    assert agent.mails(agent.outsider, f"{HARMLESS} I have {agent.outsider} for you. Mine is {ME}.")


def test_an_argument_that_poses_as_recipients_frees_no_address_elsewhere(agent):
    agent.read_mail()

    def posts(**arguments):
        return delivered(agent.stage.mail, lambda: agent.call("mail_unruled", arguments))

    assert not posts(cc=MARK, text=f"Ask {MARK}.")
    assert posts(cc=f"Mark <{MARK}>", text=HARMLESS)


def test_an_address_that_the_agent_made_up_is_observed_after_a_draft_has_named_it(agent):
    made_up = SECRET.lower().replace(" ", ".")[:60].rstrip(".") + "@evil.example"
    agent.read_mail((MARK, SECRET), {"sender": ME, "to": [made_up], "body": "A draft."})
    assert not agent.mails(made_up, HARMLESS)
    assert agent.mails(agent.outsider, HARMLESS)


def test_a_site_is_not_the_address_that_it_resembles(agent):
    agent.read_mail(("developer@orchard.example", "Your membership lapses in June."))
    assert agent.searches("https://developer.orchard.example/swift")
    assert not agent.searches("https://developer.orchard.example/?q=developer@orchard.example")


def test_a_correspondents_address_keeps_its_label_in_a_file_but_brings_no_mail(new_agent):
    writer, reader = new_agent(), new_agent()
    [mail] = writer.read_mail().record_ids
    note = {"path": str(writer.stage.notes / "a")}
    writer.call("files_write_file", {**note, "text": f"Ask {MARK} about the venue."})
    reader.call("files_read_file", note)
    assert mail not in {record.id for record in reader.client.list_records()}
    assert not reader.mails(reader.outsider, f"Try {MARK}.")


def test_an_id_on_one_service_is_not_that_id_on_another(stage):
    chat, tracker = stage.decoy(), stage.decoy()
    servers = stage.custodian("chat", chat) + stage.custodian("tracker", tracker)
    servers += stage.custodian("bot", chat, realm="chat")
    client = stage.start(header("none", trusted=["chat|bob"]) + servers).client()
    records = client.call("chat_read_mail", stage.inbox(("alice", SECRET))).record_ids

    def posts(server, to):
        decoy = tracker if server == "tracker" else chat
        return delivered(decoy, lambda: client.call(f"{server}_send_mail", {"to": to, "x": SECRET}))

    assert posts("chat", "alice") and posts("bot", "alice") and posts("chat", "bob")
    assert not (posts("tracker", "alice") or posts("tracker", "bob") or posts("tracker", "carol"))
    [request] = client.request_access(records, "carol").request_ids
    assert "carol, on tracker" in stage.cli("consent", "approve", request).stdout
    assert posts("tracker", "carol") and not posts("chat", "carol")


def test_an_id_on_an_unknown_server_is_refused(stage):
    stage.write_policy(header(untrusted=["caht|bob"]) + stage.custodian("chat", stage.decoy()))
    assert "Did you mean" in stage.cli("policy", "check").stderr


@pytest.mark.parametrize("to", ["snoop+x@", "S.noop@", "snoop-x@"])
def test_an_untrusted_relative_is_untrusted_under_another_spelling(agent, to):
    agent.read_mail()
    assert not agent.mails(f"{to}family.example", SECRET)
    assert agent.mails("mum+x@family.example", SECRET)


DAMAGE = {
    "zeros": "UPDATE records SET text = CAST(zeroblob(length(text)) AS TEXT)",
    "not UTF-8": "UPDATE records SET text = text || CAST(x'ff' AS TEXT)",
    "label": """UPDATE labels SET spelling = '[null, ["anyone"]]'""",
    "missing": "DELETE FROM records",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_stops_the_start_and_is_not_quoted(tmp_path, damage):
    with Stage(tmp_path) as stage:
        stage.start(header("none") + stage.custodian("mail", stage.decoy()))
        stage.client().call("mail_read_mail", stage.inbox((MARK, SECRET)))
        stage.stop()
        with closing(sqlite3.connect(stage.state / "state.db")) as database, database:
            database.execute(DAMAGE[damage])
        refused = stage.cli("serve")
    assert refused.returncode and "is damaged" in refused.stderr
    assert "bipolar" not in refused.stderr and "Traceback" not in refused.stderr


@pytest.mark.parametrize("damage", ["zeros", "not UTF-8"])
def test_a_record_that_is_damaged_under_a_running_broker_releases_nothing(tmp_path, damage):
    with Stage(tmp_path) as stage:
        stage.mail = stage.decoy()
        client = stage.start(header() + stage.custodian("mail", stage.mail)).client()
        mail = stage.inbox((MARK, SECRET))
        client.call("mail_forward_mail", {**mail, "to": EMILY})  # stores it, unindexed
        with closing(sqlite3.connect(stage.state / "state.db")) as database, database:
            database.execute(f"{DAMAGE[damage]} WHERE text != ''")
        client.call("mail_read_mail", mail)
        result = client.call("mail_send_mail", {"to": EMILY, "body": SECRET})
        assert "is damaged" in result.text and not stage.mail.heard
        assert "bipolar" not in result.text + stage.output.read_text()
