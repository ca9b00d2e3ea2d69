"""An Mcp-Session-Id that carries its handshake, so that any gateway can go on from it.

It needs no signature: it holds only what its client said, and opens nothing without a credential.
"""

import hashlib
import re
import secrets

from flowseal.frontends.gateway.requests import Handshake
from flowseal.wire import rpc

_ID = re.compile(r"([0-9a-f]{32}\.([0-9-]{10})\.([a-z-]{0,20})\.([01]))\.[0-9a-f]{16}")


def new_id(handshake: Handshake, person: str) -> str:
    parts = secrets.token_hex(16), handshake.revision, handshake.client
    return _whose(f"{'.'.join(parts)}.{handshake.offers_forms:d}", person)


def handshake_in(id: str, person: str) -> Handshake | None:
    """None unless it was made for this person."""
    found = _ID.fullmatch(id)
    if not found or found[2] not in rpc.HANDSHAKE_REVISIONS or id != _whose(found[1], person):
        return None
    return Handshake(found[2], found[3], found[4] == "1")


def _whose(text: str, person: str) -> str:
    return f"{text}.{hashlib.sha256(f'{text} {person}'.encode()).hexdigest()[:16]}"
