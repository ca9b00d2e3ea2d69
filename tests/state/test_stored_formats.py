"""What was stored in each format opens, whole. formats/N.sql is a dump that is never edited."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flowseal.flow import ANYONE, Content, Domain, Host, Label, Person
from flowseal.flow.conversations import BEFORE_THE_UPGRADE
from flowseal.places.folders import StateFolder
from flowseal.state.postgres.moving import move
from flowseal.state.sqlite.migrations import FORMAT_VERSION
from flowseal.state.tables import open_state

MARK, EMILY = Person("mark@example.org"), Person("emily@outside.example")
LABEL = Label(MARK, frozenset({Domain("family.example"), Host("api.example", 443)}))
TOKEN = "fls_G7eG5CcIxGirfVGm5c1jT_RES3QBv-IRuQkcdXfrrmk"  # opens only the stored session


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("is_moved", [False, True], ids=["in place", "moved"])
async def test_a_stored_folder_opens_whole(tmp_path, version, is_moved, request, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((Path(__file__).parent / f"formats/{version}.sql").read_text())
    if is_moved:
        monkeypatch.setenv("FLOWSEAL_DATABASE", url := request.getfixturevalue("url"))
        await move(StateFolder(tmp_path), url)
    async with open_state(StateFolder(tmp_path)) as state:
        session = (await state.tokens.bearer(TOKEN)).session
        assert list((await state.records.contents(session.holds)).items()) == [
            (1, Content(LABEL, "A private thing.")),
            (2, Content(Label(), "sha256:00", readable=False)),
        ]
        assert await state.stores.load() == {"/notes": {1, 2}, "mail.example:993": {1, 2}}
        assert await state.consents.grants(frozenset({EMILY})) == {EMILY: {1}}
        assert await state.sent.texts(list(await state.sent.latest(frozenset({EMILY})))) == (
            ("body", "Hello"),
        )
        assert await state.sent.traces() == ({1: "span:0:1:8"} if version >= 4 else {})
        assert await state.definitions.pinned("mail") == {("tools", "send"): {"name": "send"}}
        assert await state.definitions.claims() == {("tools", "send"): "mail"}
        assert ((await state.log.verify()).entries, (await state.log.verify()).fault) == (2, None)
        assert [one.id for one in await state.conversations.nameless()] == [BEFORE_THE_UPGRADE]
        if version >= 5:
            chat = await state.sessions.find((await state.conversations.find("subagent")).session)
            [packed] = (await state.records.contents(chat.holds)).values()
            assert packed.text == "A long thing. " * 30
        assert await state.records.writers([1, 2]) == {1: {MARK}, 2: {ANYONE}}
        if version >= 6:
            assert await state.words.of(session) == (["Mail Emily."], ["DE89370400440532013000"])
            [note] = await state.records.find([Content(Label(), "A note.", writers=frozenset())])
            assert (await state.records.traceable(note)).echoes == b"8 bytes."
        [match] = await state.matches.of(2, [1])
        kept = ("A subject", ("private thing",)) if version >= 3 else ("", ())
        assert (match.origin, match.source, match.words) == ("mail.read", *kept)
