"""Puts a blocked call's question to the client's user, as an elicitation form (flow rule 9).

A revision with a handshake is sent a request. The stateless one gets the form in place of its
result, and repeats its own request with the answer.
"""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from flowseal.frontends.gateway.requests import Request
from flowseal.frontends.gateway.revisions import InputRequired
from flowseal.messages.instructions import DENIED
from flowseal.v1.agent_pb2 import CallResult
from flowseal.v1.sign_in_pb2 import ShowQuestionResponse
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject

FORM_SECONDS = 600
MOST_FORMS = 256  # that a stateless client has yet to come back with
_METHOD, _KEY = "elicitation/create", "consent"

Answer = Literal["allow", "always", "deny"]


def offers_forms(capabilities: Json) -> bool:
    """An empty object means forms. One that names only other modes does not."""
    offer = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(offer, dict) and (not offer or "form" in offer)


def form_for(question: ShowQuestionResponse) -> JsonObject:
    """`answer` has no default, since some clients fill defaults in without asking anybody."""
    fields: JsonObject = {
        "answer": {
            "type": "string",
            "title": "Answer",
            "description": "allow: this one call goes ahead. deny: nothing is sent.",
            "enum": ["allow", "deny"],
        }
    }
    if question.always:
        fields["always"] = {
            "type": "boolean",
            "title": "Also allow later calls",
            "description": question.always,
            "default": False,
        }
    schema = {"type": "object", "properties": fields, "required": ["answer"]}
    return {"message": question.text, "requestedSchema": schema}


def answer_in(result: Json) -> Answer | None:
    """None unless the form was accepted, and says one or the other."""
    if not isinstance(result, dict) or result.get("action") != "accept":
        return None
    content = result.get("content")
    if not isinstance(content, dict) or content.get("answer") not in ("allow", "deny"):
        return None
    if content["answer"] == "deny":
        return "deny"
    return "always" if content.get("always") is True else "allow"


def denied(result: JsonObject, next_step: str) -> JsonObject:
    """The block, which no longer tells the model to ask the user."""
    for part in result["content"]:
        part["text"] = part["text"].replace(next_step, DENIED)
    return result


class Form:
    """One that a client with a handshake has been sent."""

    def __init__(self) -> None:
        self.id = f"flowseal-{secrets.token_hex(16)}"
        self._result: Json = None
        self._is_answered = False
        self._over = threading.Event()

    def ask(self, params: JsonObject, send: Callable[[JsonObject], None]) -> Answer | None:
        """Blocks until the user answers, the time is up or the form is withdrawn."""
        if self._over.is_set():
            return None
        send({"jsonrpc": "2.0", "id": self.id, "method": _METHOD, "params": params})
        self._over.wait(FORM_SECONDS)
        if not self._is_answered:
            send(rpc.notification("notifications/cancelled", {"requestId": self.id}))
            return None
        return answer_in(self._result)

    def take(self, response: JsonObject) -> None:
        if not self._over.is_set():
            self._result = None if "error" in response else response.get("result")
            self._is_answered = True
            self._over.set()

    def withdraw(self) -> None:
        self._over.set()


@dataclass(frozen=True, slots=True)
class _Sent:
    request: list[Json]
    block: CallResult


class RoundTrips:
    """The stateless revision's forms. A state is good once, and for the request that got it."""

    def __init__(self) -> None:
        self._sent: dict[str, _Sent] = {}
        self._lock = threading.Lock()

    def begin(self, request: Request, block: CallResult, params: JsonObject) -> JsonObject:
        state = secrets.token_urlsafe(24)
        with self._lock:
            self._sent[state] = _Sent(_wanted(request), block)
            if len(self._sent) > MOST_FORMS:
                del self._sent[next(iter(self._sent))]
        asked = {"method": _METHOD, "params": {"mode": "form", **params}}
        return InputRequired(inputRequests={_KEY: asked}, requestState=state)

    def end(self, request: Request) -> tuple[CallResult, Answer | None] | None:
        """The block that the request comes back from, and the user's answer."""
        state, responses = request.params.get("requestState"), request.params.get("inputResponses")
        with self._lock:
            sent = self._sent.pop(state, None) if isinstance(state, str) else None
        if sent is None or sent.request != _wanted(request):
            return None
        return sent.block, answer_in(responses.get(_KEY) if isinstance(responses, dict) else None)


def _wanted(request: Request) -> list[Json]:
    return [request.method, *(request.params.get(key) for key in ("name", "uri", "arguments"))]
