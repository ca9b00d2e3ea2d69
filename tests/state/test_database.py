"""The state's format, its migrations, and its all-or-nothing writes."""

import sqlite3
from contextlib import aclosing, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.flow import ANYONE, Content, Domain, Host, Label, Person, Subdomains
from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder
from flowseal.state.database import StateError
from flowseal.state.folder import claim
from flowseal.state.spelling import read_label, spell_label
from flowseal.state.sqlite.engine import Sqlite
from flowseal.state.sqlite.migrations import FORMAT_VERSION, MIGRATIONS
from flowseal.state.tables import State, open_state

MARKS = Content(Label(Person("mark@example.org")), "a private\0 thing")
SPOILERS = {
    "newer": f"PRAGMA user_version = {FORMAT_VERSION + 1}",
    "foreign": "CREATE TABLE recipes (x)",
    "incomplete": "DROP TABLE holdings",
}
NAMES, PORTS = st.text(), st.integers(1, 65535)
PARTIES = st.one_of(
    st.builds(Person, NAMES, NAMES),
    st.builds(Domain, NAMES),
    st.builds(Host, NAMES, PORTS),
    st.builds(Subdomains, NAMES, PORTS),
    st.just(ANYONE),
)


@given(st.builds(Label, st.none() | st.builds(Person, NAMES, NAMES), st.frozensets(PARTIES)))
def test_a_label_reads_back_as_it_was_written(label):
    assert read_label(spell_label(label)) == label


async def test_a_migration_keeps_what_was_stored_and_a_failed_one_changes_nothing(tmp_path):
    path = tmp_path / "state.db"
    async with open_state(StateFolder(path.parent)) as state:
        record = await state.records.add(MARKS, "mail.read")
    with pytest.raises(StateError):
        Sqlite(path, [*MIGRATIONS, "DELETE FROM records; NONSENSE"])
    async with open_state(StateFolder(path.parent)) as state:
        assert await state.records.contents([record]) == {record: MARKS}
    async with aclosing(Sqlite(path, [*MIGRATIONS, "ALTER TABLE records ADD extra"])) as database:
        assert await database.value("PRAGMA user_version") == FORMAT_VERSION + 1
        assert await database.value("SELECT text FROM records") == MARKS.text


async def spoil(path, kind):
    if kind == "foreign":
        path.unlink()
    if kind in SPOILERS:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("PRAGMA journal_mode = WAL")
            other.execute(SPOILERS[kind])
            return {file.name: file.read_bytes() for file in path.parent.iterdir()}
    async with open_state(StateFolder(path.parent)) as state:
        await state.records.add(MARKS, "mail.read")
        files = {file.name: file.read_bytes() for file in path.parent.iterdir()}
    files[path.name] = {"garbage": b"not a database" * 100, "empty": b""}[kind]
    path.write_bytes(files[path.name])
    return files


@pytest.mark.parametrize("crashed", [False, True])
@pytest.mark.parametrize("kind", [*SPOILERS, "garbage", "empty"])
async def test_a_database_that_is_not_ours_to_read_is_refused_untouched(tmp_path, kind, crashed):
    path = tmp_path / "state.db"
    await Sqlite(path).aclose()
    while_open = await spoil(path, kind)
    for name, content in while_open.items() if crashed else ():
        (tmp_path / name).write_bytes(content)
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(StateError, match="--state"):
        Sqlite(path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_journal_with_no_database_is_not_taken_for_a_new_folder(tmp_path):
    (tmp_path / "state.db-wal").write_bytes(b"all the latest labels")
    with pytest.raises(StateError, match="missing"):
        Sqlite(tmp_path / "state.db")
    assert [file.name for file in tmp_path.iterdir()] == ["state.db-wal"]


async def test_a_transaction_that_fails_leaves_nothing_on_disk_or_in_memory(database, tmp_path):
    state = State(database, StateFolder(tmp_path))
    session = await state.sessions.open("default")
    with pytest.raises(StateError):
        async with state.transaction():
            await state.sessions.add_taint(session, [await state.records.add(MARKS, "")])
            await database.run("INSERT INTO sessions (name) VALUES ('default')")
    assert not session.holds and not await state.records.find([MARKS])
    assert await state.sessions.add_taint(session, [await state.records.add(MARKS, "")])


async def test_a_record_that_was_altered_is_not_given_out(database, tmp_path):
    records = State(database, StateFolder(tmp_path)).records
    record = await records.add(MARKS, "")
    assert await records.contents([record]) == {record: MARKS}
    await database.run("UPDATE records SET text = ?", "another thing")
    with pytest.raises(StateError, match="not as it was stored"):
        await records.contents([record])


async def test_taint_that_could_not_be_written_is_not_believed(tmp_path):
    async with aclosing(Sqlite(tmp_path / "state.db")) as database:
        state = State(database, StateFolder(tmp_path))
        session = (await state.tokens.bearer(await state.tokens.issue("default"))).session
        await database.run("PRAGMA max_page_count = 40")
        with pytest.raises(StateError, match="full"):
            async with state.transaction():
                await state.sessions.add_taint(session, [await state.records.add(MARKS, "")])
                await state.records.add(Content(Label(), "x" * 1_000_000), "")
        assert not session.holds
        assert await state.sessions.add_taint(session, [await state.records.add(MARKS, "")])
        assert list(session.by_label) == [MARKS.label]


def test_a_shared_folder_is_not_taken_for_the_state(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(UsageError, match="folder of its own"), claim(StateFolder(tmp_path)):
        pass
    assert tmp_path.stat().st_mode & 0o7777 == 0o1777
