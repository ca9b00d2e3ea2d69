"""One MCP client's connection, whatever carries it.

`receive` never waits for the broker. Answers come later, from other threads.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from flowseal.frontends.client.link import ANYTHING_CHANGED, Cancel, Link, News, Outcome
from flowseal.frontends.client.values import CallRefused, payload_of
from flowseal.frontends.gateway.afterwords import CANCEL, Afterword, afterword_in
from flowseal.frontends.gateway.asking import (
    ANSWERS,
    Answer,
    Form,
    begin_round_trip,
    denied,
    end_round_trip,
    form_for,
)
from flowseal.frontends.gateway.listings import NOTICE, Listings
from flowseal.frontends.gateway.origins import origin_of
from flowseal.frontends.gateway.requests import (
    Handshake,
    Refusal,
    Request,
    offers_forms,
    read_handshake,
    read_request,
)
from flowseal.frontends.gateway.revisions import suit, suit_code
from flowseal.frontends.gateway.subscriptions import MAX_SUBSCRIPTIONS, Subscriptions
from flowseal.messages.errors import FlowsealError
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject

MAX_IN_FLIGHT = 1024

Notify = Callable[[JsonObject], None]
Finish = Callable[[JsonObject | list[JsonObject] | None], None]
IsHeard = Callable[[], bool]

# Each relayed method, with its name at the broker and the parameter that says what is wanted.
_RELAYED = {
    "tools/call": (pb.METHOD_CALL_TOOL, "name"),
    "prompts/get": (pb.METHOD_GET_PROMPT, "name"),
    "resources/read": (pb.METHOD_READ_RESOURCE, "uri"),
    "resources/list": (pb.METHOD_LIST_RESOURCES, None),
    "completion/complete": (pb.METHOD_COMPLETE, None),
}
_LISTED = ("tools/list", "prompts/list", "resources/templates/list")
_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
}


@dataclass(eq=False, slots=True)
class _Open:
    """A request that has yet to be answered."""

    request: Request
    notify: Notify
    finish: Finish
    is_heard: IsHeard
    cancel: Cancel | None = None
    subscribed: JsonObject | None = None
    resources: Subscriptions | None = None
    form: Form | None = None


class Connection:
    """`announce` sends a notification that belongs to no request.

    `may_ask` is for the client that started this gateway, or whose credential may approve. Any
    other is not the user's own, so it is sent no question and its answers count for nothing.
    """

    def __init__(
        self, link: Link, listings: Listings, announce: Notify, *, may_ask: bool = False
    ) -> None:
        self._may_ask, self._handshake = may_ask, Handshake()
        self._link, self._listings, self._announce = link, listings, announce
        self._lock = threading.Lock()
        self._cancelling = threading.Lock()  # so that no call is repeated once it is cancelled
        self._open: dict[rpc.RequestId, _Open] = {}
        self._initialized = False
        self._resources = Subscriptions(link, partial(_say_updated, announce, {}))

    @property
    def in_flight(self) -> int:
        return len(self._open)

    @property
    def is_calling(self) -> bool:
        """Whether a request is in flight that does more than listen."""
        return self.in_flight > len(self._subscriptions())

    @property
    def follows_resources(self) -> bool:
        return any(not one.is_empty for one in self._followed())

    def resume(self, handshake: Handshake) -> None:
        """For a client that shook hands with another gateway."""
        self._handshake, self._initialized = handshake, True

    def awaited(self) -> set[rpc.RequestId]:
        """What an afterword could be about."""
        with self._lock:
            calls = [entry for entry in self._open.values() if entry.subscribed is None]
        return {one.request.id for one in calls} | {one.form.id for one in calls if one.form}

    def take(self, afterword: Afterword) -> None:
        if afterword.word != CANCEL:
            for form in self._forms():
                if form.id == afterword.about:
                    form.take(ANSWERS.get(afterword.word))
        elif entry := self._open.get(afterword.about):
            self._cancel(entry)

    def receive(
        self, message: Json, notify: Notify, finish: Finish, is_heard: IsHeard = lambda: True
    ) -> None:
        """Takes a message or a batch. `finish` is called once: with the response, or with nothing
        if it needs none or was cancelled. Until then `notify` gets its notifications."""
        if isinstance(message, list):
            self._receive_batch(message, notify, finish, is_heard)
        else:
            self._receive_one(message, notify, finish, is_heard)

    def _receive_one(
        self, message: Json, notify: Notify, finish: Finish, is_heard: IsHeard
    ) -> None:
        if not isinstance(message, dict):
            finish(rpc.failure(None, rpc.INVALID_REQUEST, "A message must be a JSON object."))
        elif afterword := afterword_in(message):
            self.take(afterword)
            finish(None)
        elif "id" not in message and isinstance(message.get("method"), str):
            self._initialized |= message["method"] == "notifications/initialized"
            finish(None)
        elif "method" not in message and ("result" in message or "error" in message):
            finish(None)
        else:
            try:
                request = read_request(message, self._handshake.revision)
                entry = self._admit(_Open(request, notify, finish, is_heard))
            except Refusal as refusal:
                finish(refusal.response(message))
            else:
                self._attempt(entry, partial(self._dispatch, entry))

    def _receive_batch(
        self, messages: list[Json], notify: Notify, finish: Finish, is_heard: IsHeard
    ) -> None:
        """Only revision 2025-03-26 has batches. `finish` gets all the responses at once."""
        if not 0 < len(messages) <= MAX_IN_FLIGHT:
            refusal = f"A batch holds 1 to {MAX_IN_FLIGHT} messages."
            finish(rpc.failure(None, rpc.INVALID_REQUEST, refusal))
            return
        lock, responses, size = threading.Lock(), [], len(messages)

        def collect(response: Json) -> None:
            with lock:
                responses.append(response)
                if len(responses) == size:
                    finish([each for each in responses if each])

        for message in messages:
            self._receive_one(message, notify, collect, is_heard)

    def end_subscriptions(self) -> None:
        for entry in self._subscriptions():
            self._succeed(entry, {"_meta": {rpc.SUBSCRIPTION_KEY: entry.request.id}})

    def stop_asking(self) -> None:
        """For when no answer can come. The calls that wait for one are given their blocks."""
        self._may_ask = False
        self.withdraw_forms()

    def withdraw_forms(self) -> None:
        for form in self._forms():
            form.withdraw()

    def withdraw_unheard_forms(self) -> None:
        """Those of calls whose results could no longer be delivered."""
        with self._lock:
            forms = [x.form for x in self._open.values() if x.form and not x.is_heard()]
        for form in forms:
            form.withdraw()

    def _forms(self) -> list[Form]:
        with self._lock:
            return [entry.form for entry in self._open.values() if entry.form]

    def cancel_all(self) -> None:
        self._resources.clear()
        with self._lock:
            entries = list(self._open.values())
        for entry in entries:
            self._cancel(entry)

    def _admit(self, entry: _Open) -> _Open:
        with self._lock:
            if entry.request.id in self._open:
                raise Refusal(rpc.INVALID_REQUEST, "A request with this id is still in flight.")
            if len(self._open) >= MAX_IN_FLIGHT:
                raise Refusal(
                    rpc.INTERNAL_ERROR, f"{MAX_IN_FLIGHT} requests are in flight. Wait for some."
                )
            self._open[entry.request.id] = entry
        return entry

    def _dispatch(self, entry: _Open) -> JsonObject | None:
        """The result, or None if it will come later."""
        request = entry.request
        stateless = request.revision == rpc.STATELESS_REVISION
        if request.method == "tools/call" and request.params.get("name") == NOTICE:
            self._later(entry, self._reconnect)
        elif stateless and self._may_ask and (returned := end_round_trip(request)):
            self._later(entry, partial(self._answer, entry, *returned))
        elif request.method in _RELAYED:
            self._relay(entry)
        elif request.method in _LISTED:
            self._later(entry, partial(self._listings.result, request.method))
        elif request.method == "ping":
            return {}
        elif request.method == "initialize":
            self._handshake = read_handshake(request.params)
            agreed = {"protocolVersion": self._handshake.revision, "serverInfo": rpc.IMPLEMENTATION}
            self._later(entry, partial(self._introduce, agreed))
        elif request.method == "server/discover" and stateless:
            supported = {"supportedVersions": [rpc.STATELESS_REVISION]}
            self._later(entry, partial(self._introduce, supported))
        elif request.method == "subscriptions/listen" and stateless:
            self._listen(entry)
        elif request.method == "resources/subscribe" and not stateless:
            self._later(entry, partial(self._subscribe, request))
        elif request.method == "resources/unsubscribe" and not stateless:
            self._resources.remove(request.text("uri"))
            return {}
        else:
            raise Refusal(rpc.METHOD_NOT_FOUND, f"flowseal does not relay {request.method[:100]}.")
        return None

    def _introduce(self, agreed: JsonObject) -> JsonObject:
        return agreed | {
            "capabilities": _CAPABILITIES,
            "instructions": self._listings.instructions(),
        }

    def _reconnect(self) -> JsonObject:
        self._link.connect()
        self.announce(ANYTHING_CHANGED)
        return {"content": [{"type": "text", "text": "The policy is in force, with its tools."}]}

    def _relay(self, entry: _Open, question: str = "") -> None:
        """`question` is the one that allowed the call. No request gets a second."""
        request = entry.request
        method, key = _RELAYED[request.method]
        arguments = request.object("arguments") if key == "name" else None
        if completes := method == pb.METHOD_COMPLETE:
            arguments = {part: request.object(part) for part in ("ref", "argument", "context")}
        entry.cancel = self._link.start(
            method,
            request.text(key) if key else "",
            arguments,
            partial(self._take_outcome, entry, not (question or completes)),
            None if request.progress_token is None else partial(self._report_progress, entry),
            self._origin(request),
            question,
        )

    def _take_outcome(self, entry: _Open, is_first: bool, outcome: Outcome) -> None:
        request, can_ask = entry.request, self._handshake.offers_forms and entry.is_heard()
        if request.revision == rpc.STATELESS_REVISION:
            capabilities = request.object("_meta").get(rpc.CLIENT_CAPABILITIES_KEY)
            can_ask = offers_forms(capabilities) and "requestState" not in request.params
        if is_first and can_ask and isinstance(outcome, pb.CallResult) and outcome.block.question:
            entry.form = Form()
            self._later(entry, partial(self._ask, entry, entry.form, outcome))
        else:
            self._attempt(entry, partial(payload_of, outcome))

    def _ask(self, entry: _Open, sent: Form, block: pb.CallResult) -> JsonObject | None:
        question = None
        if self._may_ask:
            with suppress(FlowsealError):
                question = self._link.show_question(block.block.question)
        if not (question and question.text and self._is_open(entry)):
            return payload_of(block)
        if entry.request.revision == rpc.STATELESS_REVISION:
            return begin_round_trip(entry.request, block, form_for(question))
        return self._answer(entry, block, sent.ask(form_for(question), entry.notify))

    def _answer(
        self, entry: _Open, block: pb.CallResult, answer: Answer | None
    ) -> JsonObject | None:
        """An answer that the broker does not take leaves the block as it is."""
        if answer and self._is_open(entry):
            try:
                self._link.answer_question(block.block.question, answer)
            except FlowsealError:
                return payload_of(block)
            if answer == "deny":
                return denied(payload_of(block), block.block.next_step)
            with self._cancelling:
                if self._is_open(entry):
                    self._relay(entry, block.block.question)
            return None
        return payload_of(block)

    def _is_open(self, entry: _Open) -> bool:
        return self._open.get(entry.request.id) is entry

    def _report_progress(self, entry: _Open, report: pb.Progress) -> None:
        params = {"progressToken": entry.request.progress_token, "progress": report.progress}
        if report.HasField("total"):
            params["total"] = report.total
        if report.HasField("message"):
            params["message"] = report.message
        entry.notify(rpc.notification("notifications/progress", params))

    def _origin(self, request: Request) -> pb.Origin | None:
        return origin_of(request.object("_meta"), self._handshake.client)

    def _subscribe(self, request: Request) -> JsonObject:
        self._resources.add(request.text("uri"), self._origin(request))
        return {}

    def _listen(self, entry: _Open) -> None:
        wanted = entry.request.object("notifications")
        uris = wanted.get("resourceSubscriptions") or []
        if not isinstance(uris, list) or not all(isinstance(uri, str) for uri in uris):
            raise Refusal(rpc.INVALID_PARAMS, "`resourceSubscriptions` must be a list of URIs.")
        meta = {"_meta": {rpc.SUBSCRIPTION_KEY: entry.request.id}}
        resources = Subscriptions(self._link, partial(_say_updated, entry.notify, meta))
        entry.subscribed = {}

        def acknowledge() -> None:
            honoured: JsonObject = {f: True for f in rpc.LIST_CHANGES.values() if wanted.get(f)}
            for uri in uris[:MAX_SUBSCRIPTIONS]:
                with suppress(FlowsealError):
                    resources.add(uri, self._origin(entry.request))
                    honoured.setdefault("resourceSubscriptions", []).append(uri)
            if self._is_open(entry):
                params = {"notifications": honoured, **meta}
                entry.notify(rpc.notification("notifications/subscriptions/acknowledged", params))
                entry.subscribed, entry.resources = honoured, resources

        if uris:
            self._later(entry, acknowledge)
        else:
            acknowledge()

    def _subscriptions(self) -> list[_Open]:
        with self._lock:
            return [entry for entry in self._open.values() if entry.subscribed is not None]

    def _followed(self) -> list[Subscriptions]:
        return [self._resources, *(x.resources for x in self._subscriptions() if x.resources)]

    def announce(self, news: News) -> None:
        for resources in self._followed():
            if isinstance(news, pb.ResourceUpdated):
                resources.updated(news)
            elif news.lapsed:
                resources.lapsed()
        for kind in news.kinds if isinstance(news, pb.CatalogChanged) else ():
            flag = rpc.LIST_CHANGES[method := f"notifications/{kind}/list_changed"]
            if self._initialized:
                self._announce(rpc.notification(method))
            for entry in self._subscriptions():
                if flag in (entry.subscribed or ()):
                    meta = {rpc.SUBSCRIPTION_KEY: entry.request.id}
                    entry.notify(rpc.notification(method, {"_meta": meta}))

    def _cancel(self, entry: _Open) -> None:
        with self._cancelling:
            if entry.cancel:
                entry.cancel()
            self._close(entry, None)
        if entry.form:
            entry.form.withdraw()

    def _later(self, entry: _Open, work: Callable[[], JsonObject | None]) -> None:
        threading.Thread(target=self._attempt, args=(entry, work), daemon=True).start()

    def _attempt(self, entry: _Open, work: Callable[[], JsonObject | None]) -> None:
        request = entry.request
        try:
            if (result := work()) is not None:
                self._succeed(entry, result)
        except Refusal as refusal:
            self._close(entry, rpc.failure(request.id, refusal.code, refusal.message))
        except CallRefused as refused:
            code = suit_code(request.revision, refused.code)
            self._close(entry, rpc.failure(request.id, code, str(refused)))
        except FlowsealError as error:
            if request.method == "tools/call":
                # Clients show a result to the model, but often only log a protocol error.
                text = {"type": "text", "text": f"flowseal: {error}"}
                self._succeed(entry, {"content": [text], "isError": True})
            else:
                self._close(entry, rpc.failure(request.id, rpc.INTERNAL_ERROR, str(error)))
        except Exception as error:
            text_of_fault = f"The gateway failed: {type(error).__name__}: {error}"
            self._close(entry, rpc.failure(request.id, rpc.INTERNAL_ERROR, text_of_fault))

    def _succeed(self, entry: _Open, result: JsonObject) -> None:
        request = entry.request
        self._close(entry, rpc.success(request.id, suit(request.revision, request.method, result)))

    def _close(self, entry: _Open, response: JsonObject | None) -> None:
        with self._lock:
            if self._open.get(entry.request.id) is not entry:
                return
            del self._open[entry.request.id]
        if entry.resources:
            entry.resources.clear()
        entry.finish(response)


def _say_updated(notify: Notify, meta: JsonObject, uri: str) -> None:
    notify(rpc.notification(rpc.RESOURCE_UPDATED, {"uri": uri, **meta}))
