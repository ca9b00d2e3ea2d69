"""What a sandbox may say to the hosts that the broker listens in on, and when. No I/O."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from flowseal.flow import Host, Parties, Party, Person, Trust, includes
from flowseal.policy.requests import RequestRule


@dataclass(frozen=True, slots=True)
class Secret:
    """The tool holds `placeholder` in the variable `name`. `hosts` may be sent `value`."""

    name: str
    value: str = field(repr=False)
    placeholder: str
    hosts: Parties


@dataclass(frozen=True, slots=True)
class Terms:
    """One server's standing terms."""

    schemes: Mapping[Host, str] = field(default_factory=dict)  # of its custodians
    requests: tuple[RequestRule, ...] | None = ()  # None: any request
    secrets: tuple[Secret, ...] = ()
    ca_file: str | None = None  # trusted for its hosts, besides the system's authorities
    # The tools' rules that name recipients. No looser rule opens such a request, at any time.
    guarded: tuple[RequestRule, ...] = ()


@dataclass(eq=False, slots=True)
class Permit:
    """What one allowed call opens. A handler removes a rule, or the mail, as it is used."""

    requests: list[RequestRule]
    audience: Parties
    mail: bool
    trust: Trust = field(default_factory=Trust)
    realm: str = ""  # of the account ids on the wire

    def admits(self, recipient: Party) -> bool:
        """Where the audience is anyone, the untrusted are outside it unless it names them."""
        if isinstance(recipient, Person):
            recipient = recipient.on(self.realm)
        if self.trust.distrusts(recipient):
            return recipient in self.audience
        return includes(self.audience, recipient)


class Custody:
    """One sandbox's terms, and the permits of its calls in flight."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.permits: list[Permit] = []

    @contextmanager
    def opened(self, permit: Permit) -> Iterator[None]:
        self.permits.append(permit)
        try:
            yield
        finally:
            self.permits.remove(permit)
