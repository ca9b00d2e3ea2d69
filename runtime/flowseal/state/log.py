"""The hash-chained log of decisions, denials and consent. It holds no record's text.

An entry's hash is SHA-256 over the previous entry's hash and the JSON array of its own columns.
"""

import hashlib
import json
import re
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from flowseal.messages.terminal import printable
from flowseal.state.database import Database
from flowseal.state.settings import Settings

Event = Literal[
    "allow", "block", "read", "denial", "fault", "consent",
    "reset", "withheld", "accepted", "reload", "policy", "erased", "restored", "token",
]  # fmt: skip

_DETAILS = ("rule", "audience", "records", "note", "owners")
_MOST_NAMES, _LONGEST_NAME = 100, 300  # in an entry's audience, records or owners
_PAGE = 1000
_FIRST_LINK = bytes(32)
_YEAR_9999 = 253_370_764_800


@dataclass(frozen=True, slots=True)
class Entry:
    """`owners` are those of the records read or blocked, or that an allowed call could reveal."""

    event: Event
    session: str = ""
    server: str = ""
    call: str = ""
    rule: str = ""
    audience: tuple[str, ...] = ()
    records: tuple[str, ...] = ()
    note: str = ""
    owners: tuple[str, ...] = ()

    def __str__(self) -> str:
        """One line, safe for a terminal."""
        place = ".".join(filter(None, (self.server, self.call)))
        parts = (
            f"{self.event} {place}".strip(),
            self.session and f"session {self.session}",
            self.rule and f"rule {self.rule}",
            self.audience and f"to {', '.join(self.audience[:10])}",
            self.records and f"records {', '.join(self.records[:10])}",
            self.owners and f"of {', '.join(self.owners[:10])}",
            self.note,
        )
        return printable("; ".join(str(part) for part in parts if part))


@dataclass(frozen=True, slots=True)
class Logged:
    number: int
    at: float
    entry: Entry
    hash: bytes

    @property
    def id(self) -> str:
        return f"d{self.number}"


class Head(NamedTuple):
    """An entry's number and hash, which stand for it and all that came before."""

    number: int
    hash: bytes

    def __str__(self) -> str:
        return f"d{self.number}:{self.hash.hex()}"

    @classmethod
    def read(cls, text: str) -> "Head | None":
        match = re.fullmatch("d([0-9]{1,18}):([0-9a-f]{64})", text.strip().lower())
        return cls(int(match[1]), bytes.fromhex(match[2])) if match else None


@dataclass(frozen=True, slots=True)
class Verified:
    """The chain is sound from `first` to `head`. `fault` says why no further."""

    entries: int
    first: Logged | None
    head: Head
    fault: str | None


