"""A tool's connection and egress's own to the same mail host, with what SMTP and IMAP share."""

import asyncio
import ssl
from collections.abc import Callable
from dataclasses import dataclass

from flowseal.egress import tls
from flowseal.egress.custody import Custody
from flowseal.egress.link import Ended, Link
from flowseal.egress.mail.logins import Keyring
from flowseal.egress.mail.refusal import Refused
from flowseal.flow import Host
from flowseal.policy.routes import Denial
from flowseal.sandbox.network.unreached import Unreached


@dataclass(frozen=True, slots=True)
class Crossing:
    tool: Link
    server: Link
    host: Host
    custody: Custody
    keyring: Keyring
    report: Callable[[Denial], None]

    def deny(self, refusal: Refused) -> None:
        self.report(Denial(refusal.target or str(self.host), refusal.reason, refusal.fix))

    def unreached(self, reason: str, fix: str) -> Unreached:
        return Unreached(Denial(str(self.host), reason, fix))

    def garbled(self) -> Unreached:
        return self.unreached(
            "its answer is not in the protocol that `custodians` gives for it",
            "check the scheme and port: smtps and imaps start with TLS, smtp and imap do not",
        )

    async def secure_server(self) -> None:
        try:
            context = await asyncio.to_thread(tls.client_context, self.custody.keys)
            await self.server.start_tls(context, self.host.name)
        except Ended as ended:
            if isinstance(ended.error, ssl.SSLCertVerificationError):
                raise self.unreached(
                    f"its certificate is not trusted ({ended.error.verify_message})",
                    "check the host's name, or name its authority in the server's `ca_file`",
                ) from None
            raise self.unreached(
                "the TLS handshake with it failed", "check the scheme and port in `custodians`"
            ) from None

    async def secure_tool(self) -> None:
        try:
            await self.tool.start_tls(tls.server_context(self.host, self.custody.keys), None)
        except Ended:
            raise self.unreached(
                "the tool's TLS handshake with the broker failed",
                "have the tool start TLS as `custodians` says, and trust the file in SSL_CERT_FILE",
            ) from None

    def check_fit_for_a_secret(self) -> None:
        if not (self.server.encrypted or self.server.loopback):
            raise Refused(
                "it offers no TLS, and a secret is never sent over a network without it",
                "list a port with STARTTLS, or an smtps or imaps one, in `custodians`",
            )
