"""Whom one message may go to, and whether it may go at all. No I/O.

A permit's `mail` is cleared by its one message, and by any attempt on another recipient. It is
checked at every step, so that no connection can finish what another has forfeited.
"""

from collections.abc import Callable, Iterable

from flowseal.egress.custody import Custody
from flowseal.egress.mail.mailboxes import mailbox, named_in
from flowseal.egress.mail.message import Field
from flowseal.egress.mail.refusal import Refused
from flowseal.flow import Person

MAX_RECIPIENTS = 1000

_RECIPIENTS = frozenset(
    {"to", "cc", "bcc", "resent-to", "resent-cc", "resent-bcc", "apparently-to"}
)
_RECEIPTS = frozenset(
    {"disposition-notification-to", "return-receipt-to", "errors-to", "x-confirm-reading-to"}
)
# SendGrid, Mailchimp and SparkPost take further recipients from these.
_PROVIDERS = frozenset({"x-smtpapi", "x-mc-bccaddress", "x-msys-api"})

_AS_A_WRITE = 'send from a tool whose rule has `kind = "write"` and names the recipients in `to`'
_AS_A_RECIPIENT = "name it in the call, where the tool's `to` rule finds it"


class Transaction:
    """From MAIL to the end of the message. `user` is the address that logged in, if one did."""

    def __init__(self, custody: Custody, user: Person | None) -> None:
        self._custody = custody
        self._user = user
        self._permits = [permit for permit in custody.permits if permit.mail]
        self._forfeit: Refused | None = None
        self.recipients: list[Person] = []
        self.begun = bool(self._permits)
        """Whether the server is told of it. If not, it lasts only to learn whom it was for."""

    def return_path(self, address: str, deny: Callable[[Refused], None]) -> str:
        """Where bounces go. They quote the message, so a stranger's address is replaced."""
        if not address:
            return ""
        if (person := mailbox(address)) and self._may_hear(person):
            return person.name
        deny(_not_told(address, "bounces"))
        return self._user.name if self._user else ""

    def admit(self, address: str) -> Person:
        """The recipient to give the server. Raises Refused."""
        self.check_open(address)
        person = mailbox(address)
        if person is None:
            reason = "it is not a plain name@domain, so the message was not sent"
            raise self._forfeited(reason, "write it with no route, quotes, % or !", address)
        admitting = [permit for permit in self._permits if permit.admits(person)]
        if not admitting:
            reason = "it is outside the call's approved audience, so the message was not sent"
            raise self._forfeited(reason, _AS_A_RECIPIENT, address)
        if len(self.recipients) >= MAX_RECIPIENTS:
            reason = f"the message has over {MAX_RECIPIENTS} recipients, so it was not sent"
            raise self._forfeited(reason, "send it in several calls", address)
        self._permits = admitting
        return person

    def header(self, fields: Iterable[Field], deny: Callable[[Refused], None]) -> bytes:
        """The header to give the server. Raises Refused."""
        kept = []
        for field in fields:
            if field.name in _PROVIDERS:
                reason = f"the message has {field.name}, from which a provider takes recipients"
                raise self._forfeited(reason, "have the tool leave that header out", None)
            if field.name in _RECIPIENTS and (stranger := self._stranger(field)) is not None:
                reason = (
                    f"it is in the {field.name.title()} header but outside the call's approved "
                    "audience, so the message was not sent"
                )
                raise self._forfeited(reason, _AS_A_RECIPIENT, stranger)
            if field.name in _RECEIPTS and (stranger := self._stranger(field)) is not None:
                deny(_not_told(stranger, "receipts"))
            elif field.name != "return-path":
                kept.append(field.raw)
        return b"".join(kept)

    def check_open(self, address: str | None = None) -> None:
        """Raises Refused unless a call that admits every recipient so far may still send."""
        running = self._custody.permits
        self._permits = [permit for permit in self._permits if permit.mail and permit in running]
        if self._permits:
            return
        target = address or ", ".join(map(str, self.recipients)) or None
        if self._forfeit:
            cause = self._forfeit.target or "its header"
            reason = f"the whole message was refused because of {cause}"
            raise Refused(reason, "send it in a new call, to approved recipients only", target)
        if any(permit.mail for permit in running) or (self.begun and not running):
            reason = "the message was not begun and ended within one call"
            raise Refused(reason, "have the tool finish sending before it returns", target)
        if not running:
            raise Refused("the tool sent mail while no call was running", _AS_A_WRITE, target)
        reason = "the call is a read, or its one message has already been sent or refused"
        raise Refused(reason, f"{_AS_A_WRITE}, one message to a call", target)

    def spend(self) -> None:
        """Takes the call's one message. Raises Refused."""
        self.check_open()
        self._permits[0].mail = False

    def _forfeited(self, reason: str, fix: str, address: str | None) -> Refused:
        for permit in self._custody.permits:
            permit.mail = False
        self._forfeit = Refused(reason, fix, address)
        return self._forfeit

    def _stranger(self, field: Field) -> str | None:
        for address in dict.fromkeys(named_in(field.value)):
            if not ((person := mailbox(address)) and self._may_hear(person)):
                return address
        return None

    def _may_hear(self, person: Person) -> bool:
        return person == self._user or all(permit.admits(person) for permit in self._permits)


def _not_told(address: str, what: str) -> Refused:
    reason = f"it is neither the user nor a recipient, so the message's {what} will not go there"
    return Refused(reason, "add it to the policy's `user`, if it is yours", address)
