"""What the services read from a request's metadata, and how they refuse one."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from flowseal.broker.lifetime import Lifetime
from flowseal.messages.errors import (
    BrokerUnavailable,
    FlowsealError,
    PolicyRefused,
    SessionRevoked,
    TooMany,
    UsageError,
)
from flowseal.wire import metadata
from flowseal.wire.json import MAX_MESSAGE_BYTES

Context = grpc.aio.ServicerContext[Any, Any]

SIZES = [
    (f"grpc.max_{direction}_message_length", MAX_MESSAGE_BYTES + (2 << 20))
    for direction in ("send", "receive")
]
_STATUSES = {
    PolicyRefused: grpc.StatusCode.PERMISSION_DENIED,
    UsageError: grpc.StatusCode.INVALID_ARGUMENT,
    SessionRevoked: grpc.StatusCode.UNAUTHENTICATED,
    TooMany: grpc.StatusCode.RESOURCE_EXHAUSTED,
    BrokerUnavailable: grpc.StatusCode.UNAVAILABLE,
    FlowsealError: grpc.StatusCode.ABORTED,
}

# The error itself quotes the policy, which neither a model nor the holder of a token may read.
POLICY_REFUSED = (
    "The edited policy was refused, so no client can connect until it is fixed. "
    "`flowseal status` shows the operator what is wrong."
)


def text_in(context: Context, key: str) -> str:
    value = next((v for k, v in context.invocation_metadata() or () if k == key), "")
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeError:
        raise UsageError(f"The metadata {key} is not UTF-8.") from None


def credential_in(context: Context) -> str:
    header = text_in(context, metadata.CREDENTIAL)
    return header[7:].strip() if header[:7].lower() == "bearer " else header


def status_of(error: FlowsealError) -> grpc.StatusCode:
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


def other_policy(lifetime: Lifetime, named: str) -> str | None:
    """Why a client that names this policy is refused, if it is."""
    ours = lifetime.broker.policy.path
    if named in ("", str(ours)) or os.path.realpath(named) == os.path.realpath(ours):
        return None
    return (
        f"The broker for {lifetime.folder.path} runs the policy {ours}, not "
        f"{named}. Name that policy, or choose another --state folder."
    )


@asynccontextmanager
async def serving(lifetime: Lifetime, named_policy: str, context: Context) -> AsyncIterator[None]:
    """Refuses a client that names another policy, and turns errors into statuses."""
    if mismatch := other_policy(lifetime, named_policy):
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, mismatch)
    try:
        yield
    except FlowsealError as error:
        await context.abort(status_of(error), str(error))


async def refuse_if_stopping(lifetime: Lifetime, context: Context) -> None:
    if lifetime.stopping.is_set():
        await context.abort(grpc.StatusCode.UNAVAILABLE, "The broker is stopping.")
