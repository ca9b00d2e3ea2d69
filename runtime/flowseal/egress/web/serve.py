"""Serves a tool's HTTP connections: ends TLS, takes each request in turn, explains refusals."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11

from flowseal.egress.custody import Custody
from flowseal.egress.outlet import Outlet
from flowseal.egress.streams import Stream
from flowseal.egress.tls import server_context
from flowseal.egress.web.credentials import Cookies, Credentials
from flowseal.egress.web.exchange import Allowance, Exchanger
from flowseal.egress.web.heads import Refused, interpret
from flowseal.egress.web.peers import Tool, ToolGone, Upstream
from flowseal.egress.web.responses import Responder
from flowseal.egress.web.rules import Rules
from flowseal.egress.web.tokens import Tokens
from flowseal.flow.parties import ANYONE, Host, includes
from flowseal.policy.routes import LOOPBACK_NAMES, Denial
from flowseal.sandbox.network.unreached import Unreached

_LINGER_SECONDS = 5
_SHOWN = 200


class Web:
    """One sandbox's HTTP, with what its connections share."""

    def __init__(self, outlet: Outlet, custody: Custody, report: Callable[[Denial], None]) -> None:
        self._routes, self._outlet, self._report = outlet.routes, outlet, report
        self._terms, self._keys = custody.terms, custody.keys
        self._rules = Rules(custody)
        self._cookies, self._tokens = Cookies(), Tokens(custody)
        self._allowance = Allowance()

    async def serve(self, sock: socket.socket, host: Host) -> None:
        """Returns when the connection is over. Unless it ended in good order, closing resets it."""
        with suppress(OSError, ToolGone):
            stream = Stream(sock)
            secure = await stream.opens_with_tls()
            if secure and not await self._shake_hands(stream, host):
                return
            exchanger = self._exchanger(Tool(stream), host, secure=secure)
            try:
                while await self._take_request(exchanger):
                    pass
            finally:
                exchanger.upstream.close()
            await stream.finish()
            # Closing on unread bytes sends a reset, which could overtake the response.
            async with asyncio.timeout(_LINGER_SECONDS):
                while await stream.read():
                    pass

    async def _shake_hands(self, stream: Stream, host: Host) -> bool:
        try:
            await stream.start_tls(server_context(host, self._keys))
        except ssl.SSLError as error:
            self._report(
                Denial(
                    str(host),
                    f"the tool's TLS handshake with the broker failed ({error.reason})",
                    "have the tool ask for this host by name, and trust $SSL_CERT_FILE",
                )
            )
            return False
        return True

    def _exchanger(self, tool: Tool, host: Host, *, secure: bool) -> Exchanger:
        scheme, credentials = self._terms.schemes.get(host), None
        if secrets := [secret for secret in self._terms.secrets if includes(secret.hosts, host)]:
            chosen = host.port == 80 and includes(self._routes.allowed - {ANYONE}, host)
            private = secure or scheme == "http" or host.name in LOOPBACK_NAMES or chosen
            credentials = Credentials(secrets, self._cookies, private=private)
        upstream = Upstream(host, self._outlet, self._keys, secure=secure)
        responder = Responder(tool, upstream, credentials, self._tokens.secrets)
        rules = self._rules if scheme and self._terms.requests is not None else None
        return Exchanger(
            host,
            secure,
            tool,
            upstream,
            responder,
            self._allowance,
            rules,
            credentials,
            self._tokens,
        )

    async def _take_request(self, exchanger: Exchanger) -> bool:
        """Whether another may follow."""
        tool, host, event = exchanger.tool, exchanger.host, None
        try:
            if (event := await tool.request()) is None:
                return False
            scheme = self._terms.schemes.get(host)
            if scheme and exchanger.secure != (scheme == "https"):
                raise Refused(f"the custodian is listed as {scheme}://", f"use {scheme}://")
            await exchanger.exchange(interpret(event, host, secure=exchanger.secure))
        except Refused as refusal:
            denial = Denial(_described(event, host), refusal.reason, refusal.fix)
            await self._refuse(exchanger, event, denial, refusal.status)
        except Unreached as error:
            await self._refuse(exchanger, event, error.denial, 502)
        return tool.reusable

    async def _refuse(
        self, exchanger: Exchanger, event: h11.Request | None, denial: Denial, status: int
    ) -> None:
        self._report(denial)
        exchanger.upstream.close()
        tool = exchanger.tool
        if tool.answered:
            raise ToolGone
        text = f"flowseal: {denial}\n".encode()
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("Content-Length", f"{len(text)}"),
        ]
        if status == 403:
            with suppress(Refused):
                tool.arrived()
        if status in (400, 426) or not tool.finished_sending:
            headers.append(("Connection", "close"))
        await tool.send(
            h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers),
            h11.Data(b"" if event and event.method == b"HEAD" else text),
            h11.EndOfMessage(),
        )


def _described(event: h11.Request | None, host: Host) -> str:
    if event is None:
        return str(host)
    path = event.target.decode().partition("?")[0].partition("#")[0]
    return f"{event.method.decode()} {host}{path[:_SHOWN] if path.startswith('/') else ''}"
