"""The page on which an owner answers. It runs no script and loads nothing."""

from collections.abc import Iterable
from html import escape

from flowseal.broker.consent.mail import until
from flowseal.flow import Content
from flowseal.flow.parties import in_full
from flowseal.messages.terminal import printable
from flowseal.state.consents import Request

SHOWN_CHARACTERS = 200_000

_STYLE = """
:root { color-scheme: light dark; font: 17px/1.5 system-ui, sans-serif }
body { max-width: 40rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; line-height: 1.25 }
h2 { font-size: 1rem; margin: 1.5rem 0 .4rem }
blockquote { margin: 0 0 .6rem; padding: .6rem .9rem; max-height: 18rem; overflow: auto;
  white-space: pre-wrap; border-left: 4px solid #888; background: #8882 }
form { display: flex; gap: 1rem; margin-top: 1.5rem }
button { flex: 1; padding: .7rem; font: inherit; font-weight: 600; cursor: pointer }
"""


def question(
    request: Request, records: Iterable[Content], asker: str, seconds: float, ticket: str
) -> str:
    room = SHOWN_CHARACTERS // len(request.records)
    quoted = "".join(_record(record, room) for record in records)
    if "records" not in request.owner_sees:
        quoted = (
            f"<p>{len(request.records)} of your messages or documents. They are not shown, because "
            f"they might repeat somebody else's. Ask {_text(asker)} which they are.</p>"
        )
    purpose = ""
    if "purpose" in request.owner_sees and request.purpose.strip():
        purpose = (
            "<h2>The reason, as the assistant gives it (unverified)</h2>"
            f"<blockquote>{_text(request.purpose)}</blockquote>"
        )
    hours = seconds / 3600
    lasts = f"{hours:.3g} hours" if hours >= 2 else f"{seconds / 60:.3g} minutes"
    return notice(
        "May this be shared?",
        f"<p>An AI assistant working for {_text(asker)} asks to share what is below with "
        f"<strong>{_text(in_full(request.destination))}</strong>.</p>"
        f"<h2>What would be shared</h2>{quoted}{purpose}"
        f"<p>An approval is for that destination alone, and lasts {lasts}. "
        f"You can answer once, until {until(request)}.</p>"
        f'<form method="post"><input type="hidden" name="ticket" value="{ticket}">'
        '<button name="answer" value="deny">Deny</button>'
        '<button name="answer" value="approve">Approve</button></form>',
    )


def spent(asker: str, *, renewable: bool) -> str:
    way = f"<p>Please give your answer to {_text(asker)} instead.</p>"
    if renewable:
        way = '<form method="post"><button name="answer" value="renew">Mail me one</button></form>'
    return notice(
        "You need a new link",
        "<p>The assistant has been at work since this one was mailed, and might have seen it. "
        f"So it cannot be used to answer.</p>{way}",
    )


def answered(request: Request) -> str:
    to = _text(str(request.destination))
    if request.status == "approved":
        return notice("Approved", f"<p>The assistant may now share it with {to}.</p>")
    return notice("Denied", f"<p>The assistant has been refused leave to share it with {to}.</p>")


def notice(title: str, html: str = "") -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>{html}</html>"
    )


def _record(record: Content, room: int) -> str:
    if not record.readable:
        return "<p>An image, another file or an erased record, which cannot be shown here.</p>"
    if not record.text:
        return "<p>The names of those who wrote and received a message or document.</p>"
    left_out = len(record.text) - room
    more = f"<p>And {left_out:,} more characters, not shown here.</p>" if left_out > 0 else ""
    return f'<blockquote tabindex="0">{_text(record.text[:room])}</blockquote>{more}'


def _text(text: str) -> str:
    return escape(printable(text, keep="\r\n\t"))
