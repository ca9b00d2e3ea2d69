"""Sends an owner their link. The message holds no record and none of the agent's purpose."""

import smtplib
import time
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from flowseal.flow.parties import in_full
from flowseal.policy.model import OwnerMail
from flowseal.policy.routes import LOOPBACK_NAMES
from flowseal.state.consents import Request

SECONDS = 30


def until(request: Request) -> str:
    return time.strftime("%d %B %Y, %H:%M UTC", time.gmtime(request.expires))


def send_link(settings: OwnerMail, password: str | None, request: Request, link: str) -> None:
    """Blocks. Raises OSError or ValueError."""
    from flowseal.sandbox.network.trust import client_context

    message = EmailMessage()
    message["From"], message["To"] = settings.sender, str(request.owner)
    message["Subject"] = "May something of yours be shared?"
    message["Date"] = formatdate()
    message["Message-ID"] = make_msgid(domain=settings.sender.partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    body = (
        f"An AI assistant working for {settings.sender} asks to share something of yours with:\n\n"
        f"    {in_full(request.destination)}\n\n"
        "It has been stopped until you or they decide. To see what, and to approve or deny:\n\n"
        f"{link}\n\n"
        f"The link takes one answer, until {until(request)}. Do not pass it on.\n"
        "A reply to this message changes nothing.\n"
    )
    # 7bit keeps the link on one line.
    message.set_content(body, cte="7bit" if body.isascii() else None)

    host, context = settings.server.host, client_context(settings.ca_file)
    if settings.server.scheme == "smtps":
        client: smtplib.SMTP = smtplib.SMTP_SSL(
            host.name, host.port, timeout=SECONDS, context=context
        )
    else:
        client = smtplib.SMTP(host.name, host.port, timeout=SECONDS)
    with client:
        client.ehlo_or_helo_if_needed()
        # A link is a credential, so it leaves this machine only under TLS.
        in_clear = host.name in LOOPBACK_NAMES and not client.has_extn("starttls")
        if settings.server.scheme == "smtp" and not in_clear:
            client.starttls(context=context)
        if password is not None:
            client.login(settings.username, password)
        client.send_message(message, settings.sender, [str(request.owner)])
