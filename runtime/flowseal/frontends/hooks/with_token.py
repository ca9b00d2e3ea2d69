"""Sends an event over gRPC, for a hook that was given FLOWSEAL_TOKEN."""

import os

import grpc
from google.protobuf import json_format

from flowseal.frontends.client.access import Access
from flowseal.frontends.client.channel import explain
from flowseal.frontends.client.confined import confined_token
from flowseal.messages.errors import UsageError
from flowseal.v1.agent_pb2 import HookEvent
from flowseal.v1.agent_pb2_grpc import AgentStub
from flowseal.wire.hooks import ANSWER_SECONDS
from flowseal.wire.json import JsonObject


def send(line: bytes, state: str) -> JsonObject:
    if os.environ.get("FLOWSEAL_URL", "").strip() and not confined_token():
        # A broker here would know nothing of what the session has read there.
        raise UsageError("Hooks do not work with FLOWSEAL_URL. Remove them, or unset it.")
    event = json_format.Parse(line, HookEvent())
    channel, metadata = Access(state=state, autostart=False).open()
    with channel:
        try:
            answer = AgentStub(channel).Hook(event, metadata=metadata, timeout=ANSWER_SECONDS)
        except grpc.RpcError as error:
            raise explain(error) from None
    return json_format.MessageToDict(answer)
