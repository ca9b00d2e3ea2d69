"""Asks the broker about credentials. Nothing here judges one, or remembers a verdict."""

import hashlib
import math
import time
from collections.abc import Awaitable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from flowseal.frontends.client.channel import OPTIONS
from flowseal.frontends.client.remote import MAX_CREDENTIAL_BYTES
from flowseal.frontends.gateway.http.admission import Rejected
from flowseal.frontends.gateway.http.rooms import Room
from flowseal.places.folders import socket_target
from flowseal.v1 import front_end_pb2 as pb
from flowseal.v1.front_end_pb2_grpc import FrontEndStub
from flowseal.wire.metadata import CREDENTIAL

if TYPE_CHECKING:
    from flowseal.v1.front_end_pb2_grpc import FrontEndAsyncStub

MAX_NEWCOMERS = 256  # requests that wait for a credential's first check here
_ANSWER_SECONDS = 20
_ISSUER_SECONDS = 2
_REMEMBERED = 20_000

_Answer = TypeVar("_Answer")
_STATUSES = {
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.INVALID_ARGUMENT: 403,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 429,
    grpc.StatusCode.ABORTED: 503,
}
_SILENT = "The broker is stopping or does not answer, so nothing was sent. Try again."


class Credentials:
    """Each method raises Rejected. Only the broker's own refusal of a credential is a 401."""

    def __init__(self, socket: Path) -> None:
        # The broker makes bad credentials wait, so new ones queue apart from the rest.
        self._regulars, self._newcomers = _stub(socket), _stub(socket)
        self._whose: dict[bytes, str] = {}  # the one longest unused first
        self._checks = Room("requests waiting to be let in", 256, 1024)
        self._first_checks = Room("new credentials to check", MAX_NEWCOMERS, MAX_NEWCOMERS)
        self._issuer, self._asked = pb.Issuer(), -math.inf

    async def issuer(self) -> pb.Issuer:
        if time.monotonic() > self._asked + _ISSUER_SECONDS:
            with self._first_checks.holding(""):
                asking = self._regulars.GetIssuer(pb.GetIssuerRequest(), timeout=_ANSWER_SECONDS)
                self._issuer, self._asked = await _answer(asking), time.monotonic()
        return self._issuer

    async def identify(self, credential: str) -> pb.Identity:
        is_plain = credential.isascii() and credential.isprintable()
        if not (is_plain and 0 < len(credential) <= MAX_CREDENTIAL_BYTES):
            raise Rejected(401, "Sign in, or send a token as `Authorization: Bearer TOKEN`.")
        digest = hashlib.sha256(credential.encode()).digest()
        person = self._whose.get(digest)
        room, stub = self._checks, self._regulars
        if person is None:
            room, stub = self._first_checks, self._newcomers
        try:
            with room.holding(person or ""):
                identity = await _answer(stub.Identify(pb.IdentifyRequest(), **_as(credential)))
        except Rejected as refusal:
            if refusal.status in (401, 403):
                self._whose.pop(digest, None)
            raise
        self._whose.pop(digest, None)
        self._whose[digest] = identity.person
        if len(self._whose) > _REMEMBERED:
            del self._whose[next(iter(self._whose))]
        return identity

    async def leave(self, credential: str, words: Mapping[str, str]) -> None:
        await _answer(self._regulars.Leave(pb.Words(by_subject=words), **_as(credential)))

    async def take(self, credential: str, subjects: Iterable[str]) -> Mapping[str, str]:
        taking = self._regulars.Take(pb.TakeRequest(subjects=subjects), **_as(credential))
        return (await _answer(taking)).by_subject


def _stub(socket: Path) -> "FrontEndAsyncStub":
    options = (*OPTIONS, ("grpc.max_reconnect_backoff_ms", 1000))
    return FrontEndStub(grpc.aio.insecure_channel(socket_target(socket), options))


def _as(credential: str) -> dict[str, Any]:
    return {"metadata": ((CREDENTIAL, f"Bearer {credential}"),), "timeout": _ANSWER_SECONDS}


async def _answer(call: Awaitable[_Answer]) -> _Answer:
    try:
        return await call
    except grpc.aio.AioRpcError as error:
        if status := _STATUSES.get(error.code()):
            raise Rejected(status, error.details() or "") from None
        raise Rejected(503, _SILENT) from None
