"""How the admin and sign-in services refuse a request."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from flowseal.broker.lifetime import Lifetime
from flowseal.messages.errors import FlowsealError, PolicyRefused, UsageError

Context = grpc.aio.ServicerContext[Any, Any]

# The error itself quotes the policy, which neither a model nor the holder of a token may read.
POLICY_REFUSED = (
    "The edited policy was refused, so no client can connect until it is fixed. "
    "`flowseal status` shows the operator what is wrong."
)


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
    except PolicyRefused as error:
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
    except UsageError as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
    except FlowsealError as error:
        await context.abort(grpc.StatusCode.ABORTED, str(error))


async def refuse_if_stopping(lifetime: Lifetime, context: Context) -> None:
    if lifetime.stopping.is_set():
        await context.abort(grpc.StatusCode.UNAVAILABLE, "The broker is stopping.")
