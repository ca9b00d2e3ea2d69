"""What a client says about something that is under way: it cancels a request, or fills in a form.

Each is an id and one word, so a gateway that knows nothing of the id can pass it to another.
"""

from typing import NamedTuple

from flowseal.frontends.gateway.asking import answer_in
from flowseal.wire import rpc
from flowseal.wire.json import Json

CANCEL = "cancel"


class Afterword(NamedTuple):
    about: rpc.RequestId  # the request's id, or the form's
    word: str  # CANCEL, an Answer, or empty for a form that came back without one


def afterword_in(message: Json) -> Afterword | None:
    if not isinstance(message, dict):
        return None
    word: str
    if "method" not in message and ("result" in message or "error" in message):
        about = message.get("id")
        word = ("error" not in message and answer_in(message["result"])) or ""
    elif message.get("method") == "notifications/cancelled" and "id" not in message:
        params = message.get("params")
        about, word = params.get("requestId") if isinstance(params, dict) else None, CANCEL
    else:
        return None
    return Afterword(about, word) if rpc.is_request_id(about) else None
