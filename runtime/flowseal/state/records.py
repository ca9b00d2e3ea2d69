"""Records. Equal content with an equal label is one record, whichever session read it."""

import hashlib
import time
from collections.abc import Iterable, Iterator

from flowseal.flow import Content, Label, RecordId
from flowseal.state.database import Database
from flowseal.state.spelling import read_label, spell_label


def show_id(record: RecordId) -> str:
    return f"r{record}"


def read_id(shown: str, prefix: str = "r") -> int | None:
    """The number in an id such as r17, in any case and with or without its letter."""
    digits = shown.strip().lower().removeprefix(prefix)
    return int(digits) if digits.isascii() and digits.isdecimal() and len(digits) < 18 else None


class Records:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._labels: dict[RecordId, Label] = {}
        self._by_spelling: dict[str, Label] = {}

    def add(self, content: Content, origin: str) -> RecordId:
        """`origin` names the server and call that first returned it."""
        spelling = spell_label(content.label)
        digest = hashlib.sha256(f"{spelling}{content.readable:d}{content.text}".encode()).digest()
        database = self._database
        known: RecordId | None = database.value("SELECT id FROM records WHERE digest = ?", digest)
        if known is not None:
            return known
        with database.transaction():
            database.run("INSERT OR IGNORE INTO labels (spelling) VALUES (?)", spelling)
            return database.insert(
                "INSERT INTO records (digest, label, origin, created, readable, text) "
                "VALUES (?, (SELECT id FROM labels WHERE spelling = ?), ?, ?, ?, ?)",
                *(digest, spelling, origin, time.time(), content.readable, content.text),
            )

    def label(self, record: RecordId) -> Label:
        """Only for a committed record: the id of one that was rolled back is given out again."""
        if record not in self._labels:
            spelling = self._database.value(
                "SELECT spelling FROM records JOIN labels ON labels.id = label "
                "WHERE records.id = ?",
                record,
            )
            if spelling not in self._by_spelling:
                self._by_spelling[spelling] = read_label(spelling)
            self._labels[record] = self._by_spelling[spelling]
        return self._labels[record]

    def forget_labels(self) -> None:
        """Empties the cache, which would otherwise outlive deleted records."""
        self._labels.clear()
        self._by_spelling.clear()

    def contents(self, records: Iterable[RecordId]) -> Iterator[tuple[RecordId, Content]]:
        for record in records:
            query = "SELECT text, readable FROM records WHERE id = ?"
            [(text, readable)] = self._database.run(query, record)
            yield record, Content(self.label(record), text, bool(readable))

    def is_erased(self, record: RecordId) -> bool:
        query = "SELECT text = '' AND NOT readable FROM records WHERE id = ?"
        return bool(self._database.value(query, record))

    def origin(self, record: RecordId) -> str:
        return str(self._database.value("SELECT origin FROM records WHERE id = ?", record))
