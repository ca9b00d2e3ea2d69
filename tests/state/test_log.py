"""The log's hash chain."""

import json

import pytest

from flowseal.cli.audit.reading import Filter, as_json
from flowseal.cli.audit.report import page
from flowseal.state.log import Entry, Head, Log
from flowseal.state.settings import Settings
from flowseal.state.sqlite.engine import Sqlite


@pytest.fixture
async def log(database):
    log = Log(database)
    for number in range(5):
        await log.add(Entry("block", "s", "mail", "send", audience=(f"p{number}@x.example",)))
    return log


@pytest.mark.parametrize(
    ("tampering", "fault"),
    [
        ("UPDATE log SET event = 'allow' WHERE id = 2", "d2 was altered"),
        ("UPDATE log SET at = at + 1 WHERE id = 5", "d5 was altered"),
        ("UPDATE log SET detail = '{}' WHERE id = 3", "d3 was altered"),
        ("DELETE FROM log WHERE id = 1", "d1 is missing"),
        ("DELETE FROM log WHERE id > 3", "after d3 are missing"),
    ],
)
async def test_a_changed_or_removed_entry_is_found_even_after_more_are_added(
    log, database, tampering, fault
):
    assert (await log.verify()).fault is None
    await database.run(tampering)
    assert fault in (await log.verify()).fault
    await log.add(Entry("reset"))
    assert (await log.verify()).fault


async def set_issued(database, number):
    if isinstance(database, Sqlite):
        await database.run("UPDATE sqlite_sequence SET seq = ? WHERE name = 'log'", number)
    else:
        await database.run("UPDATE log_issued SET number = ?", number)


async def rewrite(log, database, anchor):
    """What whoever can write the folder could do: a sound chain of other entries."""
    await database.run("DELETE FROM log")
    await set_issued(database, anchor[0])
    await Settings(database).put("log anchor", json.dumps(anchor))
    for _ in range(6):
        await log.add(Entry("allow"))


@pytest.mark.parametrize("number", [0, 4, 5, 9])
async def test_a_rewritten_log_is_found_by_a_head_noted_earlier(log, database, number):
    noted = Head.read(str((await log.verify()).head))
    await log.add(Entry("reset"))
    assert (await log.verify(noted)).fault is None
    await rewrite(log, database, [number, noted.hash.hex()])
    assert (await log.verify()).fault is None
    assert (await log.verify(noted)).fault


async def test_a_log_cut_short_is_found_by_a_head_noted_earlier(log, database):
    noted = (await log.verify()).head
    await database.run("DELETE FROM log WHERE id > 3")
    await set_issued(database, 3)
    assert "after d3 are missing" in (await log.verify(noted)).fault


ILL_TYPED = [
    ("sqlite", column, value)
    for column in ("at", "session", "detail", "hash")
    for value in ("'{\"owners\": [1]}'", "x'ff'", "1e300")
]
DAMAGE = [
    *(("postgres", "at", value) for value in ("1e300", "'NaN'", "NULL")),
    *(("postgres", "detail", value) for value in ("'{\"owners\": [1]}'", "NULL")),
    *(("postgres", column, "NULL") for column in ("session", "hash")),
]


@pytest.mark.parametrize(("database", "column", "value"), ILL_TYPED + DAMAGE, indirect=["database"])
async def test_a_damaged_entry_is_reported_and_can_still_be_shown(log, database, column, value):
    await database.run(f"UPDATE log SET {column} = {value} WHERE id = 2")
    assert (await log.verify()).fault == "d2 was altered"
    assert "has been changed" in await page(log, Filter())
    assert len(json.loads(json.dumps([as_json(logged) async for logged in log.after()]))) == 5


async def test_an_entry_stays_small_however_many_it_names(log):
    await log.add(Entry("block", audience=tuple(f"{n}{'x' * 900}" for n in range(20_000))))
    audience = (await log.find(6)).entry.audience
    assert (len(audience), len(audience[0]), audience[-1]) == (101, 300, "(19900 more)")


@pytest.mark.parametrize("kept", [0, 2])
async def test_the_chain_verifies_after_old_entries_are_dropped(log, kept):
    await log.drop_before((await log.find(6 - kept)).at if kept else 1e12)
    await log.add(Entry("reset"))
    verified = await log.verify()
    assert (verified.entries, verified.first.number, verified.fault) == (kept + 1, 6 - kept, None)
