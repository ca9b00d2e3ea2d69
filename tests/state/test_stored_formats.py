"""What was stored in each format opens, whole. formats/N.sql is a dump that is never edited."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flowseal.flow import Content, Domain, Host, Label, Person
from flowseal.state.migrations import FORMAT_VERSION
from flowseal.state.tables import State

MARK, EMILY = Person("mark@example.org"), Person("emily@outside.example")
LABEL = Label(MARK, frozenset({Domain("family.example"), Host("api.example", 443)}))
TOKEN = "fls_G7eG5CcIxGirfVGm5c1jT_RES3QBv-IRuQkcdXfrrmk"  # opens only the stored session


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_folder_opens_whole(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((Path(__file__).parent / f"formats/{version}.sql").read_text())
    with closing(State(tmp_path / "state.db")) as state:
        state.stores.load()
        session = state.sessions.for_token(TOKEN)
        assert list(state.records.contents(session.order)) == [
            (1, Content(LABEL, "A private thing.")),
            (2, Content(Label(), "sha256:00", readable=False)),
        ]
        assert state.stores.held_in(["/notes"]) == {1, 2}
        assert state.consents.grants(frozenset({EMILY})) == {EMILY: {1}}
        assert state.sent.texts(list(state.sent.latest(frozenset({EMILY})))) == (("body", "Hello"),)
        assert state.definitions.pinned("mail") == {("tools", "send"): {"name": "send"}}
        assert state.definitions.claims() == {("tools", "send"): "mail"}
        assert (state.log.verify().entries, state.log.verify().fault) == (2, None)
