"""How the admin and sign-in services refuse a request."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from flowseal.broker.lifetime import Lifetime
from flowseal.messages.errors import FlowsealError, PolicyRefused, UsageError

Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def serving(lifetime: Lifetime, named_policy: str, context: Context) -> AsyncIterator[None]:
    """Refuses a client that names another policy, and turns errors into statuses."""
    ours = lifetime.broker.policy.path
    if named_policy and os.path.realpath(named_policy) != os.path.realpath(ours):
        await context.abort(
            grpc.StatusCode.FAILED_PRECONDITION,
            f"The broker for {lifetime.folder.path} runs the policy {ours}, not "
            f"{named_policy}. Name that policy, or choose another --state folder.",
        )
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
