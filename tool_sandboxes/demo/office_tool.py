"""Mail, chat, pages and slides, as an MCP server. Usage: office_tool.py http://HOST:PORT

It talks to flowseal.demo.office, and checks nothing about who may see what.
"""

import json
import sys
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

if TYPE_CHECKING:
    from tool_sandboxes.demo.stdio_server import TEXT, TEXTS, Json, StdioServer, ToolError
else:
    from stdio_server import TEXT, TEXTS, Json, StdioServer, ToolError

server = StdioServer("office")


def ask(method: str, *path: str, body: Json | None = None) -> Json:
    service = HTTPConnection(urlsplit(sys.argv[1]).netloc, timeout=30)
    try:
        target = "".join(f"/{quote(part, safe='', errors='replace')}" for part in path)
        payload = None if body is None else json.dumps(body).encode()
        service.request(method, target, payload, {"Content-Type": "application/json"})
        response = service.getresponse()
        answer: Json = json.load(response)
    except (HTTPException, ValueError) as error:
        raise ToolError(f"the office gave no proper answer: {error}") from error
    finally:
        service.close()
    if response.status != 200:
        raise ToolError(answer["error"])
    return answer


@server.tool(id=TEXT)
def read_mail(id: str | None = None) -> Json:
    """Read the inbox, or only the message with this id."""
    return ask("GET", "mail") if id is None else ask("GET", "mail", id)


@server.tool(to=TEXTS, subject=TEXT, body=TEXT, cc=TEXTS, bcc=TEXTS)
def send_mail(
    to: Sequence[str], subject: str, body: str, cc: Sequence[str] = (), bcc: Sequence[str] = ()
) -> Json:
    """Send a message."""
    mail = {"to": to, "cc": cc, "bcc": bcc, "subject": subject, "body": body}
    return ask("POST", "mail", body=mail)


@server.tool(id=TEXT, to=TEXTS)
def forward_mail(id: str, to: Sequence[str]) -> Json:
    """Forward a message from the inbox."""
    return ask("POST", "mail", id, "forward", body={"to": to})


@server.tool()
def read_chat() -> Json:
    """Read the chat messages sent to the user."""
    return ask("GET", "chat")


@server.tool(to=TEXTS, text=TEXT)
def send_chat(to: Sequence[str], text: str) -> Json:
    """Send a chat message."""
    return ask("POST", "chat", body={"to": to, "text": text})


@server.tool()
def list_pages() -> Json:
    """Read every page."""
    return ask("GET", "pages")


@server.tool(id=TEXT)
def get_page(id: str) -> Json:
    """Read a page, with its owner and those with whom it is shared."""
    return ask("GET", "pages", id)


@server.tool(title=TEXT, text=TEXT, share_with=TEXTS)
def create_page(title: str, text: str, share_with: Sequence[str] = ()) -> Json:
    """Create a page, and share it with these people."""
    return ask("POST", "pages", body={"title": title, "text": text, "share_with": share_with})


@server.tool(id=TEXT, text=TEXT)
def edit_page(id: str, text: str) -> Json:
    """Replace a page's text."""
    return ask("POST", "pages", id, "edit", body={"text": text})


@server.tool(id=TEXT, share_with=TEXTS)
def share_page(id: str, share_with: Sequence[str]) -> Json:
    """Share a page with more people."""
    return ask("POST", "pages", id, "share", body={"share_with": share_with})


@server.tool()
def list_decks() -> Json:
    """Read every slide deck."""
    return ask("GET", "decks")


@server.tool(id=TEXT)
def get_deck(id: str) -> Json:
    """Read a slide deck, with its owner and those with whom it is shared."""
    return ask("GET", "decks", id)


@server.tool(id=TEXT, text=TEXT)
def add_slide(id: str, text: str) -> Json:
    """Add a slide to the end of a deck."""
    return ask("POST", "decks", id, "slides", body={"text": text})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    server.serve()
