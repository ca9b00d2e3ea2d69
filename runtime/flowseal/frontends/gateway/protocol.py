"""One MCP client's connection, whatever carries it.

`receive` never waits for the broker. Answers come later, from other threads.
"""

import threading
from contextlib import suppress
from functools import partial

from flowseal.frontends.client.link import Link
from flowseal.frontends.client.stream import ANYTHING_CHANGED, News
from flowseal.frontends.gateway.afterwords import CANCEL, Afterword, afterword_in
from flowseal.frontends.gateway.asking import (
    ANSWERS,
    Form,
    end_round_trip,
)
from flowseal.frontends.gateway.in_flight import (
    MAX_IN_FLIGHT,
    Finish,
    InFlight,
    IsHeard,
    Notify,
    Open,
)
from flowseal.frontends.gateway.listings import NOTICE, Listings
from flowseal.frontends.gateway.relaying import RELAYED, Relay
from flowseal.frontends.gateway.requests import (
    Handshake,
    Refusal,
    Request,
    read_handshake,
    read_request,
)
from flowseal.frontends.gateway.subscriptions import MAX_SUBSCRIPTIONS, Subscriptions
from flowseal.messages.errors import FlowsealError
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject

_LISTED = ("tools/list", "prompts/list", "resources/templates/list")
_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
}


class Connection:
    """`announce` sends a notification that belongs to no request.

    `may_ask` is for the client that started this gateway, or whose credential may approve. Any
    other is not the user's own, so it is sent no question and its answers count for nothing.
    """

    def __init__(
        self, link: Link, listings: Listings, announce: Notify, *, may_ask: bool = False
    ) -> None:
        self._link, self._listings, self._announce = link, listings, announce
        self._open = InFlight()
        self._relay = Relay(link, self._open, may_ask=may_ask)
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
        self._relay.handshake, self._initialized = handshake, True

    def awaited(self) -> set[rpc.RequestId]:
        """What an afterword could be about."""
        calls = [entry for entry in self._open.entries() if entry.subscribed is None]
        return {one.request.id for one in calls} | {one.form.id for one in calls if one.form}

    def take(self, afterword: Afterword) -> None:
        if afterword.word != CANCEL:
            for form in self._forms():
                if form.id == afterword.about:
                    form.take(ANSWERS.get(afterword.word))
        elif entry := self._open.get(afterword.about):
            self._open.cancel(entry)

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
                request = read_request(message, self._relay.handshake.revision)
                entry = self._open.admit(Open(request, notify, finish, is_heard))
            except Refusal as refusal:
                finish(refusal.response(message))
            else:
                self._open.attempt(entry, partial(self._dispatch, entry))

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
            self._open.succeed(entry, {"_meta": {rpc.SUBSCRIPTION_KEY: entry.request.id}})

    def stop_asking(self) -> None:
        """For when no answer can come. The calls that wait for one are given their blocks."""
        self._relay.may_ask = False
        self.withdraw_forms()

    def withdraw_forms(self) -> None:
        for form in self._forms():
            form.withdraw()

    def withdraw_unheard_forms(self) -> None:
        """Those of calls whose results could no longer be delivered."""
        forms = [x.form for x in self._open.entries() if x.form and not x.is_heard()]
        for form in forms:
            form.withdraw()

    def _forms(self) -> list[Form]:
        return [entry.form for entry in self._open.entries() if entry.form]

    def cancel_all(self) -> None:
        self._resources.clear()
        for entry in self._open.entries():
            self._open.cancel(entry)

    def _dispatch(self, entry: Open) -> JsonObject | None:
        """The result, or None if it will come later."""
        request = entry.request
        stateless = request.revision == rpc.STATELESS_REVISION
        if request.method == "tools/call" and request.params.get("name") == NOTICE:
            self._open.later(entry, self._reconnect)
        elif stateless and self._relay.may_ask and (returned := end_round_trip(request)):
            self._open.later(entry, partial(self._relay.answer, entry, *returned))
        elif request.method in RELAYED:
            self._relay.start(entry)
        elif request.method in _LISTED:
            self._open.later(entry, partial(self._listings.result, request.method))
        elif request.method == "ping":
            return {}
        elif request.method == "initialize":
            self._relay.handshake = read_handshake(request.params)
            agreed = {
                "protocolVersion": self._relay.handshake.revision,
                "serverInfo": rpc.IMPLEMENTATION,
            }
            self._open.later(entry, partial(self._introduce, agreed))
        elif request.method == "server/discover" and stateless:
            supported = {"supportedVersions": [rpc.STATELESS_REVISION]}
            self._open.later(entry, partial(self._introduce, supported))
        elif request.method == "subscriptions/listen" and stateless:
            self._listen(entry)
        elif request.method == "resources/subscribe" and not stateless:
            self._open.later(entry, partial(self._subscribe, request))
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

    def _subscribe(self, request: Request) -> JsonObject:
        self._resources.add(request.text("uri"), self._relay.origin(request))
        return {}

    def _listen(self, entry: Open) -> None:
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
                    resources.add(uri, self._relay.origin(entry.request))
                    honoured.setdefault("resourceSubscriptions", []).append(uri)
            if self._open.is_open(entry):
                params = {"notifications": honoured, **meta}
                entry.notify(rpc.notification("notifications/subscriptions/acknowledged", params))
                entry.subscribed, entry.resources = honoured, resources

        if uris:
            self._open.later(entry, acknowledge)
        else:
            acknowledge()

    def _subscriptions(self) -> list[Open]:
        return [entry for entry in self._open.entries() if entry.subscribed is not None]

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


def _say_updated(notify: Notify, meta: JsonObject, uri: str) -> None:
    notify(rpc.notification(rpc.RESOURCE_UPDATED, {"uri": uri, **meta}))
