"""Deletes private text. A record that something still holds loses its text but not its label.

Such a record is unreadable to the declassifier, so only readership or consent releases what may
come from it.
"""

import json
import math
import re
import secrets
import time
from collections.abc import Set

from flowseal.flow import Label, Person, covers, fold, includes
from flowseal.state.database import Database, Topic
from flowseal.state.packing import unpacked
from flowseal.state.pictures import SETTING
from flowseal.state.questions import Questions
from flowseal.state.records import SWAYED_ORIGIN
from flowseal.state.sent import ALLOWED
from flowseal.state.settings import Settings
from flowseal.state.spelling import read_label, read_party

# The digest goes too, since it would confirm a guess at the text.
_BLANK = (
    "UPDATE records SET text = '', source = '', readable = FALSE, echoes = ?, digest = ? "
    "WHERE id = ?"
)
# Nothing says whose records these calls quote. What they gave of any other stays, as its traces.
_BLANK_ALLOWED = (
    "UPDATE sent SET texts = '[]', size = 2 "
    f"WHERE id IN (SELECT sent FROM manners WHERE manner = {ALLOWED})"
)
_HOLDERS = ("taint", "holdings", "consent_records", "mentions", "riders", "question_records")
_WORD = re.compile(r"\w{3,}")
_LONGEST_SLICE = 64  # characters
_IN_USE_SECONDS = 24 * 3600  # for which a call at another broker may hold what nothing else does


def _about(condition: str) -> str:
    """Selects the requests for consent that name a record with this condition."""
    named = "SELECT consent FROM consent_records JOIN records ON records.id = record"
    return f"id IN ({named} WHERE {condition})"


