"""A model that plays scripts, in Anthropic's, OpenAI's and Google's streaming forms."""

import json
import re
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

_USAGE = {"input_tokens": 10, "output_tokens": 10}


@dataclass
class Call:
    """One use of a tool, by the client's own name for it. Text as `input` is a free-form tool's."""

    tool: str
    input: dict | str
    id: str = field(default_factory=lambda: f"toolu_{uuid.uuid4().hex}")
    result: str | None = None  # what the model was then shown


class Model:
    def __init__(self):
        self.requests = []  # the last few
        self.searches = []  # what Claude Code asked its provider to search the web for
        self.latest = None  # the call that the client is making
        self._scripts = []
        self._calls = {}

    def prompt(self, *calls):
        """The words that have the model make these calls in turn, for a user or a subagent."""
        self._scripts.append(iter(calls))
        self._calls |= {call.id: call for call in calls}
        return f"Please do job number {len(self._scripts) - 1}."

    def handler(model):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                model.requests = [*model.requests[-20:], request]
                path = self.path.partition("?")[0]
                forms = {"/messages": model._anthropic, "/responses": model._openai}
                forms[":streamGenerateContent"] = model._google
                if path.endswith(":generateContent"):
                    self.send_response(200)
                    self.end_headers()
                    return self.wfile.write(json.dumps(next(model._google(request))).encode())
                form = next((form for end, form in forms.items() if path.endswith(end)), None)
                if form is None:
                    return self.send_error(404)
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                for event in form(request):
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
                return None

            def log_message(self, *_):
                pass

        return Handler

    def _next(self, has_tools, said, results):
        for identifier, result in results:
            if (call := self._calls.get(identifier)) and call.result is None:
                call.result = result if isinstance(result, str) else json.dumps(result)
        jobs = re.findall(r"Please do job number (\d+)\.", json.dumps(said))
        if not (has_tools and jobs):
            return None
        self.latest = next(self._scripts[int(jobs[-1])], None)
        return self.latest

    def _anthropic(self, request):
        blocks = [
            block
            for message in request["messages"]
            if message["role"] == "user"
            for block in _listed(message["content"])
        ]
        if any(tool.get("name") == "web_search" for tool in request.get("tools", ())):
            self.searches.append(json.dumps(blocks))
        call = self._next(
            request.get("tools"),
            [block.get("text") for block in blocks],
            [(block.get("tool_use_id"), block.get("content", "")) for block in blocks],
        )
        if call:
            block = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.input)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
        message |= {"model": request["model"], "content": [], "usage": _USAGE}
        stop = {"stop_reason": "tool_use" if call else "end_turn"}
        yield {"type": "message_start", "message": message}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": stop, "usage": _USAGE}
        yield {"type": "message_stop"}

    def _openai(self, request):
        items = request["input"]
        call = self._next(
            True,
            [item.get("content") for item in items if item.get("role") == "user"],
            [(item.get("call_id"), item["output"]) for item in items if "output" in item],
        )
        if call is None:
            content = [{"type": "output_text", "text": "Done."}]
            item = {"type": "message", "role": "assistant", "content": content}
        else:
            namespace, _, name = call.tool.rpartition(".")
            item = {"call_id": call.id, "name": name, "namespace": namespace or None}
            if isinstance(call.input, str):
                item |= {"type": "custom_tool_call", "input": call.input}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(call.input)}
        response = {"id": f"resp_{uuid.uuid4().hex}", "usage": _USAGE | {"total_tokens": 20}}
        yield {"type": "response.created", "response": response}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": response}

    def _google(self, request):
        parts = [part for turn in request["contents"] for part in turn["parts"]]
        answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
        call = self._next(
            any("functionDeclarations" in tool for tool in request.get("tools", ())),
            [part.get("text") for part in parts],
            [(one["id"][one["id"].find("toolu_") :], one["response"]) for one in answers],
        )
        part = {"text": "Done."}
        if call:
            part = {"functionCall": {"id": call.id, "name": call.tool, "args": call.input}}
        content = {"role": "model", "parts": [part]}
        yield {"candidates": [{"content": content, "finishReason": "STOP"}]}


def _listed(content):
    return [{"text": content}] if isinstance(content, str) else content
