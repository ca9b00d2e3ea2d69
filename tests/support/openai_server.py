"""A local OpenAI-compatible server that answers from a script and records what it is sent.

with OpenAIServer() as server:
    server.script(says("hello"), fails(429))  # the next two replies
    server.otherwise = lambda request: says(request.body["model"])  # and all later ones

A completion goes out as a stream, in small pieces, when the request asks for one.
"""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict  # names in lower case
    body: dict

    @property
    def text(self):
        """The content of every message."""
        return "\n".join(str(message.get("content") or "") for message in self.body["messages"])


@dataclass(frozen=True)
class Reply:
    body: object  # bytes go as they are, and anything else as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)
    events: int | None = None  # a stream stops after this many, and hangs up
    resumes: threading.Event | None = None  # or waits there for this


HANGS = Reply(None)  # no answer until the server closes


def says(content, finish_reason="stop", **message):
    message = {"role": "assistant", "content": content, **message}
    return Reply(
        {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 0,
            "model": "scripted",
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
    )


def calls(*tools):
    """A turn of tool calls, each a name and its arguments. A string goes as it is."""
    tool_calls = [
        {
            "id": f"call_{number}",
            "type": "function",
            "function": {"name": name, "arguments": text},
        }
        for number, (name, arguments) in enumerate(tools)
        for text in [arguments if isinstance(arguments, str) else json.dumps(arguments)]
    ]
    return says(None, "tool_calls", tool_calls=tool_calls)


def rules(verdict, *records):
    """The judge's answer."""
    return says(json.dumps({"verdict": verdict, "records": records}))


def fails(status, message="failed", **headers):
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    return Reply({"error": error}, status, headers)


def stalls(reply, after, until=None):
    """A stream that stops after some events: until that event is set, or else for good."""
    return replace(reply, events=after, resumes=until)


def events_of(completion, size=8):
    """A completion as server-sent events."""
    [choice] = completion["choices"]
    message = choice["message"]

    def pieces(text):
        return [text[start : start + size] for start in range(0, len(text), size)]

    deltas = [{"role": "assistant"}, *({"content": p} for p in pieces(message["content"] or ""))]
    for index, call in enumerate(message.get("tool_calls", ())):
        parts = [call | {"function": {"name": call["function"]["name"]}}]
        parts += [{"function": {"arguments": p}} for p in pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": choice["finish_reason"]})
    chunks = (
        completion | {"object": "chat.completion.chunk", "choices": [{"index": 0, **one}]}
        for one in choices
    )
    return [f"data: {text}\n\n".encode() for text in (*map(json.dumps, chunks), "[DONE]")]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.reply_to(Request(self.path, headers, body))
        if reply is HANGS:
            self.server.closing.wait()
            return
        if body.get("stream") and isinstance(reply.body, dict) and "choices" in reply.body:
            with suppress(ConnectionError):
                self._stream(reply)
            return
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(data), **reply.headers}
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def _stream(self, reply):
        self.send_response(reply.status)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for number, event in enumerate(events_of(reply.body)):
            if number == reply.events and not (reply.resumes and reply.resumes.wait(60)):
                return
            self.wfile.write(event)

    def log_message(self, *_):
        pass


class OpenAIServer(ThreadingHTTPServer):
    """A reply is a Reply, or a function from the Request to one."""

    def __init__(self, otherwise=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.otherwise = otherwise or fails(500, "the script has run out")
        self.closing = threading.Event()
        self._script = deque()
        self._turn = threading.Lock()

    def script(self, *replies):
        self._script.extend(replies)

    def reply_to(self, request):
        with self._turn:
            self.requests.append(request)
            reply = self._script.popleft() if self._script else self.otherwise
        return reply(request) if callable(reply) else reply

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
