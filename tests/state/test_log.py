"""The log's hash chain."""

import json
from contextlib import closing

import pytest

from flowseal.cli.audit.reading import as_json
from flowseal.cli.audit.report import page
from flowseal.state.log import Entry, Head
from flowseal.state.tables import State


@pytest.fixture
def state(tmp_path):
    with closing(State(tmp_path / "state.db")) as state:
        for number in range(5):
            state.log.add(Entry("block", "s", "mail", "send", audience=(f"p{number}@x.example",)))
        yield state


@pytest.mark.parametrize(
    ("tampering", "fault"),
    [
        ("UPDATE log SET event = 'allow' WHERE id = 2", "d2 was altered"),
        ("UPDATE log SET at = at + 1 WHERE id = 5", "d5 was altered"),
        ("UPDATE log SET detail = x'ff' WHERE id = 3", "d3 was altered"),
        ("DELETE FROM log WHERE id = 1", "d1 is missing"),
        ("DELETE FROM log WHERE id > 3", "after d3 are missing"),
    ],
)
def test_a_changed_or_removed_entry_is_found_even_after_more_are_added(state, tampering, fault):
    assert state.log.verify().fault is None
    state.database.run(tampering)
    assert fault in state.log.verify().fault
    state.log.add(Entry("reset"))
    assert state.log.verify().fault


def rewrite(state, anchor):
    """What whoever can write the folder could do: a sound chain of other entries."""
    state.database.run("DELETE FROM log")
    state.database.run("UPDATE sqlite_sequence SET seq = ? WHERE name = 'log'", anchor[0])
    state.database.run("REPLACE INTO settings VALUES ('log anchor', ?)", json.dumps(anchor))
    for _ in range(6):
        state.log.add(Entry("allow"))


@pytest.mark.parametrize("number", [0, 4, 5, 9])
def test_a_rewritten_log_is_found_by_a_head_noted_earlier(state, number):
    noted = Head.read(str(state.log.verify().head))
    state.log.add(Entry("reset"))
    assert state.log.verify(noted).fault is None
    rewrite(state, [number, noted.hash.hex()])
    assert state.log.verify().fault is None
    assert state.log.verify(noted).fault


def test_a_log_cut_short_is_found_by_a_head_noted_earlier(state):
    noted = state.log.verify().head
    state.database.run("DELETE FROM log WHERE id > 3")
    state.database.run("UPDATE sqlite_sequence SET seq = 3 WHERE name = 'log'")
    assert "after d3 are missing" in state.log.verify(noted).fault


@pytest.mark.parametrize("column", ["at", "session", "detail", "hash"])
@pytest.mark.parametrize("value", ["'{\"owners\": [1]}'", "x'ff'", "1e300"])
def test_a_damaged_entry_is_reported_and_can_still_be_shown(state, column, value):
    state.database.run(f"UPDATE log SET {column} = {value} WHERE id = 2")
    assert state.log.verify().fault == "d2 was altered"
    assert "has been changed" in page(state.log.after(), state.log.verify())
    assert len(json.loads(json.dumps(list(map(as_json, state.log.after()))))) == 5


def test_an_entry_stays_small_however_many_it_names(state):
    state.log.add(Entry("block", audience=tuple(f"{n}{'x' * 900}" for n in range(20_000))))
    audience = state.log.find(6).entry.audience
    assert (len(audience), len(audience[0]), audience[-1]) == (101, 300, "(19900 more)")


@pytest.mark.parametrize("kept", [0, 2])
def test_the_chain_verifies_after_old_entries_are_dropped(state, kept):
    state.log.drop_before(state.log.find(6 - kept).at if kept else 1e12)
    state.log.add(Entry("reset"))
    verified = state.log.verify()
    assert (verified.entries, verified.first.number, verified.fault) == (kept + 1, 6 - kept, None)
