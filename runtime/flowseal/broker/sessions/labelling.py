"""Records what a server returned, and taints the session with it (flow rules 1, 2 and 6)."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice

from flowseal.broker.calls.blocks import owners_of
from flowseal.broker.calls.channels import Call, Place
from flowseal.broker.declassifier.image_reader import ImageReader
from flowseal.broker.servers import homes
from flowseal.broker.servers.supervisor import SESSION_WAS_RESET
from flowseal.broker.sessions.file_holdings import FileHoldings
from flowseal.broker.sessions.holdings import Holder, Holdings
from flowseal.broker.sessions.writing import Writing, Written
from flowseal.declassify.shared.interface import Declassifier
from flowseal.flow import PUBLIC, USER_ALONE, Content, Label, RecordId, joined
from flowseal.flow.labels import people_of
from flowseal.flow.provenance import as_its_server_says
from flowseal.flow.sources import page_of, source_of
from flowseal.messages.errors import SessionRevoked
from flowseal.policy.model import Policy
from flowseal.state.log import Entry
from flowseal.state.records import LABEL_ORIGIN, show_id
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.wire.json import Json

# How a result is split depends on whether its call is then seen to have changed a file.
Contents = Callable[[], list[Content]]


class Labelling:
    def __init__(
        self,
        policy: Policy,
        state: State,
        holdings: Holdings,
        files: FileHoldings,
        declassifier: Declassifier,
        images: ImageReader,
    ) -> None:
        self._trust, self._state = policy.trust, state
        self._holdings, self._files = holdings, files
        self._declassifier, self._images = declassifier, images
        self._writing = Writing(policy, state, holdings)
        self._links_can_be_read = not (policy.consent.mail and policy.consent.mail.unread)

    async def taint(
        self, call: Call, holder: Holder, contents: Contents, ifc: Json = None
    ) -> list[RecordId]:
        """Gives the records of these contents. When it returns, the session's taint is on disk."""
        labelled, inherited = await self._labelled(call, holder, contents, ifc)
        if not labelled:
            refuse_if_ended(call.session)
            return []
        is_private = bool(inherited) or not all(one.label.public for one, _ in labelled)
        async with self._state.transaction(flush=is_private):
            records = await self._record(call, labelled)
            await self._give(call.session, call.place, [*sorted(inherited), *records])
        return records

    async def keep(
        self, call: Call, holder: Holder, contents: Contents, ifc: Json = None
    ) -> tuple[list[RecordId], set[RecordId]]:
        """For a lookup, which taints nobody: its records, and those that come with them."""
        labelled, inherited = await self._labelled(call, holder, contents, ifc)
        async with self._state.transaction(flush=False):
            return await self._record(call, labelled), inherited

    async def note_told(self, call: Call, holder: Holder, holds_untrusted: bool) -> None:
        await self._writing.note_told(call, holder, holds_untrusted)

    async def hand_over(
        self, session: Session, place: Place, records: Collection[RecordId]
    ) -> None:
        """For records whose text the session is given, though it has not read them from a tool."""
        if session.members or not all(record in session.holds for record in records):
            async with self._state.transaction():
                await self._give(
                    session, place, [*await self._state.sessions.riders(session), *records]
                )

    async def tell_labels(self, session: Session, place: Place, labels: Iterable[Label]) -> None:
        """A session that is told a record's people holds them as a record."""
        hearers = session.members or (session,)
        new = (label for label in labels if any(label not in one.by_label for one in hearers))
        if told := people_of(new):
            async with self._state.transaction():
                records = [await self._state.records.add(one, LABEL_ORIGIN) for one in told]
                await self._give(session, place, records)

    async def _give(self, session: Session, place: Place, records: list[RecordId]) -> None:
        """Part of a transaction."""
        refuse_if_ended(session)
        state = self._state
        for member in session.members:
            refuse_if_ended(member)
            await state.sessions.add_taint(member, records)
        new = await state.sessions.add_taint(session, records)
        if new and (
            owners := owners_of((await state.records.labels(records)).values(), self._trust)
        ):
            shown = tuple(map(show_id, islice(new, 100)))
            await state.log.add(Entry("read", *place, records=shown, owners=owners))
        private = [record for record, label in new.items() if not label.public]
        state.after_commit(partial(self._declassifier.prepare, private))

    async def _labelled(
        self, call: Call, holder: Holder, contents: Contents, ifc: Json = None
    ) -> tuple[list[Written], set[RecordId]]:
        """The contents under their final labels, and the records that come with reading them."""
        await self._files.after_call(holder)
        found = contents()
        if found and call.rule is None and homes.has_no_source_yet(call.server):
            found = [as_its_server_says(replace(one, label=PUBLIC), ifc) for one in found]
        if found and not holder.covers.hold():
            found = [replace(one, label=USER_ALONE) for one in found]
        if any(content.label.public for content in found):
            held = await self._state.records.labels(await self._holdings.held(holder))
            if not (label := joined(held.values())).public:
                found = [replace(one, label=label) if one.label.public else one for one in found]
        inherited = await self._holdings.inherited(call.session, holder) if found else set()
        return await self._writing.of(call, holder, await self._images.read(found)), inherited

    async def _record(self, call: Call, contents: list[Written]) -> list[RecordId]:
        # No check finds an owner's link in every disguise, so none outlives a chance to read it.
        if contents and self._links_can_be_read and call.server.reach.has_private_source:
            await self._state.consents.spend_links()
        origin = f"{call.server.name}.{call.title}"
        records = []
        for one, echoes in contents:
            source = (
                page_of(call.told) if one.label.public else one.text and source_of(one, call.told)
            )
            records.append(await self._state.records.add(one, origin, source, echoes))
        return list(dict.fromkeys(records))


def refuse_if_ended(session: Session) -> None:
    if session.ended:
        raise SessionRevoked(SESSION_WAS_RESET)
