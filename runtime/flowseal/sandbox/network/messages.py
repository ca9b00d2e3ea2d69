"""All that passes between the broker and an egress process, one message to a packet.

The broker sends the classes below, pickled. An order carries a ticket, and is answered when it is
in force. Egress may have been taken over, so it sends only these JSON arrays:

    ["done", ticket]                             an order is in force
    ["dial", sandbox, ticket, name, port]        asks for a connection; answered by Dialled
    ["borrow", sandbox, ticket, rejected]        asks for its login's token; answered by Lent
    ["denied", sandbox, target, reason, fix]     the tool was refused something
    ["guessed", value, as_credential]            the tool sent a secret itself; answered by Guessed
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from flowseal.flow import Parties
from flowseal.policy.routes import Denial, Routes
from flowseal.sandbox.network.terms import Permit, Terms

PACKET_BYTES = 1 << 16
"""A longer message of the broker's comes in a file, which is the packet's last descriptor."""
IN_A_FILE = b"file"
LONGEST_TEXT = 2000
"""Of a denial's three, which then fit in a packet however they are escaped."""
MAX_CONNECTIONS = 256
"""For each sandbox."""

# A secret's value and hosts, and whether it was sent as a credential.
Guess = tuple[str, Parties, bool]


@dataclass(frozen=True, slots=True)
class Keys:
    """As PEM: the key and certificate that a server's tools trust, and whom its hosts need."""

    authority: bytes = field(default=b"", repr=False)
    trusted: bytes = field(default=b"", repr=False)
    listed: bytes = field(default=b"", repr=False)  # those of `trusted` that are in `ca_file`


@dataclass(frozen=True, slots=True)
class Join:
    """Serve a sandbox. Its sockets come with the packet."""

    sandbox: int
    routes: Routes
    terms: Terms
    keys: Keys
    redirected: bool  # whether nftables has changed where its connections go


@dataclass(frozen=True, slots=True)
class Grant:
    """Put a call's permit in force."""

    sandbox: int
    call: int
    permit: Permit


@dataclass(frozen=True, slots=True)
class Settle:
    """Withdraw the call's permit, if it has one, and report all that the tool has tried so far."""

    sandbox: int
    call: int


@dataclass(frozen=True, slots=True)
class Leave:
    """Reset a sandbox's connections, and forget it."""

    sandbox: int


@dataclass(frozen=True, slots=True)
class Dialled:
    """Why there is no connection; or, with None, the packet carries it."""

    ticket: int
    denial: Denial | None


@dataclass(frozen=True, slots=True)
class Until:
    """When the broker's lease runs out, by CLOCK_BOOTTIME. It precedes the first connection."""

    deadline: float


@dataclass(frozen=True, slots=True)
class NoToken:
    """`lasting`: only a new login will help."""

    reason: str
    fix: str
    lasting: bool


# Gives a login's access token. It is told of one that the host has rejected, or else "".
Borrow = Callable[[str], Awaitable[str | NoToken]]


@dataclass(frozen=True, slots=True)
class Lent:
    ticket: int
    token: str | NoToken = field(repr=False)


@dataclass(frozen=True, slots=True)
class Guessed:
    """Which of this server's secrets any tool has sent by itself."""

    guesses: frozenset[Guess]


@dataclass(frozen=True, slots=True)
class Order:
    ticket: int
    what: Join | Grant | Settle | Leave
