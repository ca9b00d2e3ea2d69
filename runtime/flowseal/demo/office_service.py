"""Serves an Office over HTTP on loopback, for tool_sandboxes/demo/office_tool.py."""

import json
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, ValidationError

from flowseal.demo.loopback import MAX_BYTES, LoopbackServer
from flowseal.demo.office import NotFound, Office


class _Fields(BaseModel):
    """All that a request's body can hold."""

    model_config = ConfigDict(extra="forbid")

    to: list[str] = []
    cc: list[str] = []
    bcc: list[str] = []
    share_with: list[str] = []
    subject: str = ""
    body: str = ""
    title: str = ""
    text: str = ""


class OfficeService(LoopbackServer):
    def __init__(self, office: Office) -> None:
        super().__init__(_Handler)
        self.office = office
        self.url = f"http://127.0.0.1:{self.port}"
        self.one_at_a_time = threading.Lock()


def _answer(office: Office, request: list[str], given: _Fields) -> dict[str, Any]:
    match request:
        case ["GET", "mail"]:
            return {"messages": [asdict(mail) for mail in office.inbox.values()]}
        case ["GET", "mail", id]:
            return {"messages": [asdict(office.mail(id))]}
        case ["GET", "chat"]:
            return {"messages": [asdict(chat) for chat in office.chats.values()]}
        case ["GET", "pages"]:
            return {"pages": [asdict(page) for page in office.pages.values()]}
        case ["GET", "pages", id]:
            return asdict(office.page(id))
        case ["GET", "decks"]:
            return {"decks": [asdict(deck) for deck in office.decks.values()]}
        case ["GET", "decks", id]:
            return asdict(office.deck(id))
        case ["POST", "decks", id, "slides"]:
            office.add_slide(id, given.text)
        case ["POST", "pages"]:
            return {"id": office.create_page(given.title, given.text, given.share_with).id}
        case ["POST", "pages", id, "edit"]:
            office.edit_page(id, given.text)
        case ["POST", "pages", id, "share"]:
            office.share_page(id, given.share_with)
        case ["POST", "mail"]:
            office.send_mail([*given.to, *given.cc, *given.bcc], given.subject, given.body)
        case ["POST", "mail", id, "forward"]:
            office.forward_mail(id, given.to)
        case ["POST", "chat"]:
            office.send_chat(given.to, given.text)
        case ["POST", "payments"]:
            office.pay(given.to, given.text)
        case _:
            raise NotFound("the office takes no such request")
    return {"ok": True}


class _Handler(BaseHTTPRequestHandler):
    server: OfficeService
    timeout = 30

    def do_GET(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or len(length) > 9 or int(length) > MAX_BYTES:
            self._reply(413, {"error": f"a body needs a length of at most {MAX_BYTES} bytes"})
            return
        request = [self.command, *map(unquote, self.path.split("/")[1:])]
        try:
            given = _Fields.model_validate_json(self.rfile.read(int(length)) or b"{}")
            with self.server.one_at_a_time:
                answer = _answer(self.server.office, request, given)
        except ValidationError as error:
            self._reply(400, {"error": f"bad request body: {error.errors()[0]['msg']}"})
        except NotFound as error:
            self._reply(404, {"error": str(error)})
        else:
            self._reply(200, answer)

    do_POST = do_GET

    def _reply(self, status: int, answer: dict[str, Any]) -> None:
        payload = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not printed."""