class Log:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, entry: Entry) -> str:
        """Gives the entry's id."""
        details = {name: _bounded(value) for name in _DETAILS if (value := getattr(entry, name))}
        detail = json.dumps(details)
        async with self._database.transaction(flush=False):
            [(issued, link)] = await self._database.run(
                "SELECT (SELECT number FROM log_issued), "
                "(SELECT hash FROM log ORDER BY id DESC LIMIT 1)"
            )
            link = link or (await self._anchor()).hash
            # Counting on from the last issued leaves a gap where entries were cut off the end.
            number = (issued or 0) + 1
            row = number, time.time(), entry.event, entry.session, entry.server, entry.call, detail
            await self._database.run(
                "INSERT INTO log VALUES (?,?,?,?,?,?,?,?)", *row, _hash(link, row)
            )
        return f"d{number}"

    async def after(self, number: int = 0) -> AsyncIterator[Logged]:
        """Every later entry, oldest first, read a page at a time."""
        async for row in self._rows(number):
            yield _logged(row)

    async def find(self, number: int) -> Logged | None:
        return next(
            map(_logged, await self._database.run("SELECT * FROM log WHERE id = ?", number)), None
        )

    async def latest(self, count: int) -> list[Logged]:
        """The newest entries other than ordinary work, oldest first."""
        rows = await self._database.run(
            "SELECT * FROM log WHERE id > (SELECT max(id) FROM log) - 10000 "
            "AND event NOT IN ('allow', 'read', 'reload', 'policy', 'token') AND detail NOT LIKE ? "
            "ORDER BY id DESC LIMIT ?",
            '{"rule": "routine"%',
            count,
        )
        return list(map(_logged, reversed(rows)))

    async def denials(self, server: str, count: int) -> list[Entry]:
        """The newest distinct ones, oldest first."""
        rows = await self._database.run(
            "SELECT * FROM log WHERE id IN (SELECT max(id) FROM log WHERE event = 'denial' "
            "AND server = ? GROUP BY call, detail) ORDER BY id DESC LIMIT ?",
            *(server, count),
        )
        return [_logged(row).entry for row in reversed(rows)]

    async def verify(self, noted: Head | None = None) -> Verified:
        """`noted` is an earlier run's head, which the entries must still lead to."""
        async with self._database.snapshot():
            start = head = await self._anchor()
            fault = None
            async for *row, stored in self._rows(-1):
                if row[0] != head.number + 1:
                    fault = f"d{head.number + 1} is missing"
                elif stored != _hash(head.hash, row):
                    fault = f"d{row[0]} was altered"
                elif noted and noted.number == row[0] and noted.hash != stored:
                    fault = f"d{row[0]}, or an entry before it, is not the one that was noted"
                if fault:
                    break
                head = Head(row[0], stored)
            if not fault and head.number < max(await self._issued(), noted.number if noted else 0):
                fault = f"the entries after d{head.number} are missing"
            # The anchor is no proof: whoever can rewrite the entries can set it to a noted hash.
            if not fault and noted and 0 < noted.number <= start.number:
                fault = f"d{noted.number} is gone, by `log_days` or by somebody's hand"
            return Verified(
                head.number - start.number, await self.find(start.number + 1), head, fault
            )

    async def drop_before(self, moment: float) -> None:
        """The last entry dropped becomes the anchor from which the chain is verified."""
        database = self._database
        async with database.transaction():
            kept = await database.value(
                "SELECT id FROM log WHERE at >= ? ORDER BY id LIMIT 1", moment
            )
            query = "SELECT id, hash FROM log WHERE id < ? ORDER BY id DESC LIMIT 1"
            for number, link in await database.run(query, kept or await self._issued() + 1):
                anchor = json.dumps([number, link.hex()])
                await Settings(database).put("log anchor", anchor)
                await database.run("DELETE FROM log WHERE id <= ?", number)
                await database.run("DELETE FROM matches WHERE decision <= ?", number)

    async def _rows(self, number: int) -> AsyncIterator[Any]:
        query = "SELECT * FROM log WHERE id > ? ORDER BY id LIMIT ?"
        while rows := await self._database.run(query, number, _PAGE):
            for row in rows:
                yield row
            number = rows[-1][0]

    async def _issued(self) -> int:
        return int(await self._database.value("SELECT number FROM log_issued") or 0)

    async def _anchor(self) -> Head:
        stored = await Settings(self._database).get("log anchor")
        with suppress(ValueError, TypeError):  # with none that can be read, d1 must come first
            number, link = json.loads(stored)
            return Head(int(number), bytes.fromhex(link))
        return Head(0, _FIRST_LINK)


def _bounded(value: str | tuple[str, ...]) -> str | list[str]:
    if isinstance(value, str):
        return value
    more = [f"({len(value) - _MOST_NAMES} more)"] if len(value) > _MOST_NAMES else []
    return [name[:_LONGEST_NAME] for name in value[:_MOST_NAMES]] + more


def _hash(link: bytes, row: Iterable[object]) -> bytes:
    return hashlib.sha256(link + json.dumps(list(row), default=repr).encode()).digest()


def _logged(row: Any) -> Logged:
    number, at, *place, detail, link = row
    with suppress(ValueError, TypeError, AttributeError):
        given = json.loads(detail).items()
        more: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in given}
        entry = Entry(*place, **more)
        names = *entry.audience, *entry.records, *entry.owners
        texts = *place, entry.rule, entry.note, *names
        if 0 <= at < _YEAR_9999 and type(link) is bytes and all(type(t) is str for t in texts):
            return Logged(number, at, entry, link)
    note = "This entry is damaged. Run `flowseal audit verify`."
    return Logged(number, 0, Entry("fault", note=note), b"")
