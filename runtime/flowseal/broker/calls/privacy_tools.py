"""The paper's four privacy tools. They help an agent; no guarantee depends on its using them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from flowseal.broker.calls.blocks import names, user_name
from flowseal.broker.calls.release import Gate
from flowseal.broker.calls.replies import Reply
from flowseal.broker.consent.destinations import host_in
from flowseal.broker.consent.requests import Consent
from flowseal.broker.servers.supervisor import SESSION_WAS_RESET
from flowseal.broker.sessions.holdings import Holdings
from flowseal.broker.sessions.labelling import Labelling
from flowseal.flow import ANYONE, Host, Label, Parties, Party, Person, RecordId, Trust, fold
from flowseal.flow.integrity.writers import server_named
from flowseal.flow.own_records import is_stand_in
from flowseal.messages.errors import FlowsealError, SessionRevoked
from flowseal.messages.terminal import printable
from flowseal.policy import values
from flowseal.state.consents import Destination
from flowseal.state.records import read_id, show_id
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.wire.json import JsonObject, dumps

PAGE = 100
FIRST_CHARACTERS, NEXT_CHARACTERS = 4_000, 32_000  # in a page of approved content

_Ids = Annotated[
    list[Annotated[str, BeforeValidator(str), Field(max_length=40)]],
    BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
    Field(min_length=1, max_length=1000, description='Record ids, such as ["r12"].'),
]
_Destination = Annotated[
    str, Field(max_length=2000, description='One address, account id or "host:port".')
]


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ListRecords(_Arguments):
    """List the private records that this session has read, with their owners but not their text."""

    cursor: str | None = Field(None, description="The previous page's next_cursor.")
    owner: str | None = Field(None, description="Only this owner's records.")


class CheckDataOwners(_Arguments):
    """Say who owns each record, and who else may read it."""

    record_ids: _Ids


class RequestAccess(_Arguments):
    """Ask for consent to share records with one destination. Returns at once with the status
    pending, approved or denied; asking again only checks the status. It sends nothing: once
    approved, make the blocked call again."""

    record_ids: _Ids
    destination: _Destination
    purpose: str = Field("", max_length=2000, description="Why, for the person who decides.")
    cursor: str | None = Field(None, description="For more content: the last next_cursor.")


class Declassify(_Arguments):
    """Check a draft for a destination, and get it back without the sentences that reveal records
    which the destination may not read. It sends nothing. A redaction counts as a blocked try."""

    text: str = Field(max_length=200_000)
    destination: _Destination


_ARGUMENTS: dict[str, type[_Arguments]] = {
    "list_records": ListRecords,
    "check_data_owners": CheckDataOwners,
    "request_access": RequestAccess,
    "declassify": Declassify,
}


def definitions() -> list[JsonObject]:
    listed = []
    for name, model in _ARGUMENTS.items():
        schema = model.model_json_schema()
        description = " ".join(schema.pop("description").split())
        hints = {"readOnlyHint": name != "request_access", "openWorldHint": False}
        listed.append(
            {"name": name, "description": description, "inputSchema": schema, "annotations": hints}
        )
    return listed


class PrivacyTools:
    def __init__(
        self,
        trust: Trust,
        state: State,
        gate: Gate,
        labelling: Labelling,
        holdings: Holdings,
        consent: Consent,
    ) -> None:
        self._state, self._gate, self._consent = state, gate, consent
        self._labelling, self._holdings = labelling, holdings
        self._user = user_name(trust)

    async def call(self, session: Session, name: str, arguments: JsonObject) -> Reply:
        try:
            given = _ARGUMENTS[name].model_validate(arguments)
        except ValidationError as error:
            first = error.errors()[0]
            place = printable(".".join(map(str, first["loc"]))[:100])
            raise FlowsealError(f"Bad arguments for {name}: {place}: {first['msg']}.") from None
        if session.ended:
            raise SessionRevoked(SESSION_WAS_RESET)
        tool: Callable[[Session, Any], Awaitable[JsonObject]] = getattr(self, f"_{name}")
        answer = await tool(session, given)
        text = {"type": "text", "text": dumps(answer).decode()}
        return Reply({"content": [text], "structuredContent": answer})

    async def _list_records(self, session: Session, given: ListRecords) -> JsonObject:
        start = read_id(given.cursor or "0")
        if start is None:
            raise FlowsealError("That cursor is not one that list_records gave.")
        matching = (
            (position, record, label)
            for position, (record, label) in islice(enumerate(session.holds.items()), start, None)
            if not label.public
            and (not given.owner or fold(given.owner.strip()) == fold(self._owner(label)))
        )
        wanted = list(islice(matching, PAGE + 1))
        writers = await self._state.records.writers(record for _, record, _ in wanted)
        page = [
            {
                "id": show_id(r),
                "owner": self._owner(label),
                "source": await self._state.records.origin(r),
                "writers": self._writers(label, writers[r]),
            }
            for _, r, label in wanted[:PAGE]
        ]
        told = {label for *_, label in wanted[:PAGE]}  # a joint session's members may lack some
        await self._labelling.tell_labels(session, (session.name, "", "list_records"), told)
        more = {"next_cursor": str(wanted[PAGE][0])} if len(wanted) > PAGE else {}
        return {"records": page, **more}

    async def _check_data_owners(self, session: Session, given: CheckDataOwners) -> JsonObject:
        labels = await self._state.records.labels(await self._known(session, given.record_ids))
        place = session.name, "", "check_data_owners"
        await self._labelling.tell_labels(session, place, set(labels.values()))
        return {
            "records": [
                {
                    "id": show_id(r),
                    "owner": self._owner(label),
                    "readers": names(one for one in label.readers if not is_stand_in(one)),
                }
                for r, label in labels.items()
            ]
        }

    async def _request_access(self, session: Session, given: RequestAccess) -> JsonObject:
        records = await self._known(session, given.record_ids)
        to, start = self._destination(session, given.destination), read_id(given.cursor or "0")
        if start is None:
            raise FlowsealError("That cursor is not one that request_access gave.")
        needed = await self._consent.needed(session, records, to)
        status, requests = await self._consent.ask(session, needed, to, given.purpose)
        answer: JsonObject = {"status": status, "request_ids": [one.name for one in requests]}
        if len(needed) < len(records):
            answer["note"] = "This covers only the records that matched. The others stay private."
        if status == "pending":
            return answer | {
                "next_step": "Tell the user, who answers with `flowseal consent watch`."
            }
        if status == "denied":
            return answer | {"next_step": "Leave these records out. Do not ask again."}
        # A record that only a lookup has seen reaches the agent by consent, or not at all. So does
        # one that a store holds, since a session inherits that without being given its text.
        granted = {record for request in requests for record in request.records}
        read = session.holds.keys() - self._holdings.all_held()
        records = [record for record in needed if record in granted or record in read]
        await self._labelling.hand_over(session, (session.name, "", "request_access"), records)
        contents = await self._state.records.contents(records)
        texts = (one.text for one in contents.values() if one.readable)
        content = "\n\n".join(filter(None, texts))
        end = start + (NEXT_CHARACTERS if start else FIRST_CHARACTERS)
        if end < len(content):
            answer["next_cursor"] = str(end)
        return answer | {"content": content[start:end], "next_step": "Make your call again."}

    async def _declassify(self, session: Session, given: Declassify) -> JsonObject:
        anyone = given.destination.strip().lower() in ("*", "anyone")
        member: Party = ANYONE if anyone else self._destination(session, given.destination)
        place = session.name, "", "declassify"
        text, refusal = await self._gate.redact(session, place, frozenset({member}), given.text)
        if refusal is None:
            return {"status": "safe", "text": text}
        return {
            "status": "redacted",
            "text": text,
            "rule": refusal.rule,
            "reason": refusal.reason,
            "record_ids": refusal.record_ids[:PAGE],
        }

    def _destination(self, session: Session, text: str) -> Destination:
        party = _literal(text)
        return self._gate.meant_by(session, party) if isinstance(party, Person) else party

    def _writers(self, label: Label, writers: Parties) -> tuple[str, ...]:
        """A person is named only if the label, which the session now holds, names them too."""
        is_told = (
            not isinstance(x, Person) or x in label.circle or server_named(x) for x in writers
        )
        return (names(writers) or (self._user,)) if all(is_told) else (str(ANYONE),)

    def _owner(self, label: Label) -> str:
        return str(label.owner or self._user)

    async def _known(self, session: Session, ids: list[str]) -> list[RecordId]:
        """Another session's record is refused in the same words as one that does not exist."""
        records = []
        for shown in ids:
            record = read_id(shown)
            if record is None or not await self._state.sessions.knows_of(session, record):
                raise FlowsealError(
                    f"This session has no record {printable(shown)}. Take ids from list_records "
                    "or from a block."
                )
            records.append(record)
        return list(dict.fromkeys(records))


def _literal(text: str) -> Destination:
    """A URL stands for its host and port."""
    with suppress(ValueError):
        party = host_in(text) or values.party(text)
        if isinstance(party, Person | Host) and party != Person(str(ANYONE)):
            return party
    raise FlowsealError(
        'The destination must be one address, account id or "host:port", not a list or a pattern.'
    )
