"""Puts a blocked call's question to the client's user, as an elicitation form (flow rule 9).

A revision with a handshake is sent a request. The stateless one gets the form in place of its
result, and repeats its own request with the answer.
"""

import hashlib
import json
import secrets
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Literal

from google.protobuf.message import DecodeError

from flowseal.frontends.gateway.requests import Request
from flowseal.frontends.gateway.revisions import InputRequired
from flowseal.messages.instructions import DENIED
from flowseal.v1.agent_pb2 import CallResult
from flowseal.v1.sign_in_pb2 import ShowQuestionResponse
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject

FORM_SECONDS = 600
_METHOD, _KEY = "elicitation/create", "consent"

Answer = Literal["allow", "always", "deny"]
ANSWERS: dict[str, Answer] = {"allow": "allow", "always": "always", "deny": "deny"}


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
        self._answer: Answer | None = None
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
        return self._answer

    def take(self, answer: Answer | None) -> None:
        if not self._over.is_set():
            self._answer, self._is_answered = answer, True
            self._over.set()

    def withdraw(self) -> None:
        self._over.set()


def begin_round_trip(request: Request, block: CallResult, params: JsonObject) -> JsonObject:
    """The state is the block itself, so the client may come back to any gateway.

    It grants nothing: the broker takes an answer only from one who may give it, for a question
    that was shown, and lets only that question's call go, once.
    """
    kept = CallResult()
    kept.CopyFrom(block)
    for field in ("record_ids", "owners", "audience"):
        kept.block.ClearField(field)
    state = b64encode(_digest(request) + kept.SerializeToString()).decode()
    asked = {"method": _METHOD, "params": {"mode": "form", **params}}
    return InputRequired(inputRequests={_KEY: asked}, requestState=state)


def end_round_trip(request: Request) -> tuple[CallResult, Answer | None] | None:
    """The block that the request comes back from, and the user's answer."""
    state, responses = request.params.get("requestState"), request.params.get("inputResponses")
    if not isinstance(state, str):
        return None
    try:
        data, digest = b64decode(state), _digest(request)
        if not data.startswith(digest):
            return None
        block = CallResult.FromString(data.removeprefix(digest))
    except (ValueError, DecodeError):
        return None
    return block, answer_in(responses.get(_KEY) if isinstance(responses, dict) else None)


def _digest(request: Request) -> bytes:
    wanted = [request.method, *(request.params.get(key) for key in ("name", "uri", "arguments"))]
    return hashlib.sha256(json.dumps(wanted, sort_keys=True).encode()).digest()
