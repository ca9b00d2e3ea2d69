"""PostgreSQL answers as SQLite does, and keeps each person's rows from the others."""

import asyncpg
import pytest

from flowseal.flow import Content, Label
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.postgres.connections import connect
from flowseal.state.postgres.schema import TABLES
from flowseal.state.tables import State
from support.team import PASSWORD, shared_postgres
from support.workload import DELETING, MARK, Workload, open_engine

MARKS = Content(Label(MARK), "A private thing.")


@pytest.mark.parametrize("seed", range(2))
async def test_both_engines_give_the_same_answers(tmp_path, url, clock, seed):
    start, runs = clock.now, []
    for folder, where in ((StateFolder(tmp_path / "a"), None), (StateFolder(tmp_path / "b"), url)):
        async with await open_engine(folder, where) as database:
            clock.now, answers = start, []
            workload = Workload(State(database, folder), clock, seed)
            for without in (DELETING, (), DELETING, ()):
                answers += await workload.run(3 if without else 1, without)
                answers += (await workload.observe()).items()
            await workload.state.retention.scrub()
            runs.append(answers)
    for on_sqlite, on_postgres in zip(*runs, strict=True):
        assert on_postgres == on_sqlite


async def test_both_engines_have_the_same_tables_and_columns(tmp_path, url):
    async with await open_engine(StateFolder(tmp_path / "a")) as sqlite:
        theirs = await sqlite.run(
            "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c "
            "WHERE t.type IN ('table', 'view') AND t.name != 'sqlite_sequence' ORDER BY 1, cid"
        )
    async with await open_engine(StateFolder(tmp_path / "b"), url) as postgres:
        ours = await postgres.run(
            "SELECT table_name::text, column_name::text FROM information_schema.views "
            "JOIN information_schema.columns USING (table_schema, table_name) "
            "WHERE table_schema = 'flowseal' AND column_name != 'rowid' "
            "ORDER BY 1, ordinal_position"
        )
    assert list(map(tuple, ours)) == theirs


async def rows_of(database):
    return {name: sorted(map(repr, await database.run(f"SELECT * FROM {name}"))) for name in TABLES}


@pytest.mark.parametrize("account", ["owner", "superuser"])
async def test_people_neither_see_nor_change_each_others_rows(tmp_path, url, clock, account):
    if account == "superuser":
        shared_postgres().ask(url, f"CREATE USER boss SUPERUSER PASSWORD '{PASSWORD}'")
        url = url.replace("//team:", "//boss:")
    folder = StateFolder(tmp_path)
    async with await open_engine(folder, url) as users:
        anns, bobs = await users.of_person("ann@example.org"), await users.of_person("bob@x.org")
        filled = []
        for database in (users, anns):
            assert not any((await rows_of(database)).values())
            # With one seed, so that equal names, texts and digests would meet.
            workload = Workload(State(database, folder), clock, 1)
            await workload.fill()
            filled.append(await rows_of(database))
            assert [name for name, rows in filled[-1].items() if not rows] == []
        assert not any((await rows_of(bobs)).values())

        asked = await workload.observe(State(bobs, folder))  # with Ann's ids and tokens
        assert not any([*asked["tokens"], *asked["people"], *asked["consents"], *asked["contents"]])
        await Workload(State(bobs, folder), clock, 1).run(2)
        for name in reversed(TABLES):
            await bobs.run(f"DELETE FROM {name}")
        assert [await rows_of(users), await rows_of(anns)] == filled

    nobodys = await connect(url, 60)
    for name in TABLES:
        with pytest.raises(asyncpg.PostgresError, match=r"flowseal\.person"):
            await nobodys.fetch(f"SELECT * FROM {name}")
    await nobodys.close()


async def test_a_second_host_follows_taint_deposits_and_resets(tmp_path, url):
    here, there = StateFolder(tmp_path / "a"), StateFolder(tmp_path / "b")
    async with await open_engine(here, url) as ours, await open_engine(there, url) as theirs:
        a, b = State(ours, here), State(theirs, there)
        session, same = await a.sessions.open("work"), await b.sessions.open("work")
        home = homes.make(there, same.id)
        async with a.transaction():
            await a.sessions.add_taint(session, [record := await a.records.add(MARKS, "")])
            await a.stores.pledge(session, "mail", {"mail.example:993": 1, "/notes": 1})
        await b.catch_up()
        [pledge] = await b.stores.pledged_elsewhere()
        assert (set(same.holds), await b.stores.at_stake(pledge)) == ({record}, {record})
        await a.relay.leave({b"address": "word"})
        assert [await b.relay.take([b"address"]) for _ in "12"] == [{b"address": "word"}, {}]
        await b.sessions.remove_stale_homes()
        assert home.exists()
        await a.sessions.reset(session)
        await b.sessions.remove_stale_homes()
        assert not home.exists()
