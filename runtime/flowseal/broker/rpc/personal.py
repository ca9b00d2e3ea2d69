"""The part of the admin service that acts on one person's sessions, requests and records."""

from collections import Counter
from contextlib import AbstractAsyncContextManager
from functools import partial

import grpc

from flowseal.broker.assembly import Broker
from flowseal.broker.calls.blocks import names, owners_of, user_name
from flowseal.broker.consent.doubting import sources_of
from flowseal.broker.consent.requests import Answer
from flowseal.broker.consent.wording import standing_offer
from flowseal.broker.lifetime import Lifetime
from flowseal.broker.rpc.statuses import Context, serving
from flowseal.broker.servers.pins import Change
from flowseal.broker.sessions import operating
from flowseal.broker.sessions.retention import free_memory
from flowseal.flow import Content, Party, Person, RecordId
from flowseal.messages.errors import UsageError
from flowseal.state.consents import Request
from flowseal.state.log import Entry
from flowseal.state.questions import Question
from flowseal.state.records import read_id, show_id
from flowseal.v1 import admin_pb2 as pb

SHOWN_CHARACTERS = 20_000  # of the records of one request for consent

_UNSHOWN = {False: "(an image, or other data)", True: "(erased: its text is no longer known)"}
_ANSWERS: dict[int, Answer] = {
    pb.AnswerConsentRequest.ANSWER_APPROVE: "approved",
    pb.AnswerConsentRequest.ANSWER_DENY: "denied",
    pb.AnswerConsentRequest.ANSWER_REVOKE: "revoked",
}


