"""One client's requests that have yet to be answered. Each is finished exactly once."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from flowseal.frontends.client.stream import Cancel
from flowseal.frontends.client.values import CallRefused
from flowseal.frontends.gateway.asking import (
    Form,
)
from flowseal.frontends.gateway.requests import (
    Refusal,
    Request,
)
from flowseal.frontends.gateway.revisions import suit, suit_code
from flowseal.frontends.gateway.subscriptions import Subscriptions
from flowseal.messages.errors import FlowsealError
from flowseal.wire import rpc
from flowseal.wire.json import JsonObject

MAX_IN_FLIGHT = 1024

Notify = Callable[[JsonObject], None]
Finish = Callable[[JsonObject | list[JsonObject] | None], None]
IsHeard = Callable[[], bool]


@dataclass(eq=False, slots=True)
class Open:
    """A request that has yet to be answered."""

    request: Request
    notify: Notify
    finish: Finish
    is_heard: IsHeard
    cancel: Cancel | None = None
    subscribed: JsonObject | None = None
    resources: Subscriptions | None = None
    form: Form | None = None


class InFlight:
    def __init__(self) -> None:
        self.cancelling = threading.Lock()  # so that no call is repeated once it is cancelled
        self._lock = threading.Lock()
        self._open: dict[rpc.RequestId, Open] = {}

    def __len__(self) -> int:
        return len(self._open)

    def get(self, id: rpc.RequestId) -> Open | None:
        return self._open.get(id)

    def entries(self) -> list[Open]:
        with self._lock:
            return list(self._open.values())

    def admit(self, entry: Open) -> Open:
        with self._lock:
            if entry.request.id in self._open:
                raise Refusal(rpc.INVALID_REQUEST, "A request with this id is still in flight.")
            if len(self._open) >= MAX_IN_FLIGHT:
                raise Refusal(
                    rpc.INTERNAL_ERROR, f"{MAX_IN_FLIGHT} requests are in flight. Wait for some."
                )
            self._open[entry.request.id] = entry
        return entry

    def is_open(self, entry: Open) -> bool:
        return self._open.get(entry.request.id) is entry

    def cancel(self, entry: Open) -> None:
        with self.cancelling:
            if entry.cancel:
                entry.cancel()
            self._close(entry, None)
        if entry.form:
            entry.form.withdraw()

    def later(self, entry: Open, work: Callable[[], JsonObject | None]) -> None:
        threading.Thread(target=self.attempt, args=(entry, work), daemon=True).start()

    def attempt(self, entry: Open, work: Callable[[], JsonObject | None]) -> None:
        request = entry.request
        try:
            if (result := work()) is not None:
                self.succeed(entry, result)
        except Refusal as refusal:
            self._close(entry, rpc.failure(request.id, refusal.code, refusal.message))
        except CallRefused as refused:
            code = suit_code(request.revision, refused.code)
            self._close(entry, rpc.failure(request.id, code, str(refused)))
        except FlowsealError as error:
            if request.method == "tools/call":
                # Clients show a result to the model, but often only log a protocol error.
                text = {"type": "text", "text": f"flowseal: {error}"}
                self.succeed(entry, {"content": [text], "isError": True})
            else:
                self._close(entry, rpc.failure(request.id, rpc.INTERNAL_ERROR, str(error)))
        except Exception as error:
            text_of_fault = f"The gateway failed: {type(error).__name__}: {error}"
            self._close(entry, rpc.failure(request.id, rpc.INTERNAL_ERROR, text_of_fault))

    def succeed(self, entry: Open, result: JsonObject) -> None:
        request = entry.request
        self._close(entry, rpc.success(request.id, suit(request.revision, request.method, result)))

    def _close(self, entry: Open, response: JsonObject | None) -> None:
        with self._lock:
            if self._open.get(entry.request.id) is not entry:
                return
            del self._open[entry.request.id]
        if entry.resources:
            entry.resources.clear()
        entry.finish(response)
