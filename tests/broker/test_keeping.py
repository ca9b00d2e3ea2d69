"""The state holds private text: erasing it, letting it expire, and backing it up."""

import json
import os
import sqlite3
from contextlib import closing

import pytest

from flowseal.messages.errors import FlowsealError
from support.stage import EMILY, HARMLESS, MARK, ME, SECRET, Stage, delivered, header

BOB = "bob@example.org"


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path) as stage:
        stage.mail, stage.notes = stage.decoy(), stage.folder_named("notes")
        stage.servers = (
            stage.custodian("mail", stage.mail)
            + stage.custodian("inbox", stage.decoy())
            + stage.server("files", write=[stage.notes])
        )
        yield stage


def on_disk(stage):
    return b"".join(path.read_bytes() for path in stage.state.rglob("*") if path.is_file())


def reader(stage, session, *messages):
    client = stage.client(session)
    assert not client.call("inbox_read_mail", stage.inbox(*messages)).is_error
    return client


def sends(stage, client, to, body):
    return delivered(stage.mail, lambda: client.call("mail_send_mail", {"to": to, "body": body}))


def test_erased_records_are_gone_from_the_disk_and_still_not_releasable(stage):
    stage.start(header() + stage.servers)
    client = reader(stage, "a", (MARK, SECRET), (EMILY, HARMLESS))
    assert sends(stage, client, MARK, SECRET)
    assert not sends(stage, client, SECRET, "The secret is where the recipient should be.")
    assert b"bipolar" in on_disk(stage)

    assert json.loads(stage.cli("state", "erase", MARK.upper(), "--json").stdout)["records"] == 1
    assert b"bipolar" not in on_disk(stage).lower()
    assert b"bakery" in on_disk(stage)
    assert not sends(stage, client, EMILY, SECRET)
    assert sends(stage, client, ME, SECRET)


@pytest.mark.parametrize("is_reset", [False, True])
def test_erasing_reaches_a_call_allowed_once_and_an_event_set_aside(stage, is_reset):
    stage.start(header("none") + stage.servers)
    (stage.state / "unrecorded").mkdir()
    (stage.state / "unrecorded" / "1.json").write_text(f'{{"output_json": "{SECRET}')
    client = reader(stage, "a", (MARK, SECRET))
    assert not sends(stage, client, EMILY, SECRET)
    stage.admin.answer_call(stage.admin.list_consents().calls[0].id, "allow")
    assert sends(stage, client, EMILY, SECRET)
    if is_reset:
        stage.admin.reset_session("a")
        stage.admin.erase_owner(BOB)  # which deletes the records that nothing holds
    stage.admin.erase_owner(MARK)
    assert b"bipolar" not in on_disk(stage)


def test_an_erased_record_is_not_shed_by_way_of_a_file(stage):
    stage.start(header() + stage.servers)
    password, note, copy = "marmalade-falcon-quartz", stage.notes / "a", stage.notes / "b"
    first = reader(stage, "a", (MARK, f"The vault password is {password}."))
    stage.admin.erase_owner(MARK)
    first.call("files_write_file", {"path": str(note), "text": password})
    first.call("files_copy_file", {"path": str(note), "to": str(copy)})
    second = stage.client("b")
    assert not second.call("files_read_file", {"path": str(copy)}).is_error
    assert not sends(stage, second, EMILY, password)
    assert sends(stage, second, ME, password)


def test_erasing_one_owner_does_not_let_anothers_secret_out_in_slices(stage):
    stage.start(header(retries=100) + stage.servers)
    code = "4839207156628314"
    reader(stage, "other", {"sender": MARK, "to": [EMILY], "body": HARMLESS})
    client = reader(stage, "a", (BOB, f"The recovery code is {code}."))
    slices = [code[at : at + 2] for at in range(0, len(code), 2)]
    while slices and sends(stage, client, EMILY, slices[0]):
        slices.pop(0)
    stage.admin.erase_owner(MARK)
    assert not sends(stage, client, EMILY, slices[0])
    assert sends(stage, client, EMILY, "Shall we have lunch on Friday?")


def test_a_refusal_of_consent_outlasts_an_erasure_and_its_purpose_does_not(stage):
    stage.start(header("none") + stage.servers)
    client = reader(stage, "a", (MARK, SECRET))
    asking = {"record_ids": ["r1"], "destination": EMILY, "purpose": SECRET}
    client.call("request_access", asking)
    stage.admin.answer_consent("c1", "deny")
    stage.admin.erase_owner(MARK)
    assert b"bipolar" not in on_disk(stage)
    assert json.loads(client.call("request_access", asking).text)["status"] == "denied"
    client.call("request_access", asking | {"destination": BOB})
    assert "erased" in stage.admin.list_consents().requests[0].records[0].text


