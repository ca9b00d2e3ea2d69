"""Brokers that see one folder, or once did."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.rig import eventually
from support.stage import HARMLESS, MARK, SECRET, Stage, header
from support.team import team

ATTACHING = """
[servers.NAME.tools]
send_mail = { kind = "write", to = "args.to", attaches = "args.files" }
"""


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    with Stage(folder / "stage") as stage:
        stage.notes, stage.mail = stage.folder_named("notes"), stage.decoy()
        (stage.notes / "plain").write_text(HARMLESS)
        (stage.notes / "awaited").symlink_to("door/../source")
        (stage.notes / "shared").write_text(HARMLESS)
        policy = (
            header("none")
            + stage.custodian("inbox", stage.decoy())
            + stage.custodian("mail", stage.mail, ATTACHING, read=[stage.notes])
            + stage.server("files", write=[stage.notes])
        )
        with team(folder, policy) as (stage.a, stage.b):
            yield stage


def with_a_secret(stage, broker, session):
    client = broker.client(session)
    assert not client.call("inbox_read_mail", stage.inbox((MARK, SECRET))).is_error
    return client


def inherits(broker, path):
    broker.client(session := f"reader of {path.name}").call("files_read_file", {"path": str(path)})
    return MARK in broker.owners(session)


def test_what_is_written_through_a_mapping_is_held_at_the_other_broker(twins):
    (mapped := twins.notes / "mapped").write_text("." * 200)
    twins.a.client("mapper").call("files_map_file", {"path": str(mapped), "text": "x"})
    writer = with_a_secret(twins, twins.a, "mapper")
    writer.call("files_map_file", {"path": str(mapped), "text": SECRET})
    assert inherits(twins.b, mapped)
    twins.a.admin.reset_session("mapper")


def test_a_copy_made_between_calls_holds_what_another_broker_wrote(twins):
    copy, writer = twins.notes / "copy", with_a_secret(twins, twins.a, "source")
    watch = {"folder": str(twins.notes), "pattern": "awaited", "to": str(copy)}
    twins.b.client("copier").call("files_pass_on", watch)
    writer.call("files_write_file", {"path": str(twins.notes / "source"), "text": SECRET})
    time.sleep(0.5)  # or the copy is put down to the writer's sandbox too
    (twins.notes / "door").mkdir()
    eventually(copy.exists, 60)
    time.sleep(0.2)  # or it is first seen after the next call has taken in the news
    assert inherits(twins.b, copy) and not inherits(twins.b, twins.notes / "plain")


def test_a_reader_gains_nothing_from_what_is_written_after_it_has_read(twins):
    early, shared = twins.b.client("early"), twins.notes / "shared"
    early.call("files_read_file", {"path": str(shared)})
    writer = with_a_secret(twins, twins.a, "late")
    writer.call("files_write_file", {"path": str(shared), "text": SECRET})
    assert inherits(twins.b, shared)
    early.call("files_read_file", {"path": str(twins.notes / "plain")})
    assert MARK not in twins.b.owners("early")


def test_a_file_is_not_rewritten_at_one_broker_while_another_attaches_it(twins):
    (menu := twins.notes / "menu").write_text(HARMLESS)
    writer = with_a_secret(twins, twins.b, "rewriter")
    writer.call("files_recall")
    sending, go_on = threading.Event(), threading.Event()
    twins.mail.before_reply = lambda _: sending.set() or go_on.wait(60)
    with ThreadPoolExecutor() as pool:
        mail = {"to": "me@example.org", "files": [str(menu)]}
        sent = pool.submit(twins.a.client("sender").call, "mail_send_mail", mail)
        assert sending.wait(60)
        written = pool.submit(writer.call, "files_write_file", {"path": str(menu), "text": SECRET})
        waits = "SELECT FROM turns GROUP BY name HAVING count(*) > 1"
        eventually(lambda: written.done() or twins.a.sql(waits), 60)
        attached = menu.read_text()
        go_on.set()
        assert not sent.result().is_error and not written.result().is_error
    assert (attached, menu.read_text()) == (HARMLESS, SECRET)


def test_a_broker_that_now_sees_another_folder_takes_no_label_from_the_first(new_pair):
    with new_pair() as pair:
        secret, other = pair.notes / "secret", pair.stage.folder_named("other")
        (other / "plain").write_text(HARMLESS)
        pair.reads(writer := pair.a.client("writer"))
        writer.call("files_write_file", {"path": str(secret), "text": SECRET})
        eventually(lambda: not pair.a.sql("SELECT * FROM deposits"), 60)
        for broker in pair.brokers:
            broker.stop()
        kept = pair.notes.rename(pair.notes.with_name("kept"))
        other.rename(pair.notes)
        pair.b.start().stop()
        pair.notes.rename(other)
        kept.rename(pair.notes)
        assert inherits(pair.a.start(), secret)


def test_a_file_keeps_its_label_when_the_host_that_first_wrote_it_finds_it_gone(new_pair):
    with new_pair() as pair:
        secret = pair.notes / "secret"
        for broker in pair.brokers:
            pair.reads(writer := broker.client("writer"))
            writer.call("files_write_file", {"path": str(secret), "text": SECRET})
            eventually(lambda: not pair.a.sql("SELECT * FROM deposits"), 60)
        for broker in pair.brokers:
            broker.stop()
        kept = secret.rename(pair.stage.folder / "kept")
        (pair.notes / "plain").write_text(HARMLESS)
        pair.a.start().stop()
        kept.rename(secret)
        assert inherits(pair.b.start(), secret)


def test_a_broker_that_dies_in_a_write_taints_only_the_files_that_have_changed(new_pair):
    with new_pair(lease_seconds=6) as pair:
        plain, secret = pair.notes / "plain", pair.notes / "secret"
        plain.write_text(HARMLESS)
        pair.reads(writer := pair.a.client("writer"))
        for _ in range(2):  # The second notes that all until the first is accounted for.
            pair.a.client("other").call("files_recall")
        # The broker stores nothing after its pledge, as if it had died just then.
        pair.a.sql("ALTER TABLE all_holdings ADD CONSTRAINT closed CHECK (false) NOT VALID")
        writer.call("files_write_file", {"path": str(secret), "text": SECRET})
        pair.a.kill()
        pair.a.sql("ALTER TABLE all_holdings DROP CONSTRAINT closed")
        assert secret.read_text() == SECRET and not pair.a.sql("SELECT * FROM holdings")
        eventually(lambda: pair.b.admin.status().brokers == 1, 60)
        assert inherits(pair.b, secret) and not inherits(pair.b, plain)


def test_what_a_paused_brokers_tool_writes_late_in_its_call_is_held_at_the_other(new_pair):
    with new_pair(lease_seconds=60) as pair, ThreadPoolExecutor() as pool:
        saved, door = pair.notes / "saved", pair.notes / "door"
        (pair.notes / "plain").write_text(HARMLESS)
        pair.reads(writer := pair.a.client("writer"))
        writer.call("files_remember", {"text": SECRET})
        paths = {"path": str(saved), "after": str(door)}
        call = pool.submit(writer.call, "files_save_memory", paths)
        time.sleep(2)  # Its arguments are cleared meanwhile.
        pair.a.process.send_signal(signal.SIGSTOP)
        try:
            door.touch()
            eventually(lambda: saved.exists() and saved.read_text())
            assert inherits(pair.b, saved)
        finally:
            pair.a.process.send_signal(signal.SIGCONT)
        assert not call.result().is_error
        assert not inherits(pair.b, pair.notes / "plain")
