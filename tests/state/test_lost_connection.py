"""A connection to PostgreSQL that the broker ends while a statement is under way."""

import asyncpg
import pytest

from flowseal.places.folders import StateFolder
from flowseal.state.database import StateError
from support.workload import open_engine


async def test_a_lease_lost_between_preparing_and_running_fails_in_words(
    tmp_path, url, monkeypatch
):
    prepare = asyncpg.Connection._get_statement

    async def prepare_and_lose(connection, query, *more, **named):
        statement = await prepare(connection, query, *more, **named)
        if query == "SELECT 17":
            database.sharing.lose("its lease ran out")
        return statement

    async with await open_engine(StateFolder(tmp_path), url) as database:
        monkeypatch.setattr(asyncpg.Connection, "_get_statement", prepare_and_lose)
        with pytest.raises(StateError, match="its lease ran out"):
            await database.value("SELECT 17")
        await database.sharing.rejoin()
        assert await database.value("SELECT 18") == 18
