"""Mails each owner a link for a new request, and takes the answer that comes back by it.

The page that owners visit is not trusted, so what it may see or answer is decided here.
"""

import asyncio
import hmac
import time
from typing import Literal

from flowseal.broker.calls.release import Gate, Pass
from flowseal.broker.consent.links import Links
from flowseal.broker.consent.mail import send_link, until
from flowseal.broker.consent.page import Page, listeners_at, page_spec
from flowseal.broker.consent.requests import Consent
from flowseal.broker.journal import Journal
from flowseal.broker.servers.secrets import Secrets
from flowseal.flow import Host, Person
from flowseal.flow.observation import Message, known_people
from flowseal.flow.parties import in_full
from flowseal.messages.errors import FlowsealError
from flowseal.owner_page.messages import Notice, Question, View, Visit
from flowseal.places.folders import StateFolder
from flowseal.policy.guarded import hidden_paths
from flowseal.policy.model import Policy
from flowseal.sandbox.launcher import Launcher
from flowseal.state.consents import OwnerSees, Request
from flowseal.state.log import Entry
from flowseal.state.tables import State

MAX_MAILS_A_DAY = 5  # requests put to one owner
MAX_LINKS = 10  # for one request
SHOWN_CHARACTERS = 200_000  # of one request's records

_ANSWERS: dict[str, Literal["approved", "denied"]] = {"approve": "approved", "deny": "denied"}


class Owners:
    def __init__(
        self,
        policy: Policy,
        state: State,
        consent: Consent,
        gate: Gate,
        secrets: Secrets,
        journal: Journal,
    ) -> None:
        assert policy.consent.mail is not None
        self._policy, self._settings, self._state = policy, policy.consent.mail, state
        self._consent, self._gate, self._secrets, self._journal = consent, gate, secrets, journal
        self._links = Links(state, secrets)
        self._page: Page | None = None
        self._url = ""
        self._sending: set[asyncio.Task[None]] = set()

    async def start(self, launcher: Launcher, folder: StateFolder) -> None:
        listen, consents = self._settings.listen, self._state.consents
        await self._links.load()
        # The last port again if it is free, so that links outlive a restart.
        for port in (listen.port or await consents.page_port(), listen.port):
            try:
                listeners = await listeners_at(listen.name, port)
                break
            except OSError as error:
                cause = error.strerror
        else:
            raise FlowsealError(f"consent.listen: cannot listen on {listen}: {cause}.")
        spec = page_spec(hidden_paths(self._policy, folder))
        self._page = Page(launcher, spec, listeners, self._respond)
        port = await consents.page_port(listeners[0].getsockname()[1])
        self._url = self._settings.url or f"http://{Host(listen.name, port)}"
        await self._page.start()
        self._consent.on_request.append(self._begin)

    async def close(self) -> None:
        self._links.close()
        if self._page is not None:
            await self._page.close()
        if self._sending:
            await asyncio.wait(self._sending, timeout=5)
        for task in self._sending:
            task.cancel()

    def _begin(self, request: Request) -> None:
        owner, trust = request.owner, self._policy.trust
        if owner is not None and "@" in owner.key and owner not in trust.user:
            task = asyncio.create_task(self._mail(request, owner))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    async def _mail(self, request: Request, owner: Person) -> None:
        try:
            async with self._state.turn("owners' mail"):
                if not request.owner_sees:
                    await self._refuse_to_nag(owner)
                    await self._state.consents.show_owner(
                        request.id, await self._may_see(request, owner)
                    )
                elif (
                    now := await self._state.consents.find(request.id)
                ) and now.links > request.links:
                    return
                link = self._url + await self._links.renew(request)
            source = self._settings.password
            password = self._secrets.read(source) if source else None
            await asyncio.to_thread(send_link, self._settings, password, request, link)
            note = f"{request.name} was mailed to its owner"
        except (FlowsealError, OSError, ValueError) as error:
            cause = self._secrets.masked(str(error)).rstrip(".")
            note = f"{request.name} was not mailed to its owner, so only you can answer: {cause}"
        self._journal.note(Entry("consent", request.session, audience=(str(owner),), note=note))

    async def _refuse_to_nag(self, owner: Person) -> None:
        since = time.time() - 24 * 3600
        earlier = (one for one in await self._state.consents.latest(1000) if one.owner == owner)
        if sum(bool(one.owner_sees) and one.asked > since for one in earlier) >= MAX_MAILS_A_DAY:
            raise FlowsealError(f"they have had {MAX_MAILS_A_DAY} such mails within a day")

    async def _may_see(self, request: Request, owner: Person) -> OwnerSees:
        """The agent wrote the purpose and the destination, and an outsider can own a record too."""
        if len(sessions := await self._state.sessions.logged_as(request.session)) != 1:
            raise FlowsealError("its session is no longer known, so its words cannot be checked")
        [session] = sessions
        known = known_people(self._policy.trust, session.by_label)
        destination = "" if request.destination in known else str(request.destination)

        async def released(*texts: str) -> bool:
            place, message = (
                (session.name, "", "consent page"),
                Message(frozenset({owner}), [*texts]),
            )
            return not any(texts) or isinstance(
                await self._gate.release(session, place, message), Pass
            )

        if not await released(destination):
            raise FlowsealError("its destination could itself reveal a record to them")
        # The agent may have written one person's words into a record that another then owns.
        contents = await self._state.records.contents(request.records)
        sees: OwnerSees = frozenset({"request"})
        if await released(*(content.text for content in contents.values() if content.readable)):
            sees |= {"records"}
        return sees | {"purpose"} if await released(request.purpose.strip()) else sees

    async def _respond(self, visit: Visit) -> View:
        try:
            async with self._state.transaction():
                return await self._view(visit)
        except FlowsealError:
            return Notice("failed")

    async def _view(self, visit: Visit) -> View:
        if (found := await self._links.request_at(visit.link)) is None:
            return Notice("not valid")
        request, is_live = found
        if request.status != "pending":
            return Notice("over")
        ticket = self._links.ticket(request)
        if not (is_live or hmac.compare_digest(visit.ticket, ticket)):
            return self._offer_another(request, visit.act == "renew")
        if visit.act == "look":
            return await self._question(request, ticket)
        if (answer := _ANSWERS.get(visit.act)) is None:
            return Notice("no answer")
        await self._consent.answer(request.id, answer, "owner")
        return Notice(answer, str(request.destination))

    async def _question(self, request: Request, ticket: str) -> Question:
        room = SHOWN_CHARACTERS // len(request.records)
        records: list[tuple[str | None, int]] | None = None
        if "records" in request.owner_sees:
            records = [
                (one.text[:room], max(len(one.text) - room, 0)) if one.readable else (None, 0)
                for one in (await self._state.records.contents(request.records)).values()
            ]
        return Question(
            asker=self._settings.sender,
            destination=in_full(request.destination),
            count=len(request.records),
            records=records,
            purpose=request.purpose if "purpose" in request.owner_sees else "",
            seconds=self._policy.consent.seconds,
            until=until(request),
            ticket=ticket,
        )

    def _offer_another(self, request: Request, wanted: bool) -> Notice:
        if request.links >= MAX_LINKS:
            return Notice("spent for good", self._settings.sender)
        if not wanted:
            return Notice("spent")
        self._begin(request)
        return Notice("renewed")
