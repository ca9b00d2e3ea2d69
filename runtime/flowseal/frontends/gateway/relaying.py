"""Passes a client's request to the broker, and repeats a blocked call that its user allows."""

from contextlib import suppress
from functools import partial

from flowseal.frontends.client.link import Link
from flowseal.frontends.client.stream import Outcome
from flowseal.frontends.client.values import payload_of
from flowseal.frontends.gateway.asking import (
    Answer,
    Form,
    begin_round_trip,
    denied,
    form_for,
)
from flowseal.frontends.gateway.in_flight import InFlight, Open
from flowseal.frontends.gateway.origins import origin_of
from flowseal.frontends.gateway.requests import (
    Handshake,
    Request,
    offers_forms,
)
from flowseal.messages.errors import FlowsealError
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire import rpc
from flowseal.wire.json import JsonObject

# Each relayed method, with its name at the broker and the parameter that says what is wanted.
RELAYED = {
    "tools/call": (pb.METHOD_CALL_TOOL, "name"),
    "prompts/get": (pb.METHOD_GET_PROMPT, "name"),
    "resources/read": (pb.METHOD_READ_RESOURCE, "uri"),
    "resources/list": (pb.METHOD_LIST_RESOURCES, None),
    "completion/complete": (pb.METHOD_COMPLETE, None),
}


class Relay:
    def __init__(self, link: Link, in_flight: InFlight, *, may_ask: bool) -> None:
        self.may_ask, self.handshake = may_ask, Handshake()
        self._link, self._open = link, in_flight

    def start(self, entry: Open, question: str = "") -> None:
        """`question` is the one that allowed the call. No request gets a second."""
        request = entry.request
        method, key = RELAYED[request.method]
        arguments = request.object("arguments") if key == "name" else None
        if completes := method == pb.METHOD_COMPLETE:
            arguments = {part: request.object(part) for part in ("ref", "argument", "context")}
        entry.cancel = self._link.start(
            method,
            request.text(key) if key else "",
            arguments,
            partial(self._take_outcome, entry, not (question or completes)),
            None if request.progress_token is None else partial(self._report_progress, entry),
            self.origin(request),
            question,
        )

    def _take_outcome(self, entry: Open, is_first: bool, outcome: Outcome) -> None:
        request, can_ask = entry.request, self.handshake.offers_forms and entry.is_heard()
        if request.revision == rpc.STATELESS_REVISION:
            capabilities = request.object("_meta").get(rpc.CLIENT_CAPABILITIES_KEY)
            can_ask = offers_forms(capabilities) and "requestState" not in request.params
        if is_first and can_ask and isinstance(outcome, pb.CallResult) and outcome.block.question:
            entry.form = Form()
            self._open.later(entry, partial(self._ask, entry, entry.form, outcome))
        else:
            self._open.attempt(entry, partial(payload_of, outcome))

    def _ask(self, entry: Open, sent: Form, block: pb.CallResult) -> JsonObject | None:
        question = None
        if self.may_ask:
            with suppress(FlowsealError):
                question = self._link.show_question(block.block.question)
        if not (question and question.text and self._open.is_open(entry)):
            return payload_of(block)
        if entry.request.revision == rpc.STATELESS_REVISION:
            return begin_round_trip(entry.request, block, form_for(question))
        return self.answer(entry, block, sent.ask(form_for(question), entry.notify))

    def answer(self, entry: Open, block: pb.CallResult, answer: Answer | None) -> JsonObject | None:
        """An answer that the broker does not take leaves the block as it is."""
        if answer and self._open.is_open(entry):
            try:
                self._link.answer_question(block.block.question, answer)
            except FlowsealError:
                return payload_of(block)
            if answer == "deny":
                return denied(payload_of(block), block.block.next_step)
            with self._open.cancelling:
                if self._open.is_open(entry):
                    self.start(entry, block.block.question)
            return None
        return payload_of(block)

    def _report_progress(self, entry: Open, report: pb.Progress) -> None:
        params = {"progressToken": entry.request.progress_token, "progress": report.progress}
        if report.HasField("total"):
            params["total"] = report.total
        if report.HasField("message"):
            params["message"] = report.message
        entry.notify(rpc.notification("notifications/progress", params))

    def origin(self, request: Request) -> pb.Origin | None:
        return origin_of(request.object("_meta"), self.handshake.client)
