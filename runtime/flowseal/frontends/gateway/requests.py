"""Reads a client's requests. Only what is picked out here can reach the broker."""

import re
from dataclasses import dataclass

from flowseal.frontends.gateway.origins import client_in
from flowseal.wire import rpc
from flowseal.wire.json import TOO_LARGE, Json, JsonObject, OverLimit, loads
from flowseal.wire.lines import EDGE_BYTES, LongLine


class Refusal(Exception):
    """A request that gets a JSON-RPC error."""

    def __init__(
        self, code: int, message: str, data: Json = None, request_id: rpc.RequestId | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.data, self.request_id = code, message, data, request_id

    def response(self, message: Json = None) -> JsonObject:
        """`message` is what was refused, if it could be parsed."""
        number = message.get("id") if isinstance(message, dict) else self.request_id
        number = number if rpc.is_request_id(number) else None
        return rpc.failure(number, self.code, self.message, self.data)


@dataclass(frozen=True, slots=True)
class Request:
    id: rpc.RequestId
    method: str
    params: JsonObject
    revision: str
    progress_token: rpc.RequestId | None

    def text(self, key: str) -> str:
        value = self.params.get(key)
        if not isinstance(value, str):
            raise Refusal(rpc.INVALID_PARAMS, f"{self.method} needs `{key}`, a string.")
        return value

    def object(self, key: str) -> JsonObject:
        return _object(self.params, key)


@dataclass(frozen=True, slots=True)
class Handshake:
    """All that `initialize` settles."""

    revision: str = rpc.HANDSHAKE_REVISIONS[-1]
    client: str = ""  # as in Origin.client
    offers_forms: bool = False


def read_handshake(params: Json) -> Handshake:
    given = params if isinstance(params, dict) else {}
    wanted, known = given.get("protocolVersion"), rpc.HANDSHAKE_REVISIONS
    return Handshake(
        str(wanted) if wanted in known else known[-1],
        client_in(given.get("clientInfo")),
        offers_forms(given.get("capabilities")),
    )


def offers_forms(capabilities: Json) -> bool:
    """An empty object means forms. One that names only other modes does not."""
    offer = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(offer, dict) and (not offer or "form" in offer)


def parse(data: bytes | LongLine) -> Json:
    if isinstance(data, LongLine):
        number = salvage_id(data.head, data.tail)
        raise Refusal(rpc.INVALID_REQUEST, f"The message is {TOO_LARGE}.", request_id=number)
    try:
        return loads(data)
    except ValueError as error:
        code = rpc.INVALID_REQUEST if isinstance(error, OverLimit) else rpc.PARSE_ERROR
        raise Refusal(code, f"The message is {error}.", request_id=salvage_id(data, data)) from None


def read_request(message: JsonObject, agreed_revision: str) -> Request:
    """`agreed_revision` holds unless the request names its own."""
    method = message.get("method")
    if message.get("jsonrpc") != "2.0" or not isinstance(method, str):
        raise Refusal(rpc.INVALID_REQUEST, 'A request needs "jsonrpc": "2.0" and a method.')
    if not rpc.is_request_id(message.get("id")):
        raise Refusal(rpc.INVALID_REQUEST, "A request's id must be a string or an integer.")
    params = _object(message, "params")
    meta = _object(params, "_meta")
    stateless = method != "initialize" and rpc.REVISION_KEY in meta
    if stateless:
        _check_envelope(meta)
    token = meta.get("progressToken")
    return Request(
        id=message["id"],
        method=method,
        params=params,
        revision=rpc.STATELESS_REVISION if stateless else agreed_revision,
        progress_token=token if rpc.is_request_id(token) else None,
    )


def _check_envelope(meta: JsonObject) -> None:
    revision = meta[rpc.REVISION_KEY]
    if not isinstance(revision, str) or not isinstance(meta.get(rpc.CLIENT_CAPABILITIES_KEY), dict):
        raise Refusal(
            rpc.INVALID_PARAMS,
            f"`_meta` needs {rpc.REVISION_KEY} and {rpc.CLIENT_CAPABILITIES_KEY}.",
        )
    if revision != rpc.STATELESS_REVISION:
        raise Refusal(
            rpc.UNSUPPORTED_REVISION,
            f"Unsupported protocol version. Use {rpc.STATELESS_REVISION}, or send `initialize`.",
            {"supported": [rpc.STATELESS_REVISION], "requested": revision},
        )


def _object(holder: JsonObject, key: str) -> JsonObject:
    value = holder.get(key)
    if value is not None and not isinstance(value, dict):
        raise Refusal(rpc.INVALID_PARAMS, f"`{key}` must be a JSON object.")
    return value or {}


_STRING = rb'"(?:[^"\\]|\\.)*"'
_ID = rb'"id"\s*:\s*(-?\d+|' + _STRING + rb")\s*"
_OTHER = rb'\s*"(?:jsonrpc|method)"\s*:\s*' + _STRING + rb"\s*"
_ID_FIRST = rb"\s*\{(?:" + _OTHER + rb",)*\s*" + _ID + rb"[,}]"
_ID_LAST = rb",\s*" + _ID + rb"(?:," + _OTHER + rb")*\}\s*\Z"


def salvage_id(head: bytes, tail: bytes) -> rpc.RequestId | None:
    """The id of a request that cannot be parsed, so that its sender is not left waiting."""
    found = re.match(_ID_FIRST, head[:EDGE_BYTES]) or re.search(_ID_LAST, tail[-EDGE_BYTES:])
    try:
        request_id: rpc.RequestId | None = loads(found[1]) if found else None
    except ValueError:
        return None
    return request_id
