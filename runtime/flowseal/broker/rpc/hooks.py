"""Takes a hook's event, from the agent service or as a line of JSON on the hook socket."""

import asyncio
import logging
from contextlib import closing, suppress

from google.protobuf import json_format

from flowseal.broker.hooks import actions
from flowseal.broker.lifetime import Lifetime
from flowseal.messages.errors import FlowsealError
from flowseal.state.sessions import Session
from flowseal.v1.agent_pb2 import HookAnswer, HookEvent

log = logging.getLogger("flowseal")


async def answer(lifetime: Lifetime, event: HookEvent, bound: Session | None) -> HookAnswer:
    """`bound` is the token's session. Any failure denies."""
    try:
        session = bound or await lifetime.conversations.of_event(event.origin, event.session)
        if (event.kind, event.phase) == (event.KIND_GATEWAY, event.PHASE_BEFORE) and not bound:
            origin, arguments = event.origin, actions.arguments_of(event)
            ties = lifetime.conversations.ties
            ties.announce(origin.conversation, origin.tool_use, event.tool, arguments)
        async with lifetime.use(session) as broker:
            return await actions.answer(broker.policy, broker.pipeline, session, event)
    except FlowsealError as error:
        return HookAnswer(reason=str(error))
    except Exception:
        log.exception("A hook's event failed inside the broker")
        return HookAnswer(reason="flowseal failed on this call. The broker's log has the cause.")


async def serve_line(
    lifetime: Lifetime, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer), suppress(OSError):
        try:
            event = json_format.Parse(await reader.readline(), HookEvent())
        except (ValueError, json_format.ParseError):
            found = HookAnswer(reason="flowseal could not read this event, or it is too large.")
        else:
            found = await answer(lifetime, event, None)
        writer.write(json_format.MessageToJson(found, indent=None).encode() + b"\n")
        await writer.drain()
