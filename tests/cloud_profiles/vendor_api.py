"""A loopback stand-in for a vendor's HTTP API, which notes every request that reaches it."""

import json
import re
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body or "{}")

    @property
    def form(self):
        return self.query | dict(parse_qsl(self.body.decode()))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(
            self.command, unquote(url.path), dict(parse_qsl(url.query)), self.headers, body
        )
        self.server.received.append(request)
        status, value = self.server.answer(request)
        reply = b"" if status == 204 else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass


def route(pattern, status=200):
    """Marks the method that answers "METHOD /path". It gets the request and the groups."""

    def mark(method):
        method.pattern, method.status = pattern, status
        return method

    return mark


class VendorApi(ThreadingHTTPServer):
    """A subclass gives routes, `refusal(request)` for bad credentials, and `NOT_FOUND`."""

    NOT_FOUND = 404, {}

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        if refusal := self.refusal(request):
            return refusal
        for method in vars(type(self)).values():
            pattern = getattr(method, "pattern", None)
            if pattern and (match := re.fullmatch(pattern, f"{request.method} {request.path}")):
                try:
                    return method.status, method(self, request, *match.groups())
                except KeyError:
                    break
        return self.NOT_FOUND
