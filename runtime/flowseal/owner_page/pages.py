"""What an owner is shown. No page runs a script or loads anything."""

from html import escape

from flowseal.messages.terminal import printable
from flowseal.owner_page.messages import Outcome, Question, View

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

_SPENT = (
    "<p>The assistant has been at work since this one was mailed, and might have seen it. "
    "So it cannot be used to answer.</p>"
)
_RENEW = '<form method="post"><button name="answer" value="renew">Mail me one</button></form>'
# The status, the title and the body, in which {} stands for the notice's party.
_NOTICES: dict[Outcome, tuple[int, str, str]] = {
    "not valid": (404, "This link is not valid", "<p>Check that it is whole.</p>"),
    "over": (410, "This link has been used or has expired", ""),
    "spent": (
        403,
        "You need a new link",
        _SPENT + _RENEW,
    ),
    "spent for good": (
        410,
        "You need a new link",
        _SPENT + "<p>Please give your answer to {} instead.</p>",
    ),
    "renewed": (202, "A new link is on its way", "<p>Open it as soon as it comes.</p>"),
    "approved": (200, "Approved", "<p>The assistant may now share it with {}.</p>"),
    "denied": (200, "Denied", "<p>The assistant has been refused leave to share it with {}.</p>"),
    "no answer": (400, "Use one of the page's two buttons", ""),
    "failed": (503, "Nothing was changed", "<p>Please try again later.</p>"),
}


def render(view: View) -> tuple[int, str]:
    """The status and the HTML."""
    if isinstance(view, Question):
        return 200, _page("May this be shared?", _question(view))
    status, title, body = _NOTICES[view.outcome]
    return status, _page(title, body.format(_text(view.party)))


def _question(asked: Question) -> str:
    asker, seconds = _text(asked.asker), asked.seconds
    if asked.records is None:
        quoted = (
            f"<p>{asked.count} of your messages or documents. They are not shown, because "
            f"they might repeat somebody else's. Ask {asker} which they are.</p>"
        )
    else:
        quoted = "".join(_record(text, left_out) for text, left_out in asked.records)
    purpose = ""
    if asked.purpose.strip():
        purpose = (
            "<h2>The reason, as the assistant gives it (unverified)</h2>"
            f"<blockquote>{_text(asked.purpose)}</blockquote>"
        )
    hours = seconds / 3600
    lasts = f"{hours:.3g} hours" if hours >= 2 else f"{seconds / 60:.3g} minutes"
    return (
        f"<p>An AI assistant working for {asker} asks to share what is below with "
        f"<strong>{_text(asked.destination)}</strong>.</p>"
        f"<h2>What would be shared</h2>{quoted}{purpose}"
        f"<p>An approval is for that destination alone, and lasts {lasts}. "
        f"You can answer once, until {asked.until}.</p>"
        f'<form method="post"><input type="hidden" name="ticket" value="{asked.ticket}">'
        '<button name="answer" value="deny">Deny</button>'
        '<button name="answer" value="approve">Approve</button></form>'
    )


def _page(title: str, html: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>{html}</html>"
    )


def _record(text: str | None, left_out: int) -> str:
    if text is None:
        return "<p>An image, another file or an erased record, which cannot be shown here.</p>"
    if not text:
        return "<p>The names of those who wrote and received a message or document.</p>"
    more = f"<p>And {left_out:,} more characters, not shown here.</p>" if left_out else ""
    return f'<blockquote tabindex="0">{_text(text)}</blockquote>{more}'


def _text(text: str) -> str:
    return escape(printable(text, keep="\r\n\t"))
