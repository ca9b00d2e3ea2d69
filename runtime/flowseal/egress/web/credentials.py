"""Puts secrets into authentication headers, and refuses anybody else's credentials. No I/O.

A placeholder is replaced only where it is the whole credential, in a header that exists to carry
one. Anywhere else the host gets the placeholder.
"""

import binascii
import hashlib
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence

from flowseal.egress.web.heads import Header, Refused, Request
from flowseal.egress.web.tokens import Tokens
from flowseal.policy.requests import header_name, is_key_header
from flowseal.sandbox.network.terms import Secret

MAX_COOKIES = 1024

_SCHEME = re.compile(rb'((?:[A-Za-z][A-Za-z-]{0,23} +)?(?:[A-Za-z_]{1,16}=)?("?))(\S+?)(\2)')
# What services that take the key as the user name ask for as the password.
_FILLERS = (b"", b"x", b"X", b"x-oauth-basic", b"api_token")
_SESSION_COOKIE = re.compile(rb"sess|token|auth|sid|jwt|login|api.?key|\Ad\Z", re.IGNORECASE)

_TOKEN_FIELDS = frozenset(
    (
        *("token", "accesstoken", "authtoken", "oauthtoken", "apitoken", "privatetoken"),
        *("bearertoken", "refreshtoken", "idtoken", "jobtoken", "sessiontoken", "apikey"),
        *("xapikey", "authkey", "accesskey", "subscriptionkey", "apisecret", "clientsecret"),
        *("clientassertion", "password", "passwd", "authorization", "xamzcredential"),
        *("xgoogcredential", "awsaccesskeyid", "jwt"),
    )
)
# These have everyday meanings too, so the value decides.
_DOUBTFUL_FIELDS = frozenset(("key", "auth", "secret", "sig", "appid", "bearer"))
_LIKE_A_KEY = re.compile(rb"(?=.*[0-9])[\w+=-]{20,}")

_OWN = "have the tool use the secret's variable, or set `expose = true` on the secret"


class Cookies:
    """Digests of the cookies that hosts have set in one sandbox, the least used first."""

    def __init__(self) -> None:
        self._digests: dict[bytes, None] = {}

    def add(self, cookie: bytes) -> None:
        digest = hashlib.sha256(cookie).digest()
        self._digests.pop(digest, None)
        self._digests[digest] = None
        if len(self._digests) > MAX_COOKIES:
            del self._digests[next(iter(self._digests))]

    def knows(self, cookie: bytes) -> bool:
        if known := hashlib.sha256(cookie).digest() in self._digests:
            self.add(cookie)
        return known


class Credentials:
    """For one connection to a host of `secrets`. `private` if a secret may travel on it."""

    def __init__(self, secrets: Sequence[Secret], cookies: Cookies, *, private: bool) -> None:
        self._secrets = {secret.placeholder.encode(): secret for secret in secrets}
        self._cookies = cookies
        self._private = private
        # Hosts that are given the same secrets may honour each other's cookies.
        self._realm = repr(sorted(secret.name for secret in secrets)).encode()

    async def fill(self, tokens: Tokens) -> None:
        """Before each request, since a login's token changes. Raises Refused."""
        self._secrets = {key: await tokens.fill(secret) for key, secret in self._secrets.items()}

    def reject(self, tokens: Tokens) -> None:
        for secret in self._secrets.values():
            tokens.reject(secret)

    def headers(self, request: Request) -> list[Header]:
        """The headers to send. Raises Refused."""
        if request.method in ("TRACE", "TRACK"):
            raise Refused("it asks the host to repeat its headers", "use another method", 403)
        # An echo that came compressed, recoded or in slices would not be recognised.
        sent = [(b"Accept-Encoding", b"identity")]
        for spelled, value in request.headers:
            name = header_name(spelled)
            if name in ("accept-encoding", "accept-charset", "range", "if-range"):
                continue
            if name == "cookie":
                value = b"; ".join(self._cookie(c) for c in value.split(b";") if c.strip())
            elif is_key_header(name):
                value = self._credential(name, value)
            sent.append((spelled, value))
        return sent

    def check_field(self, name: str, value: bytes) -> None:
        name = name.replace("_", "")
        if not value or value in self._secrets:
            return
        if name in _TOKEN_FIELDS or (name in _DOUBTFUL_FIELDS and _LIKE_A_KEY.fullmatch(value)):
            raise _foreign(f"{name} field")

    def note(self, headers: Sequence[Header]) -> None:
        """Remembers the cookies that a response sets."""
        for name, value in headers:
            if name.lower() == b"set-cookie":
                self._cookies.add(self._kept(value.partition(b";")[0]))

    def _credential(self, name: str, value: bytes) -> bytes:
        if value.lower() in (b"", b"bearer"):
            return value
        if found := _SCHEME.fullmatch(value):
            before, _, credential, after = found.groups()
            if credential in self._secrets:
                return before + self._value(credential) + after
        if value in self._secrets:
            return self._value(value)
        scheme, _, encoded = value.partition(b" ")
        if scheme.lower() == b"basic" and (pair := self._basic(encoded.strip())):
            return b"Basic " + b64encode(pair)
        raise _foreign(f"{name} header")

    def _basic(self, encoded: bytes) -> bytes | None:
        try:
            pair = b64decode(encoded, validate=True)
        except binascii.Error:
            return None
        if pair in self._secrets:
            return self._value(pair)
        user, colon, password = pair.partition(b":")
        if password in self._secrets or (user in self._secrets and password in _FILLERS):
            return self._value(user) + colon + self._value(password)
        return None

    def _cookie(self, cookie: bytes) -> bytes:
        name, _, value = cookie.strip().partition(b"=")
        if value in self._secrets:
            if re.fullmatch(rb"[\w.-]+", name):
                return name + b"=" + (self._value(value) if _SESSION_COOKIE.search(name) else value)
        elif self._cookies.knows(self._kept(cookie)):
            return cookie.strip()
        raise _foreign("cookie header")

    def _kept(self, cookie: bytes) -> bytes:
        name, _, value = cookie.partition(b"=")
        return self._realm + name.strip() + b"=" + value.strip().strip(b'"')

    def _value(self, text: bytes) -> bytes:
        if (secret := self._secrets.get(text)) is None:
            return text
        if not self._private:
            raise Refused(f"it would carry {secret.name} unencrypted", "use https://", 403)
        if not secret.value.isprintable() or secret.value != secret.value.strip():
            raise Refused(
                f"{secret.name} has a control character or outer spaces, so no header can hold it",
                "correct the secret's value",
                403,
            )
        return secret.value.encode()


def _foreign(place: str) -> Refused:
    return Refused(f"its {place} holds a credential that is not this host's secret", _OWN, 403)
