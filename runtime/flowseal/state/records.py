"""Records. Equal content with an equal label is one record, whichever session read it."""

import time
from collections.abc import Iterable, Iterator

from flowseal.flow import Content, Label, RecordId
from flowseal.state.damage import RECORD, is_whole
from flowseal.state.database import Database
from flowseal.state.spelling import read_label, record_digest, spell_label

LABEL_ORIGIN = "the label of another record"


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
        database, spelling, now = self._database, spell_label(content.label), time.time()
        digest = _digest(spelling, content)
        for known, at in database.run("SELECT id, last_read FROM records WHERE digest = ?", digest):
            if at < now - 1:  # retention needs it no finer, and most repeats then write nothing
                database.run("UPDATE records SET last_read = ? WHERE id = ?", now, known)
            return int(known)
        with database.transaction():
            database.run("INSERT OR IGNORE INTO labels (spelling) VALUES (?)", spelling)
            record = database.insert(
                "INSERT INTO records (digest, label, origin, last_read, readable, text) "
                "VALUES (?, (SELECT id FROM labels WHERE spelling = ?), ?, ?, ?, ?)",
                *(digest, spelling, origin, now, content.readable, content.text),
            )
        # An id that was rolled back is given out again, with whatever label.
        self._labels[record] = self._by_spelling.setdefault(spelling, content.label)
        return record

    def find(self, content: Content) -> RecordId | None:
        digest = _digest(spell_label(content.label), content)
        found: RecordId | None = self._database.value(
            "SELECT id FROM records WHERE digest = ?", digest
        )
        return found

    def label(self, record: RecordId) -> Label:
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
        """Raises StateError for one that is damaged, since its copy would no longer match it."""
        for record in records:
            rows = self._database.run(f"{RECORD} WHERE records.id = ?", record)
            if not rows or not is_whole(*rows[0][1:]):
                raise self._database.damaged(f"the record r{record} is not as it was stored")
            *_, readable, text = rows[0]
            yield record, Content(self.label(record), text.decode(), bool(readable))

    def is_erased(self, record: RecordId) -> bool:
        query = "SELECT text = '' AND NOT readable FROM records WHERE id = ?"
        return bool(self._database.value(query, record))

    def origin(self, record: RecordId) -> str:
        return str(self._database.value("SELECT origin FROM records WHERE id = ?", record))


def _digest(spelling: str, content: Content) -> bytes:
    return record_digest(spelling.encode(), content.readable, content.text.encode())
