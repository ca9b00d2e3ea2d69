"""Requests for consent, and their answers (flow rule 9)."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from flowseal.flow import Grants, Host, Parties, Party, Person, RecordId, fold
from flowseal.state.database import Database
from flowseal.state.settings import Settings
from flowseal.state.spelling import read_party, spell_party

Destination = Person | Host
# What the owner's page may show. Nothing, if no link was made.
OwnerSees = frozenset[Literal["request", "records", "purpose"]]
Status = Literal["pending", "approved", "denied", "revoked", "expired"]


@dataclass(frozen=True, slots=True)
class Request:
    """`purpose` is the agent's own, unverified word. No `owner` means the user."""

    id: int
    session: str
    owner: Person | None
    destination: Destination
    records: tuple[RecordId, ...]
    purpose: str
    status: Status
    asked: float
    expires: float
    answered_by: str
    owner_sees: OwnerSees
    links: int  # mailed so far
    link_is_live: bool

    @property
    def name(self) -> str:
        return f"c{self.id}"


class Consents:
    def __init__(self, database: Database) -> None:
        self._database, self._settings = database, Settings(database)

    async def ask(
        self,
        session: str,
        owner: Person | None,
        destination: Destination,
        records: Iterable[RecordId],
        purpose: str,
        seconds: float,
    ) -> int:
        now = time.time()
        async with self._database.transaction():
            number = await self._database.insert(
                "INSERT INTO consents (session, owner, destination, purpose, status, asked, "
                "expires) VALUES (?, ?, ?, ?, 'pending', ?, ?)",
                *(session, owner and str(owner), spell_party(destination), purpose),
                *(now, now + seconds),
            )
            rows = ((number, record) for record in records)
            await self._database.run_each("INSERT INTO consent_records VALUES (?, ?)", rows)
        return number

    async def answer(self, number: int, status: Status, by: str, seconds: float) -> None:
        """The answer stands for so many seconds."""
        async with self._database.transaction():
            await self._database.run(
                "UPDATE consents SET status = ?, answered_by = ?, expires = ? WHERE id = ?",
                *(status, by, time.time() + seconds, number),
            )

    async def show_owner(self, number: int, sees: OwnerSees) -> None:
        async with self._database.transaction():
            query = "UPDATE consents SET owner_sees = ? WHERE id = ?"
            await self._database.run(query, " ".join(sorted(sees)), number)

    async def renew_link(self, number: int) -> int:
        """Gives how many links there have now been."""
        async with self._database.transaction():
            query = "UPDATE consents SET links = links + 1, link_is_live = TRUE WHERE id = ?"
            await self._database.run(query, number)
            self._database.announce("links")
            return int(
                await self._database.value("SELECT links FROM consents WHERE id = ?", number)
            )

    async def spend_links(self) -> None:
        await self._database.run("UPDATE consents SET link_is_live = FALSE WHERE link_is_live")

    async def signing_key(self) -> bytes:
        """For owners' links. It is made at first use."""
        query = "INSERT INTO settings VALUES ('link key', ?) ON CONFLICT DO NOTHING"
        async with self._database.transaction():
            await self._database.run(query, secrets.token_bytes(32))
        return bytes(await self._settings.get("link key"))

    async def page_port(self, chosen: int | None = None) -> int:
        """The port in links that this host has sent, or 0. `chosen` replaces it."""
        name = f"page port {self._database.sharing.host}".strip()
        if chosen is not None:
            await self._settings.put(name, str(chosen))
        return int(await self._settings.get(name) or 0)

    async def find(self, number: int) -> Request | None:
        return next(iter(await self._where("id = ?", number)), None)

    async def standing(self, destination: Destination | None = None) -> list[Request]:
        """Those that have not expired, oldest first."""
        if destination is None:
            return await self._where("expires > ?", time.time())
        return await self._where(
            "expires > ? AND lower(destination) = ?", time.time(), fold(spell_party(destination))
        )

    async def latest(self, count: int) -> list[Request]:
        return await self._where("id IN (SELECT id FROM consents ORDER BY id DESC LIMIT ?)", count)

    async def grants(self, audience: Parties) -> Grants:
        if await self._database.value("SELECT 1 FROM consents LIMIT 1") is None:
            return {}
        query = (
            "SELECT record FROM consents JOIN consent_records ON consent = id "
            "WHERE lower(destination) IN (?, ?) AND expires > ? AND status = 'approved'"
        )
        rows = {
            m: await self._database.column(query, *_spellings(m), time.time()) for m in audience
        }
        return {member: frozenset(found) for member, found in rows.items() if found}

    async def ever_granted(self) -> dict[RecordId, set[Party]]:
        """Who may have been sent each record with consent, also if that has since ended."""
        granted: dict[RecordId, set[Party]] = {}
        for record, destination in await self._database.run(
            "SELECT record, destination FROM consents JOIN consent_records ON consent = id "
            "WHERE status IN ('approved', 'revoked')"
        ):
            granted.setdefault(record, set()).add(read_party(destination))
        return granted

    async def _where(self, condition: str, *values: object) -> list[Request]:
        query = f"SELECT * FROM consents WHERE {condition} ORDER BY id"
        async with self._database.snapshot():
            return [await self._request(*row) for row in await self._database.run(query, *values)]

    async def _request(self, number: int, *row: Any) -> Request:
        session, owner, spelled, purpose, status, asked, expires, answered_by = row[:8]
        owner_sees, links, link_is_live = row[8:]
        query = "SELECT record FROM consent_records WHERE consent = ? ORDER BY record"
        destination = read_party(spelled)
        assert isinstance(destination, Person | Host)
        lapsed = expires <= time.time() and status in ("pending", "approved")
        return Request(
            number,
            session,
            None if owner is None else Person(owner),
            destination,
            tuple(await self._database.column(query, number)),
            purpose,
            "expired" if lapsed else status,
            asked,
            expires,
            answered_by,
            frozenset(owner_sees.split()),
            links,
            bool(link_is_live),
        )


def _spellings(member: Party) -> tuple[str, str]:
    """Consent for an id that names no service is for that id on each."""
    anywhere = Person(member.name) if isinstance(member, Person) else member
    return fold(spell_party(member)), fold(spell_party(anywhere))
