"""Old sessions leave memory and shrink on disk. Listing and resetting them needs no broker."""

import itertools
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from flowseal.broker.servers.supervisor import MOST_PASSING
from flowseal.flow import USER_ALONE, Content
from flowseal.places.folders import StateFolder
from flowseal.state.database import StateError
from flowseal.state.folder import claim
from flowseal.state.sqlite.backups import back_up
from flowseal.state.tables import open_state
from support import hooks
from support.rig import eventually
from support.stage import EMILY, HARMLESS, MARK, ME, SECRET, delivered, header

LONG = " ".join([SECRET, *(f"Row {n} of the ward's rota is unchanged." for n in range(30))])


def sql(folder, query):
    with closing(sqlite3.connect(folder / "state.db")) as database, database:
        return database.execute(query).fetchall()


def test_an_idle_session_is_compressed_comes_back_whole_and_can_be_erased(stage):
    def sends(to, body):
        return delivered(mail, lambda: client.call("mail_send_mail", {"to": to, "body": body}))

    mail = stage.decoy()
    servers = stage.custodian("mail", mail) + stage.custodian("inbox", stage.decoy())
    client = stage.start(header() + "[broker]\nidle_seconds = 0.5\n" + servers).client("old")
    read = client.call("inbox_read_mail", stage.inbox((MARK, LONG)))
    eventually(lambda: stage.sql("SELECT 1 FROM records WHERE typeof(text) = 'blob'"))
    assert SECRET in client.request_access(read.record_ids, MARK).content
    assert not sends(EMILY, SECRET) and sends(EMILY, HARMLESS) and sends(MARK, LONG)
    assert "bipolar" in stage.cli("why", f"d{stage.log('block')[-1]['id']}").stdout
    again = stage.client("new").call("inbox_read_mail", stage.inbox((MARK, LONG)))
    assert again.record_ids == read.record_ids

    stage.stop()
    stage.start(header() + "[broker]\nidle_seconds = 0.001\n" + servers)
    assert stage.admin.status().declassifier.endswith(": ready")  # it has no worker
    assert stage.admin.erase_owner(MARK).records == 1
    assert not stage.sql("SELECT 1 FROM records WHERE typeof(text) = 'blob'")
    assert not stage.sql("SELECT 1 FROM sent WHERE texts LIKE '%bipolar%'")


async def test_packing_shrinks_the_file_and_hides_no_damage(tmp_path):
    folder, contents = StateFolder(tmp_path), [Content(USER_ALONE, LONG * n) for n in range(1, 60)]
    async with open_state(folder) as state:
        async with state.transaction():
            records = [await state.records.add(one, "files.read") for one in contents]
        await state.sessions.add_taint(await state.sessions.open("old"), records)
        await state.retention.tidy()
        size = folder.database.stat().st_size
        assert not await state.packing.pack_some(before=0)
        while await state.packing.pack_some(before=float("inf")):
            pass
        await state.packing.shrink()
        assert folder.database.stat().st_size < size / 4
        state.sessions.rest(float("inf"), 1, ())
        state.records.forget_labels()
        session = await state.sessions.find("old")
        assert list((await state.records.contents(session.holds)).values()) == contents
    await back_up(folder, tmp_path / "whole")

    sql(tmp_path, "UPDATE records SET text = substr(text, 1, 40) WHERE id = 7")
    async with open_state(folder) as state:
        with pytest.raises(StateError, match="r7"):
            await state.sessions.find("old")
    with pytest.raises(StateError, match="r7"):
        await back_up(folder, tmp_path / "damaged")


def test_many_conversations_meet_no_cap_and_keep_few_sandboxes(stage):
    stage.start(header("none") + "[broker]\nmax_sessions = 1\n" + stage.server("pure"))
    with closing(hooks.Gateway(stage)) as gateway:
        for number in range(MOST_PASSING + 6):
            result = gateway.call("pure_remember", {"text": "apples"}, {"threadId": f"t{number}"})
            assert not result.get("isError")
        eventually(lambda: len(stage.admin.status().sandboxes) <= MOST_PASSING)
        assert "nothing" not in json.dumps(gateway.call("pure_recall", {}, {"threadId": "t10"}))
    origin = {"conversation": "latest", "client": "codex", "folder": "/project"}
    hooks.send(stage, phase="PHASE_START", origin=origin)
    _, first, *rest, last = stage.cli("session", "list").stdout.splitlines()
    assert first.startswith("latest") and "codex /project" in first
    assert len(rest) == 19 and "4 older" in last
    assert len(json.loads(stage.cli("session", "list", "--json").stdout)["sessions"]) == 24


def test_idle_sessions_leave_memory_and_their_joint_ones_the_disk(stage):
    def joints_left():
        origin = {"conversation": f"c{next(numbers)}", "client": "codex"}
        hooks.send(stage, phase="PHASE_START", origin=origin)
        assert not gateway.call("files_remember", {"text": "apples"}).get("isError")
        return [row["id"] for row in stage.sql("SELECT id FROM sessions WHERE name IS NULL")]

    numbers, notes = itertools.count(), stage.folder_named("notes")
    (notes / "diary").write_text(SECRET)
    idle = "[broker]\nidle_seconds = 0.2\n"
    stage.start(header("none") + idle + stage.server("files", write=[notes]))
    with closing(hooks.Gateway(stage)) as gateway:
        gateway.call("files_read_file", {"path": str(notes / "diary")})
        [first] = joints_left()
        eventually(lambda: first not in joints_left())  # which needs all references to be gone


def test_sessions_are_listed_and_reset_without_a_broker(stage):
    def listed():
        return json.loads(stage.cli("session", "list", "--json").stdout)["sessions"]

    def reset(*words):
        return json.loads(stage.cli("session", "reset", *words, "--json").stdout)

    assert listed() == [] and not stage.state.exists()
    notes = stage.folder_named("notes")
    (notes / "diary").write_text(SECRET)
    client = stage.start(header("none") + stage.server("files", write=[notes])).client("work")
    client.call("files_read_file", {"path": str(notes / "diary")})
    client.call("files_write_file", {"path": str(notes / "copy"), "text": SECRET})
    stage.stop()
    held = {"name": "work", "records": 1, "owners": {ME: 1}, "sandboxes": 0}
    assert listed() == [held | {"integrity": "weaker mode"}]
    assert stage.cli("session", "reset", "nobody").returncode == 2
    assert reset("work") == {"reset": "work", "records_in_stores": 1}
    assert reset("work", "--forget-stores")["records_in_stores"] == 0
    assert [one.get("note") for one in stage.log("reset")] == [None, "stores forgotten"]
    assert stage.cli("status").returncode == 3
    assert stage.start().owners("work") == {}
    assert stage.cli("audit", "verify").returncode == 0


def test_a_broker_that_starts_during_a_reset_waits_for_it(stage):
    def waits():
        with open("/proc/locks") as locks:
            return any("->" in line and f" {broker.pid} " in line for line in locks)

    stage.write_policy(header("none"))
    with claim(StateFolder(stage.state), briefly=True):
        stage.process = broker = subprocess.Popen(stage.argv("serve"), env=stage.env)
        eventually(waits)
    stage.output.touch()
    assert stage.cli("session", "reset", "default").returncode == 0
    eventually(lambda: stage.cli("status").returncode == 0)
