"""Takes a tool's connection to a mail custodian."""

import socket
from collections.abc import Callable

from flowseal.egress.custody import Custody
from flowseal.egress.link import Ended, Link
from flowseal.egress.mail.crossing import Crossing
from flowseal.egress.mail.imap_commands import Unreadable
from flowseal.egress.mail.imap_login import ImapLogin
from flowseal.egress.mail.imap_stream import ImapStream
from flowseal.egress.mail.imap_syntax import MAX_COMMAND
from flowseal.egress.mail.logins import Keyring
from flowseal.egress.mail.refusal import Refused
from flowseal.egress.mail.smtp import SmtpSession
from flowseal.egress.outlet import Outlet
from flowseal.egress.relay import relay
from flowseal.flow import Host
from flowseal.policy.routes import Denial


async def serve_mail(
    tool: socket.socket,
    host: Host,
    outlet: Outlet,
    custody: Custody,
    report: Callable[[Denial], None],
) -> None:
    """Serves smtp, smtps, imap or imaps. The caller closes `tool`. Raises Unreached."""
    scheme, keyring = custody.terms.schemes[host], Keyring(custody.terms.secrets, host)
    imap = scheme in ("imap", "imaps")
    if imap and not keyring:
        await relay(tool, host, outlet)
        return
    with await outlet.connect(host) as upstream:
        crossing = Crossing(
            Link(tool, keyring.guesses.hear), Link(upstream), host, custody, keyring, report
        )
        try:
            if scheme in ("smtps", "imaps"):
                await crossing.secure_server()
                await crossing.secure_tool()
            await (_serve_imap(crossing) if imap else SmtpSession(crossing).run())
        except Ended as ended:
            if ended.error and ended.link is crossing.server:
                raise crossing.unreached(
                    f"the connection broke ({ended.error.strerror or 'it stopped answering'})",
                    "check the host and this machine's network, since the policy allows it",
                ) from None
        await crossing.tool.say_goodbye()


async def _serve_imap(crossing: Crossing) -> None:
    try:
        if await ImapLogin(crossing).run():
            await ImapStream(crossing).run()
    except Unreadable:
        refusal = Refused(
            f"an IMAP command is malformed, out of turn or over {MAX_COMMAND >> 10} KiB",
            "have the tool keep to IMAP's syntax",
        )
        crossing.deny(refusal)
        await crossing.tool.send(b"* BYE %s\r\n" % refusal.text)
