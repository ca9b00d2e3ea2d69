"""Mails each owner a link for a new request, and takes the answer that comes back by it."""

import asyncio
import hmac
import time
from urllib.parse import parse_qs

from flowseal.broker.calls.release import Gate, Pass
from flowseal.broker.consent import page, web
from flowseal.broker.consent.links import Links
from flowseal.broker.consent.mail import send_link
from flowseal.broker.consent.requests import Answer, Consent
from flowseal.broker.journal import Journal
from flowseal.broker.servers.secrets import Secrets
from flowseal.flow import Host, Person
from flowseal.flow.observation import Message, known_people
from flowseal.messages.errors import FlowsealError
from flowseal.policy.model import Policy
from flowseal.state.consents import OwnerSees, Request
from flowseal.state.log import Entry
from flowseal.state.tables import State

MAX_MAILS_A_DAY = 5  # requests put to one owner
MAX_LINKS = 10  # for one request

_ANSWERS: dict[str, Answer] = {"approve": "approved", "deny": "denied"}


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
        self._links = Links(state.consents, secrets)
        self._server: asyncio.Server | None = None
        self._url = ""
        self._sending: set[asyncio.Task[None]] = set()
        self._one_at_a_time = asyncio.Lock()

    async def start(self) -> None:
        listen, consents = self._settings.listen, self._state.consents
        # The last port again if it is free, so that links outlive a restart.
        for port in (listen.port or consents.page_port(), listen.port):
            try:
                self._server = await web.listen(listen.name, port, self._respond)
                break
            except OSError as error:
                cause = error.strerror
        else:
            raise FlowsealError(f"consent.listen: cannot listen on {listen}: {cause}.")
        port = consents.page_port(self._server.sockets[0].getsockname()[1])
        self._url = self._settings.url or f"http://{Host(listen.name, port)}"
        self._consent.on_request = self._begin

    async def close(self) -> None:
        if self._server is not None:
            self._server.close()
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
            async with self._one_at_a_time:
                if not request.owner_sees:
                    self._refuse_to_nag(owner)
                    self._state.consents.show_owner(request.id, await self._may_see(request, owner))
                elif (now := self._state.consents.find(request.id)) and now.links > request.links:
                    return
                link = self._url + self._links.renew(request)
            source = self._settings.password
            password = self._secrets.read(source) if source else None
            await asyncio.to_thread(send_link, self._settings, password, request, link)
            note = f"{request.name} was mailed to its owner"
        except (FlowsealError, OSError, ValueError) as error:
            cause = self._secrets.masked(str(error)).rstrip(".")
            note = f"{request.name} was not mailed to its owner, so only you can answer: {cause}"
        self._journal.note(Entry("consent", request.session, audience=(str(owner),), note=note))

    def _refuse_to_nag(self, owner: Person) -> None:
        since = time.time() - 24 * 3600
        earlier = (one for one in self._state.consents.latest(1000) if one.owner == owner)
        if sum(bool(one.owner_sees) and one.asked > since for one in earlier) >= MAX_MAILS_A_DAY:
            raise FlowsealError(f"they have had {MAX_MAILS_A_DAY} such mails within a day")

    async def _may_see(self, request: Request, owner: Person) -> OwnerSees:
        """The agent wrote the purpose and the destination, and an outsider can own a record too."""
        session = self._state.sessions.open(request.session)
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
        contents = self._state.records.contents(request.records)
        sees: OwnerSees = frozenset({"request"})
        if await released(*(content.text for _, content in contents if content.readable)):
            sees |= {"records"}
        return sees | {"purpose"} if await released(request.purpose.strip()) else sees

    def _respond(self, method: str, path: str, body: bytes) -> tuple[int, str]:
        try:
            if (found := self._links.request_at(path)) is None:
                return 404, page.notice("This link is not valid", "<p>Check that it is whole.</p>")
            request, is_live = found
            if request.status != "pending":
                return 410, page.notice("This link has been used or has expired")
            form = parse_qs(body.decode("latin-1")) if method == "POST" else {}
            ticket, given = self._links.ticket(request), "".join(form.get("ticket", ()))
            if not (is_live or hmac.compare_digest(given.encode(), ticket.encode())):
                return self._offer_another(request, form.get("answer") == ["renew"])
            if method in ("GET", "HEAD"):
                records = (content for _, content in self._state.records.contents(request.records))
                seconds = self._policy.consent.seconds
                return 200, page.question(request, records, self._settings.sender, seconds, ticket)
            match form.get("answer"):
                case ["approve" | "deny" as given]:
                    return 200, page.answered(
                        self._consent.answer(request.id, _ANSWERS[given], "owner")
                    )
            return 400, page.notice("Use one of the page's two buttons")
        except FlowsealError:
            return 503, page.notice("Nothing was changed", "<p>Please try again later.</p>")

    def _offer_another(self, request: Request, wanted: bool) -> tuple[int, str]:
        if request.links >= MAX_LINKS:
            return 410, page.spent(self._settings.sender, renewable=False)
        if not wanted:
            return 403, page.spent(self._settings.sender, renewable=True)
        self._begin(request)
        return 202, page.notice("A new link is on its way", "<p>Open it as soon as it comes.</p>")
