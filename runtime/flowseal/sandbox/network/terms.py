"""What a sandbox may say to the hosts that egress listens in on, and when. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from flowseal.flow import Host, Parties, Party, Person, Trust, includes
from flowseal.policy.databases import PORTS, Login
from flowseal.policy.requests import RequestRule

_WEB = ("http", "https")
_SENDING = ("smtp", "smtps")
_MAIL = (*_SENDING, "imap", "imaps")


@dataclass(frozen=True, slots=True)
class Secret:
    """The tool holds `placeholder` in the variable `name`. `hosts` may be sent `value`."""

    name: str
    value: str = field(repr=False)
    placeholder: str
    hosts: Parties
    is_login: bool = False  # then the broker lends the value for each request


@dataclass(eq=False, slots=True)
class Permit:
    """What one allowed call opens. Egress removes a rule, or the mail, as it is used."""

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


@dataclass(frozen=True, slots=True)
class Terms:
    """One server's standing terms."""

    schemes: Mapping[Host, str] = field(default_factory=dict)  # of its custodians
    requests: tuple[RequestRule, ...] | None = ()  # None: any request
    secrets: tuple[Secret, ...] = ()
    ca_file: str | None = None  # trusted for its hosts, besides the system's authorities
    # The tools' rules that name recipients. No looser rule opens such a request, at any time.
    guarded: tuple[RequestRule, ...] = ()
    logins: Mapping[Host, tuple[Login, ...]] = field(default_factory=dict)  # at its databases

    def protocol(self, host: Host) -> Literal["web", "mail", "database"] | None:
        """What egress reads on a connection to this host. None is a stream left unread."""
        scheme = self.schemes.get(host)
        if scheme in PORTS:
            return "database" if host in self.logins else None
        if scheme in _MAIL:
            return "mail"
        if scheme in _WEB and self.requests is not None:
            return "web"
        if scheme != "tcp" and any(includes(secret.hosts, host) for secret in self.secrets):
            return "web"
        return None

    @property
    def needs_authorities(self) -> bool:
        """Whether the tool must trust more than the system does: its egress, or `ca_file`."""
        return bool(self.secrets or self.ca_file) or any(map(self.protocol, self.schemes))

    def heed(self, permit: Permit) -> bool:
        """Whether the permit makes any difference to what egress does."""
        return (
            bool(permit.requests)
            or any(rule.recipients for rule in self.requests or ())
            or any(scheme in _SENDING for scheme in self.schemes.values())
        )
