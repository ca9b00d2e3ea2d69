"""`flowseal state move` moves all of a state, or none of it."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest

from flowseal import Client
from flowseal.flow import Content, Label
from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.log import Entry
from flowseal.state.postgres import moving
from flowseal.state.tables import State, open_state
from support.rig import Rig
from support.stage import EMILY, HARMLESS, MARK, SECRET, Stage, delivered, header
from support.team import PASSWORD, shared_postgres
from support.workload import STORES, Workload, open_engine

# Runs the move, and is killed as it makes the Nth call of a function.
KILLED = """
import os, pathlib, signal, sys
from flowseal.cli import main
from flowseal.state.postgres import joining, moving
owner, name, left = eval(sys.argv[1]), sys.argv[2], [int(sys.argv[3])]
real = getattr(owner, name)
def fatal(*arguments):
    left[0] -= 1
    return real(*arguments) if left[0] else os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, fatal)
sys.argv = ["flowseal", "state", "move"]
main()
"""


@pytest.fixture
def folder(tmp_path):
    return StateFolder(tmp_path / "state")


@pytest.fixture
async def filled(folder, clock):
    """The workload that filled the folder, with what it could then read as `seen`."""
    async with await open_engine(folder) as database:
        workload = Workload(State(database, folder), clock, 5)
        await workload.run(2)
        await workload.fill()
        workload.seen = await workload.observe()
    return workload


async def seen(workload, folder, url=None):
    async with await open_engine(folder, url) as database:
        return await workload.observe(State(database, folder))


def records_in(url):
    return int(shared_postgres().ask(url, "SELECT count(*) FROM flowseal.all_records"))


async def test_a_moved_state_goes_on_as_it_would_have(filled, folder, url, clock, tmp_path):
    home = homes.make(folder, filled.seen["overview"][0][1])
    stayed = StateFolder(shutil.copytree(folder.path, tmp_path / "stayed"))
    moved = await moving.move(folder, url)
    assert (moved.aside / "state.db").exists() and not folder.database.exists()
    assert await seen(filled, folder, url) == filled.seen and home.exists()
    assert await moving.move(folder, url) is None

    start, runs = clock.now, []
    for place in ((stayed,), (folder, url)):
        async with await open_engine(*place) as database:
            clock.now, later = start, Workload(State(database, place[0]), clock, 6)
            runs.append([*await later.run(1), *(await later.observe()).items()])
    for if_stayed, after_moving in zip(*runs, strict=True):
        assert after_moving == if_stayed


async def test_no_id_is_issued_again_and_a_log_cut_short_stays_so(folder, url):
    async def issue(state):
        record = await state.records.add(Content(Label(), "Held by nothing."), "")
        return record, (await state.sessions.open("s")).id, await state.log.add(Entry("reset"))

    async with await open_engine(folder) as database:
        assert await issue(State(database, folder)) == (1, 1, "d1")
        for table in ("records", "sessions", "log"):
            await database.run(f"DELETE FROM {table}")
    await moving.move(folder, url)
    async with await open_engine(folder, url) as database:
        state = State(database, folder)
        assert "missing" in (await state.log.verify()).fault
        assert await issue(state) == (2, 2, "d2")


async def test_paths_deposits_and_leased_tokens_become_this_hosts(folder, url, tmp_path):
    async with await open_engine(folder) as database:
        state = State(database, folder)
        session, record = (
            await state.sessions.open("s"),
            await state.records.add(Content(Label(), "a"), ""),
        )
        await state.sessions.add_taint(session, [record])
        await state.stores.hold((store, record) for store in STORES)
        await state.stores.pledge(session, "files", {"/pledged": 1})
        await state.stores.note_watched(["/notes"], 7, False)
        for lease in (0, 9):
            await state.tokens.issue("s", lease)
        for store in ("file:/a\nb", b"file:/a\nb"):
            await database.run("INSERT INTO holdings (store, record) VALUES (?, ?)", store, record)
        await database.run("INSERT INTO settings VALUES ('page port', 8123)")
    await moving.move(folder, url)
    async with await open_engine(other := StateFolder(tmp_path / "other"), url) as database:
        stores = State(database, other).stores
        assert (set(await stores.load()), await stores.watched()) == (
            set(STORES[:2]),
            ([], 0, True),
        )
    async with await open_engine(folder, url) as database:
        state = State(database, folder)
        assert set(await state.stores.load()) == {*STORES, "/pledged", "file:/a\nb"}
        assert await state.stores.watched() == (["/notes"], 7, False)
        assert await state.consents.page_port() == 8123
        hosts = dict(await database.run("SELECT lease, host FROM tokens"))
        assert hosts == {0: "", 9: database.sharing.host}


@pytest.mark.parametrize(
    ("point", "is_stored"),
    [
        (("moving", "_copy", "9"), False),
        (("moving", "_note_folders", "1"), False),
        (("joining", "note_host", "1"), True),
        (("pathlib.Path", "rename", "1"), True),
    ],
)
async def test_a_move_that_is_killed_loses_nothing_and_can_be_run_again(
    filled, folder, url, point, is_stored
):
    home = homes.make(folder, 1)
    env = os.environ | {"FLOWSEAL_DATABASE": url, "FLOWSEAL_STATE": str(folder.path)}
    killed = subprocess.run([sys.executable, "-c", KILLED, *point], env=env)
    assert killed.returncode == -signal.SIGKILL
    assert bool(records_in(url)) == is_stored and await seen(filled, folder) == filled.seen
    await moving.move(folder, url)
    assert await seen(filled, folder, url) == filled.seen and home.exists()


async def test_a_state_that_was_used_after_its_copy_was_stored_is_kept(filled, folder, url):
    moved = await moving.move(folder, url)
    (moved.aside / "state.db").rename(folder.database)
    async with await open_engine(folder) as database:
        await State(database, folder).log.add(Entry("reset"))
    with pytest.raises(FlowsealError, match="createdb"):
        await moving.move(folder, url)
    assert folder.database.exists()


async def test_a_row_that_the_database_changes_undoes_the_move(filled, folder, url, tmp_path):
    async with await open_engine(StateFolder(tmp_path / "other"), url):
        pass
    shared_postgres().ask(
        url,
        "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN NEW.is_typed = NOT NEW.is_typed; RETURN NEW; END'; CREATE TRIGGER spoil "
        "BEFORE INSERT ON flowseal.all_words FOR EACH ROW EXECUTE FUNCTION spoil()",
    )
    with pytest.raises(FlowsealError, match="words did not read back"):
        await moving.move(folder, url)
    assert not records_in(url) and folder.database.exists() and not folder.host.exists()


@pytest.mark.parametrize("damage", ["log SET detail = x'ff'", "log SET at = 'noon'"])
async def test_a_damaged_state_is_not_moved(filled, folder, url, damage):
    with closing(sqlite3.connect(folder.database)) as database, database:
        database.execute(f"UPDATE {damage}")
    with pytest.raises(FlowsealError, match="is damaged: the table log"):
        await moving.move(folder, url)
    assert not records_in(url) and folder.database.exists()


async def test_the_state_is_not_held_in_memory_whole(folder, url):
    folder.path.mkdir()
    async with open_state(folder) as state, state.transaction():
        for number in range(120):
            await state.records.add(Content(Label(), f"{number:1000000}"), "")
    tracemalloc.start()
    try:
        await moving.move(folder, url)
        assert tracemalloc.get_traced_memory()[1] < 60e6 and records_in(url) == 120
    finally:
        tracemalloc.stop()


def test_a_user_moves_their_state_and_goes_on(tmp_path, url):
    def refusal(*words):
        done = stage.cli("state", *words)
        assert done.returncode and PASSWORD not in done.stderr and "Traceback" not in done.stderr
        return done.stderr

    def sends(client, to, body):
        return delivered(out, lambda: client.call("mail_send_mail", {"to": to, "body": body}))

    with Stage(tmp_path / "a") as stage, Rig(tmp_path / "b") as other:
        out, notes = stage.decoy(), stage.folder_named("notes")
        policy = (
            header("none") + stage.custodian("mail", out) + stage.server("files", write=[notes])
        )
        assert "Set FLOWSEAL_DATABASE" in refusal("move")
        assert all("state move" in refusal(*x) for x in (["migrate"], ["import", "--to", "x"]))
        stage.start(policy)
        work, note = stage.client("work"), {"path": str(notes / "n")}
        ids = work.call("mail_read_mail", stage.inbox((MARK, SECRET))).record_ids
        assert not work.call("files_write_file", {**note, "text": SECRET}).is_error
        [request] = work.request_access(ids, "lawyer@firm.example").request_ids
        stage.admin.answer_consent(request, "approve")
        token = stage.admin.issue_token("work").token

        stage.use_postgres(url)
        assert "flowseal stop" in refusal("move")
        stage.stop()
        other.use_postgres(url)
        other.start(policy)
        assert "Stop them all" in refusal("move")
        other.stop()
        strangers = homes.make(StateFolder(other.state), 1)
        del stage.env["FLOWSEAL_DATABASE"]
        head = json.loads(stage.cli("audit", "verify", "--json").stdout)
        stage.use_postgres(url)
        done = stage.cli("state", "move")
        assert (said := done.stdout), done.stderr
        assert str(next(stage.state.glob("moved-*"))) in said and "only started" in said
        assert json.loads(stage.cli("audit", "verify", "--json").stdout) == head
        assert "already" in stage.cli("state", "move").stdout

        other.start()  # It sees the same files, and the folder that was moved has not run yet.
        other.client("new").call("files_read_file", note)
        assert MARK in other.owners("new") and not strangers.exists()
        stage.start()
        with Client(token=token, state=stage.state, autostart=False) as work:
            assert not sends(work, EMILY, HARMLESS) and sends(work, "lawyer@firm.example", SECRET)
        stage.stop()
        stage.use_postgres()
        assert "other than" in refusal("move")
