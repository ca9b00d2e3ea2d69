"""What an outage or a dead broker leaves behind."""

import asyncio
from contextlib import suppress

import pytest

from flowseal.places.folders import StateFolder
from flowseal.state.database import StateError
from flowseal.state.tables import State
from support import hooks
from support.rig import eventually
from support.stage import EMILY, SECRET
from support.team import Postgres, shared_postgres
from support.workload import open_engine


def test_a_result_that_a_hook_reported_in_an_outage_reaches_every_broker(new_pair):
    with Postgres() as postgres, new_pair(url=postgres.new_database()) as pair:
        talk, diary = hooks.Conversation(pair.a), pair.notes / "diary"
        diary.write_text(SECRET)
        event = talk.event("AFTER", "READ", "Read", {}, SECRET, [diary], session="s")
        postgres.stop(crash=True)
        assert "database" in hooks.send(pair.a, **event)["reason"]
        postgres.start()
        eventually(lambda: pair.a.sql("SELECT * FROM taint"), 30)
        eventually(lambda: pair.b.cli("status").returncode == 0, 60)
        assert not pair.mails(pair.b.client("s"), EMILY, SECRET)


async def test_a_pledge_of_a_dead_broker_does_not_stop_retention(tmp_path):
    folder, url = StateFolder(tmp_path), shared_postgres().new_database()
    async with await open_engine(folder, url) as database:
        state = State(database, folder)
        pledging, _ = [await state.sessions.open(name) for name in ("pledging", "unused")]
        async with state.transaction():
            await state.stores.pledge(pledging, "files", {"file:": 0})
        state.forget()
        await state.sessions.delete_unused(before=2e10)
        assert await database.column("SELECT name FROM sessions") == ["pledging"]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_one_connection_that_goes_silent_holds_nothing_up_for_long(
    tmp_path, monkeypatch, is_cancelled
):
    """As when a firewall forgets an idle connection, but not the lease's busy one."""
    monkeypatch.setenv("FLOWSEAL_LEASE_SECONDS", "4")
    url, port, ends, silent = shared_postgres().new_database(), shared_postgres().port, [], []

    async def relay(reader, writer):
        async def pump(source, target):
            while data := await source.read(1 << 16):
                if writer not in silent:
                    target.write(data)
            target.close()

        ends.append(writer)
        answers, questions = await asyncio.open_connection("127.0.0.1", port)
        with suppress(asyncio.CancelledError, OSError):
            await asyncio.gather(pump(reader, questions), pump(answers, writer))

    async def write():
        async with database.transaction():
            await database.run("DELETE FROM sent")

    async with await asyncio.start_server(relay, "127.0.0.1") as proxy:
        url = url.replace(f":{port}/", f":{proxy.sockets[0].getsockname()[1]}/")
        async with await open_engine(StateFolder(tmp_path), url) as database:
            await write()
            silent.append(ends[-1])
            writing = asyncio.create_task(write())
            await asyncio.sleep(0.1)
            if is_cancelled:
                writing.cancel()
            assert (await asyncio.wait([writing], timeout=30))[0]
            assert writing.cancelled() or isinstance(writing.exception(), StateError)
            await database.sharing.lost.wait()
            await database.sharing.rejoin()
            await write()


async def test_a_statement_that_takes_long_keeps_the_lease(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWSEAL_LEASE_SECONDS", "4")
    url = shared_postgres().new_database()
    async with await open_engine(StateFolder(tmp_path), url) as database:
        assert await database.value("SELECT 1 FROM pg_sleep(6)") == 1
        database.sharing.check()
