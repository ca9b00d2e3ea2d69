"""A new state on each engine."""

import pytest

from flowseal.places.folders import StateFolder
from support.team import shared_postgres
from support.workload import Clock, open_engine


@pytest.fixture
def url():
    return shared_postgres().new_database()


@pytest.fixture(params=["sqlite", "postgres"])
async def database(request, tmp_path):
    url = request.getfixturevalue("url") if request.param == "postgres" else None
    async with await open_engine(StateFolder(tmp_path), url) as database:
        yield database


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)
