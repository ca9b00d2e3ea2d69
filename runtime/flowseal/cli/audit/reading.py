"""Opens the log read-only, and filters it."""

import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, fields
from datetime import UTC, datetime

from flowseal.flow import fold
from flowseal.messages.errors import UsageError
from flowseal.state.log import Entry, Log, Logged
from flowseal.state.sessions import OR
from flowseal.wire.json import JsonObject

_FIELDS = fields(Entry)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, slots=True)
class Filter:
    events: tuple[str, ...] = ()
    session: str | None = None
    server: str | None = None
    party: str | None = None  # an owner, or a member of the audience
    since: float = 0

    async def entries(self, log: Log) -> AsyncIterator[Logged]:
        async for logged in log.after():
            if self.admits(logged):
                yield logged

    def admits(self, logged: Logged) -> bool:
        entry = logged.entry
        parties = map(fold, (*entry.owners, *entry.audience))
        return (
            logged.at >= self.since
            and (not self.events or entry.event in self.events)
            and self.session in (None, entry.session, *entry.session.split(OR))
            and self.server in (None, entry.server)
            and (self.party is None or fold(self.party.strip()) in parties)
        )


def seconds_in(text: str) -> float | None:
    """For a length of time such as 90, 30m, 2h or 7d."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhd]?)", text.strip().lower())
    return float(match[1]) * _UNITS[match[2] or "s"] if match else None


def moment(text: str) -> float:
    """So long ago, or an ISO date and time, which is local unless it has an offset."""
    if (seconds := seconds_in(text)) is not None:
        return time.time() - seconds
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{text} is not a time. Write it like 2h, 7d or 2026-01-31.") from None


def when(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def as_json(logged: Logged) -> JsonObject:
    return {
        "id": logged.id,
        "time": when(logged.at),
        "at": logged.at,
        **{field.name: getattr(logged.entry, field.name) for field in _FIELDS},
        "hash": logged.hash.hex(),
    }