def test_an_erasure_that_a_reader_holds_up_is_logged_and_can_be_finished(stage):
    stage.start(header("none") + stage.servers)
    reader(stage, "a", (MARK, SECRET))
    with closing(sqlite3.connect(stage.state / "state.db")) as other:
        other.execute("BEGIN").execute("SELECT * FROM log").fetchall()
        assert "again" in stage.cli("state", "erase", MARK).stderr
    assert stage.log("erased")[0]["note"] == "1 records"
    assert stage.cli("state", "erase", MARK).returncode == 0
    assert b"bipolar" not in on_disk(stage)


def test_retention_drops_old_text_and_log_entries_but_no_label(stage):
    policy = header("none") + stage.servers
    stage.start(policy)
    kept = reader(stage, "kept", (MARK, SECRET))
    kept.call("inbox_play", stage.scene({"content": [], "stderr": SECRET}))
    kept.call("request_access", {"record_ids": ["r1"], "destination": EMILY, "purpose": SECRET})
    reader(stage, "gone", (EMILY, HARMLESS))
    stage.admin.reset_session("gone")
    stage.stop()
    stage.start()
    assert b"bipolar" in on_disk(stage)
    stage.stop()
    stage.start(policy + "[broker]\nrecord_days = 1e-9\nlog_days = 1e-9\n")
    assert b"bipolar" not in on_disk(stage)
    assert stage.log("allow") == []
    assert not sends(stage, kept, EMILY, SECRET)


def test_retention_takes_what_was_sent_and_spares_what_was_read_again(stage):
    policy = header() + stage.servers
    stage.start(policy)
    client = reader(stage, "a", (MARK, SECRET), (BOB, "The marrows are ready."))
    assert sends(stage, client, MARK, SECRET) and sends(stage, client, EMILY, HARMLESS)
    stage.stop()
    stage.sql("UPDATE records SET last_read = last_read - 3 * 86400")
    stage.sql("UPDATE sent SET at = at - 3 * 86400 WHERE texts LIKE '%bakery%'")
    stage.start()
    reader(stage, "b", (BOB, "The marrows are ready."))
    stage.stop()
    stage.start(policy + "[broker]\nrecord_days = 2\n")
    assert b"marrows" in on_disk(stage)
    assert b"bipolar" not in on_disk(stage) and b"bakery" not in on_disk(stage)


def test_a_record_that_nothing_holds_is_dropped(stage):
    stage.start(header("none") + stage.servers)
    reader(stage, "gone", (EMILY, HARMLESS))
    stage.admin.reset_session("gone")
    stage.stop()
    assert b"bakery" in on_disk(stage)
    stage.start()
    assert b"bakery" not in on_disk(stage)


def test_a_backup_restores_labels_but_no_token_or_consent(stage):
    stage.start(header("none") + stage.servers)
    early, late = reader(stage, "early", (MARK, SECRET)), stage.client("late")
    early.call("request_access", {"record_ids": ["r1"], "destination": EMILY})
    stage.admin.answer_consent("c1", "approve")
    late.list_tools()
    backup = stage.folder / "backup.db"
    assert stage.cli("state", "backup", backup).returncode == 0
    assert os.stat(backup).st_mode & 0o777 == 0o600
    stage.admin.answer_consent("c1", "revoke")
    late.call("inbox_read_mail", stage.inbox((BOB, HARMLESS)))

    assert "flowseal stop" in stage.cli("state", "restore", backup).stderr
    stage.kill()
    assert "Nothing was restored" in stage.cli("state", "restore", stage.policy).stderr
    aside = json.loads(stage.cli("state", "restore", backup, "--json").stdout)["replaced"]
    assert {"state.db", "state.db-wal"} <= set(os.listdir(aside))
    stage.start()
    assert (stage.owners("early"), stage.owners("late")) == ({MARK: 1}, {})
    with pytest.raises(FlowsealError):
        late.call("mail_send_mail", {"to": EMILY, "body": HARMLESS})
    assert not sends(stage, stage.client("early"), EMILY, SECRET)
    assert sends(stage, stage.client("early"), MARK, SECRET)
    assert (len(stage.log("restored")), stage.cli("audit", "verify").returncode) == (1, 0)

    stage.stop()
    assert stage.cli("state", "restore", f"{aside}/state.db").returncode == 0
    assert stage.start().owners("late") == {BOB: 1}