class Retention:
    def __init__(self, database: Database, questions: Questions) -> None:
        self._database, self._questions = database, questions
        self.tidy, self.scrub = database.tidy, database.scrub

    async def erase(self, owner: Person, is_user: bool) -> int:
        """Erases the owner's records, and what could repeat them. Gives how many records.

        The text stays in the files until the database is scrubbed.
        """
        database, erased = self._database, 0
        async with database.transaction():
            for number, spelling in await database.run("SELECT id, spelling FROM labels"):
                label = read_label(spelling)
                is_theirs = covers(owner, label.owner) if label.owner else is_user
                if is_theirs and (label.owner or not label.public):
                    await self._thin_history(label, "label = ?", number)
                    erased += await self._blank("label = ?", number)
            await database.run(_BLANK_ALLOWED)
            # The rows stay, so that no session falls back to the weaker mode of flow rule 11.
            await database.run(
                "UPDATE words SET text = '' WHERE ? OR instr(lower(text), ?) > 0",
                is_user,
                owner.key,
            )
            await database.run("DELETE FROM model_lines")
            await database.run("DELETE FROM told")
            await self._questions.drop_all()
            # Whose the deleted records were is not known, and a digest would confirm a guess.
            await database.run(
                "DELETE FROM traces WHERE digest NOT IN (SELECT digest FROM records)"
            )
            await self.drop_unheld()
            await self._announce("erased")
        return erased

    async def erase_before(self, moment: float) -> int:
        """The records last read before then, and all that was sent before then or quotes them."""
        database, old = self._database, "last_read < ?"
        async with database.transaction():
            await database.run("DELETE FROM sent WHERE at < ?", moment)
            await database.run("UPDATE words SET text = '' WHERE at < ? AND text != ''", moment)
            labels = f"SELECT label FROM records WHERE text != '' AND {old}"
            for number, spelling in await database.run(
                f"SELECT id, spelling FROM labels WHERE id IN ({labels})", moment
            ):
                await self._thin_history(
                    read_label(spelling), f"label = {number:d} AND {old}", moment
                )
            if count := await self._blank(old, moment):
                await database.run("DELETE FROM told")
                await database.run(_BLANK_ALLOWED)
                await self._announce("expired")
        return count

    async def _announce(self, topic: Topic) -> None:
        mark = secrets.token_hex(8)
        for name in topic, f"{topic} at {self._database.sharing.host}":
            await Settings(self._database).put(name, mark)
        self._database.announce(topic)

    async def is_new_here(self, topic: Topic) -> bool:
        """Whether text was "erased", or has "expired", since this host last asked."""
        settings, here = Settings(self._database), f"{topic} at {self._database.sharing.host}"
        mark, seen = await settings.get(topic), await settings.get(here)
        if mark != seen:
            await settings.put(here, mark)
        return bool(mark != seen)

    async def _thin_history(self, label: Label, condition: str, value: object) -> None:
        """What was sent to a reader, or with consent, may quote the records or reword them."""
        database = self._database
        query = f"SELECT destination FROM consents WHERE {_about(condition)}"
        told = set(await database.column(query, value))
        hearers = await database.column("SELECT DISTINCT member FROM sent_to")
        told.update(one for one in hearers if includes(label.circle, read_party(one)))
        words: set[str] = set()
        query = f"SELECT CAST(text AS BLOB) FROM records WHERE {condition}"
        for stored in await database.column(query, value) if told else ():
            words.update(
                _WORD.findall((unpacked(stored) or b"").decode(errors="replace").casefold())
            )
        query = "SELECT id, texts FROM sent JOIN sent_to ON sent = id WHERE lower(member) = ?"
        for member in told:
            for call, sent in await database.run(query, fold(member)):
                kept = [text if _may_be_a_slice(text, words) else "" for text in json.loads(sent)]
                encoded = json.dumps(kept, ensure_ascii=False)
                update = "UPDATE sent SET texts = ?, size = ? WHERE id = ?"
                await database.run(update, encoded, len(encoded), call)

    async def _blank(self, condition: str, value: object) -> int:
        """A refusal of consent stands, or asking again would undo it."""
        database, about = self._database, _about(f"text != '' AND {condition}")
        await database.run(
            f"DELETE FROM consents WHERE status IN ('pending', 'approved') AND {about}", value
        )
        await database.run(f"UPDATE consents SET purpose = '' WHERE {about}", value)
        blanked = f"SELECT id FROM records WHERE {condition}"
        await database.run(f"DELETE FROM matches WHERE record IN ({blanked})", value)
        digests = f"SELECT digest FROM records WHERE {condition}"
        await database.run(f"DELETE FROM traces WHERE digest IN ({digests})", value)
        pictures = f"SELECT {SETTING} FROM records WHERE NOT readable AND {condition}"
        await database.run(f"DELETE FROM settings WHERE name IN ({pictures})", value)
        records = await database.column(f"{blanked} AND text != ''", value)
        await self._questions.drop_quoting(records)
        await database.run_each(_BLANK, ((b"", secrets.token_bytes(32), one) for one in records))
        return len(records)

    async def drop_history_before(self, moment: float) -> None:
        async with self._database.transaction():
            for table in ("sent", "told"):
                await self._database.run(f"DELETE FROM {table} WHERE at < ?", moment)
            await self._database.run("DELETE FROM consents WHERE expires < ?", moment)

    async def drop_unheld(self) -> None:
        """Not while a call is in flight, since its lookups' records are held by nothing else."""
        lacks = "NOT EXISTS (SELECT 1 FROM {} WHERE record = records.id)".format
        unheld = " AND ".join(map(lacks, _HOLDERS))
        before = time.time() - _IN_USE_SECONDS if self._database.sharing.is_shared else math.inf
        async with self._database.transaction():
            query = f"DELETE FROM records WHERE origin != ? AND last_read < ? AND {unheld}"
            await self._database.run(query, SWAYED_ORIGIN, before)
            await self._database.run(
                "DELETE FROM labels WHERE id NOT IN (SELECT label FROM records)"
            )


def _may_be_a_slice(text: str, erased_words: Set[str]) -> bool:
    """Of another record. Were these forgotten, the rest of that one could follow unnoticed."""
    return len(text) <= _LONGEST_SLICE and erased_words.isdisjoint(_WORD.findall(text.casefold()))