class PersonalService:
    def __init__(self, lifetime: Lifetime, by: str = "operator") -> None:
        """`by` is who answers, as the log is to say it."""
        self._lifetime, self._by = lifetime, by

    def _serving(self, named_policy: str, context: Context) -> AbstractAsyncContextManager[None]:
        return serving(self._lifetime, named_policy, context)

    @property
    def _broker(self) -> Broker:
        return self._lifetime.broker

    async def ListSessions(
        self, request: pb.ListSessionsRequest, context: Context
    ) -> pb.ListSessionsResponse:
        async with self._serving(request.policy_path, context):
            user = partial(user_name, self._broker.policy.trust)
            sandboxes = Counter(running.session for running in self._broker.supervisor.running)
            state, guards = self._lifetime.state, self._broker.policy.integrity.enabled
            return await operating.listed(state, request.most, user, sandboxes, guards)

    async def ResetSession(
        self, request: pb.ResetSessionRequest, context: Context
    ) -> pb.ResetSessionResponse:
        async with self._serving(request.policy_path, context), self._lifetime.use() as broker:
            forget = broker.holdings.forget if request.forget_stores else None
            try:
                ended = await operating.reset(broker.state, request.session, forget)
            except operating.NoSuchSession as error:
                await context.abort(grpc.StatusCode.NOT_FOUND, str(error))
            for session in ended:
                await broker.supervisor.end_session(session)
            await free_memory(self._lifetime)
        return pb.ResetSessionResponse(records_in_stores=len(broker.holdings.all_held()))

    async def ListChanges(
        self, request: pb.ListChangesRequest, context: Context
    ) -> pb.ListChangesResponse:
        async with self._serving(request.policy_path, context), self._lifetime.use() as broker:
            await broker.catalog.ask_all()
        return pb.ListChangesResponse(changes=map(_change, self._broker.catalog.pins.changes))

    async def AcceptChanges(
        self, request: pb.AcceptChangesRequest, context: Context
    ) -> pb.AcceptChangesResponse:
        async with self._serving(request.policy_path, context), self._lifetime.use() as broker:
            accepted = await broker.catalog.accept(set(request.ids))
        return pb.AcceptChangesResponse(ids=(change.id for change in accepted))

    async def ListConsents(
        self, request: pb.ListConsentsRequest, context: Context
    ) -> pb.ListConsentsResponse:
        async with self._serving(request.policy_path, context):
            await self._lifetime.state.catch_up()
            consents = self._broker.state.consents
            if request.all:
                listed = await consents.latest(1000)
            else:
                listed = [
                    r for r in await consents.standing() if r.status in ("pending", "approved")
                ]
            consent = self._broker.consent
            calls = [x for x in consent.questions.all() if request.all or x.status == "pending"]
            return pb.ListConsentsResponse(
                requests=[
                    await self._consent(
                        one, one.status == "pending" and one.name not in request.seen
                    )
                    for one in listed
                ],
                calls=map(self._call, calls),
            )

    async def AnswerCall(self, request: pb.AnswerCallRequest, context: Context) -> pb.WaitingCall:
        async with self._serving(request.policy_path, context), self._lifetime.use() as broker:
            if not 0 <= request.seconds < 1e9:
                raise UsageError("Give a number of seconds that is not negative.")
            answer = request.id, request.answer, self._by, request.seconds or None
            return self._call(await broker.consent.answer_question(*answer))

    async def AnswerConsent(
        self, request: pb.AnswerConsentRequest, context: Context
    ) -> pb.ConsentRequest:
        async with self._serving(request.policy_path, context):
            if request.answer not in _ANSWERS or not 0 <= request.seconds < 1e9:
                raise UsageError("Give an answer, and a number of seconds that is not negative.")
            answered = await self._broker.consent.answer(
                read_id(request.id, "c"),
                _ANSWERS[request.answer],
                self._by,
                request.seconds or None,
            )
            return await self._consent(answered, True)

    async def ClearPictures(
        self, request: pb.ClearPicturesRequest, context: Context
    ) -> pb.ClearPicturesResponse:
        state, cleared = self._lifetime.state, []
        async with self._serving(request.policy_path, context), state.transaction():
            for given in request.record_ids:
                if (record := read_id(given)) is None or not await state.pictures.clear(record):
                    raise UsageError(
                        f"{given!r} is not a picture that can be cleared, so nothing was. Text, an "
                        "erased record and an image that could not be read need consent."
                    )
                cleared.append(shown := show_id(record))
                labels = await state.records.labels([record])
                owners = owners_of(labels.values(), self._broker.policy.trust)
                note = f"picture cleared by {self._by}"
                await self._broker.journal.record(
                    Entry("consent", records=(shown,), note=note, owners=owners)
                )
        return pb.ClearPicturesResponse(record_ids=cleared)

    def _call(self, question: Question) -> pb.WaitingCall:
        return pb.WaitingCall(
            id=question.name,
            session=", ".join(question.members),
            status=question.status,
            question=question.text,
            always=standing_offer(question, self._broker.policy.consent.seconds),
            steered_by=[one.value.text for one in question.doubts[:100]],
            record_ids=map(show_id, sources_of(question.doubts)),
            owner=user_name(self._broker.policy.trust) if question.is_of_doubts_alone else "",
        )

    async def _consent(self, request: Request, with_records: bool) -> pb.ConsentRequest:
        records = self._broker.state.records
        contents = await records.contents(request.records if with_records else ())
        room = max(SHOWN_CHARACTERS // len(request.records), 200)
        return pb.ConsentRequest(
            id=request.name,
            owner=str(request.owner or user_name(self._broker.policy.trust)),
            destination=str(request.destination),
            destination_realm=_realm_of(request.destination),
            record_ids=map(show_id, request.records),
            status=request.status,
            purpose=request.purpose,
            session=request.session,
            asked=request.asked,
            expires=request.expires,
            answered_by=request.answered_by,
            owner_has_link=bool(request.owner_sees),
            records=[await self._text(request, *one, room) for one in contents.items()],
        )

    async def _text(
        self, request: Request, record: RecordId, content: Content, room: int
    ) -> pb.RecordText:
        state = self._broker.state
        shown = pb.RecordText(
            id=show_id(record),
            text=_shown(content, await state.records.is_erased(record))[:room],
            characters_left_out=max(len(content.text) - room, 0),
        )
        decision = await state.matches.latest(request.session, record)
        if match := await state.matches.find(decision, record):
            shown.source, shown.source_name = match.origin, match.source
            shown.matched_in = f"d{decision}" if decision else ""
            shown.matched_words.extend(match.words)
            shown.nearest_sentence = match.nearest
        return shown


def _shown(record: Content, is_erased: bool) -> str:
    if not record.readable:
        return _UNSHOWN[is_erased]
    return record.text or f"(only these names: {', '.join(names(record.label.circle))})"


def _realm_of(destination: Party) -> str:
    if isinstance(destination, Person) and not destination.domain:
        return destination.realm or "every service"
    return ""


def _change(change: Change) -> pb.Change:
    kind, name = change.key
    new = change.pinned is None
    return pb.Change(
        id=change.id, server=change.server, kind=kind, name=name, new=new, diff=change.diff()
    )
