"""Reads and writes the SASL mechanisms that carry a password or token as it is. No I/O."""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field

from flowseal.egress.mail.refusal import Refused
from flowseal.flow import Host

# The challenges that a client expects, one for each of its responses.
PROMPTS: dict[bytes, tuple[bytes, ...]] = {
    b"PLAIN": (b"",),
    b"LOGIN": (b64encode(b"Username:"), b64encode(b"Password:")),
    b"XOAUTH2": (b"",),
    b"OAUTHBEARER": (b"",),
}
# After a bad token the server sends one more challenge, and fails once it has this answer.
_ACKNOWLEDGEMENTS = {b"XOAUTH2": b"", b"OAUTHBEARER": b64encode(b"\x01")}

_PLAIN = re.compile(rb"([^\0]*)\0([^\0]*)\0([^\0]*)")
_BEARER = rb"auth=(?i:bearer) ([^\x01]*)\x01"
_XOAUTH2 = re.compile(rb"user=([^\x01]*)\x01" + _BEARER + rb"\x01")
_PLACE = rb"(?:(?:host|port)=[^\x01]*\x01){0,2}"
_OAUTHBEARER = re.compile(rb"[ny],(?:a=([^,\x01]*))?,\x01" + _PLACE + _BEARER + _PLACE + rb"\x01")


@dataclass(frozen=True, slots=True)
class Login:
    user: bytes = field(repr=False)
    password: bytes = field(repr=False)


def prompts(mechanism: bytes) -> tuple[bytes, ...]:
    if mechanism not in PROMPTS:
        raise Refused(
            "a secret cannot be put into the login mechanism that the tool chose",
            "have it use PLAIN, LOGIN, XOAUTH2 or OAUTHBEARER, or set the secret's `expose`",
        )
    return PROMPTS[mechanism]


def acknowledgement(mechanism: bytes) -> bytes:
    """The answer to a challenge that comes after the last response."""
    return _ACKNOWLEDGEMENTS.get(mechanism, b"*")


def parse(mechanism: bytes, responses: Sequence[bytes]) -> Login:
    """The login in a client's base64 responses. Raises Refused."""
    try:
        decoded = [b"" if text == b"=" else b64decode(text, validate=True) for text in responses]
    except ValueError:
        decoded = []
    match mechanism, decoded:
        case b"LOGIN", [user, password]:
            return Login(user, password)
        case b"PLAIN", [text] if (found := _PLAIN.fullmatch(text)) and found[1] in (b"", found[2]):
            return Login(found[2], found[3])
        case b"XOAUTH2", [text] if found := _XOAUTH2.fullmatch(text):
            return Login(found[1], found[2])
        case b"OAUTHBEARER", [text] if found := _OAUTHBEARER.fullmatch(text):
            return Login((found[1] or b"").replace(b"=2C", b",").replace(b"=3D", b"="), found[2])
    raise Refused(
        "the tool's login is malformed, or acts for a second user",
        "have it send one user name and its password or token",
    )


def responses(mechanism: bytes, login: Login, host: Host) -> list[bytes]:
    """What a client sends, in base64, to log in."""
    bearer = b"auth=Bearer %s\x01\x01" % login.password
    if mechanism == b"LOGIN":
        texts = [login.user, login.password]
    elif mechanism == b"PLAIN":
        texts = [b"\0%s\0%s" % (login.user, login.password)]
    elif mechanism == b"XOAUTH2":
        texts = [b"user=%s\x01%s" % (login.user, bearer)]
    else:
        user = login.user and b"a=" + login.user.replace(b"=", b"=3D").replace(b",", b"=2C")
        texts = [
            b"n,%s,\x01host=%s\x01port=%d\x01" % (user, host.name.encode(), host.port) + bearer
        ]
    return [b64encode(text) for text in texts]
