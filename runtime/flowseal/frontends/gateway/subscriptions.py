"""The resources that a client follows. They outlast the sandboxes that watch them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from flowseal.frontends.client.link import Link
from flowseal.frontends.client.stream import Outcome
from flowseal.frontends.client.values import payload_of
from flowseal.frontends.gateway.requests import Refusal
from flowseal.messages.errors import FlowsealError
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire import rpc

MAX_SUBSCRIPTIONS = 1000
_RENEWAL_SECONDS = 2.0  # so that a server which keeps failing is not started without a pause


class Subscriptions:
    def __init__(self, link: Link, on_update: Callable[[str], None]) -> None:
        self._link, self._on_update = link, on_update
        self._origins: dict[str, pb.Origin | None] = {}
        self._is_renewing = False

    @property
    def is_empty(self) -> bool:
        return not self._origins

    def add(self, uri: str, origin: pb.Origin | None) -> None:
        """Waits for the broker, and raises its refusal."""
        if uri not in self._origins and len(self._origins) >= MAX_SUBSCRIPTIONS:
            raise Refusal(rpc.INVALID_PARAMS, f"At most {MAX_SUBSCRIPTIONS} can be subscribed to.")
        self._origins[uri] = origin  # an update may precede the answer
        try:
            self._ask(uri, origin)
        except FlowsealError:
            self.remove(uri)
            raise

    def remove(self, uri: str) -> None:
        self._origins.pop(uri, None)

    def clear(self) -> None:
        self._origins.clear()

    def updated(self, news: pb.ResourceUpdated) -> None:
        for uri in news.uris:
            if uri in self._origins:
                self._on_update(uri)

    def lapsed(self) -> None:
        if self._origins and not self._is_renewing:
            self._is_renewing = True
            timer = threading.Timer(_RENEWAL_SECONDS, self._renew)
            timer.daemon = True
            timer.start()

    def _renew(self) -> None:
        """Each may have changed while nothing watched it, so the client is told to look."""
        self._is_renewing = False
        for uri, origin in self._origins.copy().items():
            with suppress(FlowsealError):
                self._ask(uri, origin)
            if uri in self._origins:
                self._on_update(uri)

    def _ask(self, uri: str, origin: pb.Origin | None) -> None:
        outcomes: SimpleQueue[Outcome] = SimpleQueue()
        self._link.start(pb.METHOD_SUBSCRIBE, uri, None, outcomes.put, None, origin)
        payload_of(outcomes.get())
