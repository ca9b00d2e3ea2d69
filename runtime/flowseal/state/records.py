"""Records. Equal content with an equal label is one record, whichever session read it."""

import time
from collections.abc import Iterable
from typing import NoReturn

from flowseal.flow import Content, Label, Parties, RecordId
from flowseal.flow.integrity.tracing import Text, common_echoes
from flowseal.state.damage import IS_PACKED, RECORD, whole_text
from flowseal.state.database import AMONG, Database, damaged
from flowseal.state.spelling import read_label, read_writers, record_digest, spell_label

LABEL_ORIGIN = "the label of another record"
SWAYED_ORIGIN = "an agent that had read untrusted text"
# PostgreSQL indexes only a spelling's start.
_LABEL = (
    "SELECT id FROM labels WHERE spelling = ?1 AND substr(spelling, 1, 400) = substr(?1, 1, 400)"
)

_Stated = tuple[Label, Parties]  # and the writers


def show_id(record: RecordId) -> str:
    return f"r{record}"


def read_id(shown: str, prefix: str = "r") -> int | None:
    """The number in an id such as r17, in any case and with or without its letter."""
    digits = shown.strip().lower().removeprefix(prefix)
    return int(digits) if digits.isascii() and digits.isdecimal() and len(digits) < 18 else None


class Records:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._labels: dict[RecordId, _Stated] = {}
        self._by_spelling: dict[str, _Stated] = {}

    async def add(
        self, content: Content, origin: str, source: str = "", echoes: bytes = b""
    ) -> RecordId:
        """`origin` names the server and call that returned it, and `source` from where.

        Of several that return equal content, the last with a source is kept. `echoes` is what it
        repeats of that call's own words.
        """
        database, now = self._database, time.time()
        digest = _digest(spelling := spell_label(content.label, content.writers), content)
        async with database.transaction():
            [(label, known, at, before, echoed)] = await database.run(
                f"SELECT ({_LABEL}), id, last_read, source, echoes "
                "FROM (SELECT 1) AS once LEFT JOIN records ON digest = ?2",
                *(spelling, digest),
            )
            if known is not None:
                if source and source != before:
                    update = "UPDATE records SET origin = ?, source = ? WHERE id = ?"
                    await database.run(update, origin, source, known)
                if at < now - 1:  # retention needs it no finer, and most repeats then write nothing
                    await database.run("UPDATE records SET last_read = ? WHERE id = ?", now, known)
                if (common := common_echoes(echoed, echoes)) != echoed:
                    await database.run("UPDATE records SET echoes = ? WHERE id = ?", common, known)
                return int(known)
            query = "INSERT INTO labels (spelling) VALUES (?)"
            label = label or await database.insert(query, spelling)
            record = await database.insert(
                "INSERT INTO records "
                "(digest, label, origin, source, last_read, readable, text, echoes) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(digest, label, origin, source, now, content.readable, content.text, echoes),
            )
            # An id that was rolled back is given out again, with whatever label.
            self._labels[record] = self._read(spelling, origin)
        return record

    async def find(self, contents: Iterable[Content]) -> set[RecordId]:
        """Those that are stored."""
        query = "SELECT id FROM records WHERE digest = ?"
        digests = [_digest(spell_label(one.label, one.writers), one) for one in contents]
        return {record for one in digests for record in await self._database.column(query, one)}

    async def labels(self, records: Iterable[RecordId]) -> dict[RecordId, Label]:
        """In the order given."""
        return {record: label for record, (label, _) in (await self._stated(records)).items()}

    async def writers(self, records: Iterable[RecordId]) -> dict[RecordId, Parties]:
        """In the order given."""
        return {record: writers for record, (_, writers) in (await self._stated(records)).items()}

    async def _stated(self, records: Iterable[RecordId]) -> dict[RecordId, _Stated]:
        found = {record: self._labels.get(record) for record in records}
        if missing := [record for record, label in found.items() if label is None]:
            for record, spelling, origin, is_packed in await self._database.run(
                f"SELECT records.id, spelling, origin, {IS_PACKED} FROM records "
                f"JOIN labels ON labels.id = label WHERE records.id {AMONG}",
                missing,
            ):
                if is_packed:
                    await self.contents([record])
                found[record] = self._labels[record] = self._read(spelling, origin)
        return {record: label or self._refuse(record) for record, label in found.items()}

    def forget_labels(self) -> None:
        """Empties the cache, which would otherwise outlive deleted records."""
        self._labels.clear()
        self._by_spelling.clear()

    async def contents(self, records: Iterable[RecordId]) -> dict[RecordId, Content]:
        """Raises StateError for one that is damaged, since its copy would no longer match it."""
        found = {}
        for record in list(records):
            rows = await self._database.run(f"{RECORD} WHERE records.id = ?", record)
            if not rows or (text := whole_text(*rows[0][1:])) is None:
                self._refuse(record)
            *_, spelling, readable, _ = rows[0]
            label, writers = self._read(spelling.decode())
            found[record] = Content(label, text.decode(), bool(readable), writers=writers)
        return found

    async def traceable(self, record: RecordId) -> Text:
        echoes = await self._database.value("SELECT echoes FROM records WHERE id = ?", record)
        return Text((await self.contents([record]))[record].text, echoes)

    async def check_packed(self) -> None:
        for record in await self._database.column(f"SELECT id FROM records WHERE {IS_PACKED}"):
            await self.contents([record])

    async def is_erased(self, record: RecordId) -> bool:
        query = "SELECT text = '' AND NOT readable FROM records WHERE id = ?"
        return bool(await self._database.value(query, record))

    async def origin(self, record: RecordId) -> str:
        return str(await self._database.value("SELECT origin FROM records WHERE id = ?", record))

    def _read(self, spelling: str, origin: str = "") -> _Stated:
        """A label that was told by itself has no text, and so no writers."""
        if spelling not in self._by_spelling:
            self._by_spelling[spelling] = read_label(spelling), read_writers(spelling)
        stated = self._by_spelling[spelling]
        return (stated[0], frozenset()) if origin == LABEL_ORIGIN else stated

    def _refuse(self, record: RecordId) -> NoReturn:
        raise damaged(self._database.name, f"the record r{record} is not as it was stored")


def _digest(spelling: str, content: Content) -> bytes:
    return record_digest(spelling.encode(), content.readable, content.text.encode())
