"""A tool's connection to a database and egress's own, with what the protocols share."""

import asyncio
import ssl
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache

from flowseal.egress import tls
from flowseal.egress.custody import Custody
from flowseal.egress.link import CHUNK, Ended, Link
from flowseal.egress.outlet import Outlet
from flowseal.flow import Host
from flowseal.policy.databases import Login
from flowseal.policy.routes import Denial
from flowseal.sandbox.network.messages import Keys
from flowseal.sandbox.network.unreached import Unreached

MAX_MESSAGE = 64 * 1024
"""Of those that are read whole, which are the login's."""


@dataclass(frozen=True, slots=True)
class Visit:
    tool: Link
    host: Host
    outlet: Outlet
    custody: Custody
    sockets: ExitStack

    @property
    def logins(self) -> tuple[Login, ...]:
        return self.custody.terms.logins[self.host]

    def login_as(self, user: bytes) -> Login:
        for login in self.logins:
            if login.user.encode() == user:
                return login
        users = " or ".join(login.user or "the default user" for login in self.logins)
        raise self.refusal(
            f"the tool asked for another user than {users}",
            "have it log in as that user, or list the other in `custodians`",
        )

    def password(self, login: Login) -> str:
        for secret in self.custody.terms.secrets:
            if secret.name == login.secret:
                return secret.value
        raise self.refusal(
            "it asks for a password, and the policy has none",
            "add a secret, and write USER:{secret:NAME}@ in `custodians`",
        )

    def refusal(self, reason: str, fix: str) -> Unreached:
        return Unreached(Denial(str(self.host), reason, fix))

    def garbled(self, who: str = "its answer") -> Unreached:
        return self.refusal(
            f"{who} is not in the protocol that `custodians` gives for it",
            "check the scheme, port and sslmode there",
        )

    def lacks_tls(self, login: Login) -> Unreached:
        return self.refusal(
            f"it offers no TLS, which sslmode={login.sslmode} needs",
            "switch TLS on at the database",
        )

    async def connect(self) -> Link:
        return Link(self.sockets.enter_context(await self.outlet.connect(self.host)))

    async def secure_server(self, server: Link, sslmode: str) -> None:
        try:
            context = await asyncio.to_thread(_context, sslmode, self.custody.keys)
            await server.start_tls(context, self.host.name)
        except Ended as ended:
            if isinstance(ended.error, ssl.SSLCertVerificationError):
                raise self.refusal(
                    f"its certificate is not trusted ({ended.error.verify_message})",
                    "check the host's name, or name its authority in the server's `ca_file`",
                ) from None
            raise self.refusal(
                "the TLS handshake with it failed", "check the port and sslmode in `custodians`"
            ) from None

    async def secure_tool(self) -> None:
        try:
            await self.tool.start_tls(tls.server_context(self.host, self.custody.keys), None)
        except Ended:
            raise self.refusal(
                "the tool's TLS handshake with flowseal failed",
                "take TLS out of the tool's own settings, since `custodians` decides that",
            ) from None


async def copy(source: Link, sink: Link, count: int | None = None) -> None:
    """That many bytes, or else until Ended is raised."""
    while count is None or count > 0:
        data = await source.some(CHUNK if count is None else count)
        await sink.send(data)
        count = count and count - len(data)


@lru_cache(maxsize=8)
def _context(sslmode: str, keys: Keys) -> ssl.SSLContext:
    # Anybody can have a public authority's certificate for some name, so with those it must match.
    if sslmode == "verify-full" or (sslmode == "verify-ca" and not keys.listed):
        return tls.client_context(keys)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.check_hostname = False
    if sslmode == "verify-ca":
        context.load_verify_locations(cadata=keys.listed.decode())
    else:
        context.verify_mode = ssl.CERT_NONE
    return context
