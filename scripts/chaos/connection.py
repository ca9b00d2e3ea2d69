"""One TLS connection, as one person in one session. It notes each call, and resends none."""

import asyncio
import itertools
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import grpc
from scripts.chaos.cluster import Cluster
from scripts.chaos.history import Call, History, Place

from flowseal.v1 import admin_pb2, admin_pb2_grpc, agent_pb2, agent_pb2_grpc

_OPTIONS = (
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)
_ANSWERS = {
    "approve": admin_pb2.AnswerConsentRequest.ANSWER_APPROVE,
    "revoke": admin_pb2.AnswerConsentRequest.ANSWER_REVOKE,
}
_numbers = itertools.count(1)


class Broken(Exception):
    """A call got no answer, so the connection is given up."""


class Connection:
    def __init__(
        self, cluster: Cluster, history: History, address: str, place: Place, *, streams: bool
    ) -> None:
        """With `streams`, tools are called over Exchange, as flowseal's own clients call them."""
        self._history, self._place, self._streams = history, place, streams
        self._patience = 4 * cluster.lease
        credentials = grpc.ssl_channel_credentials(cluster.certificate)
        self._channel = grpc.aio.secure_channel(address, credentials, _OPTIONS)
        self._agent: Any = agent_pb2_grpc.AgentStub(self._channel)
        self._admin: Any = admin_pb2_grpc.AdminStub(self._channel)
        self._metadata = (
            ("authorization", f"Bearer {cluster.tokens[place[0]]}"),
            ("flowseal-session-bin", place[1].encode()),
        )
        self._stream: Any = None

    async def open(self) -> None:
        """So that a call which never left is not counted as one that may have."""
        states = grpc.ChannelConnectivity
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience / 4):
                while (state := self._channel.get_state(True)) in (states.IDLE, states.CONNECTING):
                    await self._channel.wait_for_state_change(state)
                if state == states.READY:
                    return
        raise Broken

    async def aclose(self) -> None:
        await self._channel.close(None)

    def begin(self, name: str, **facts: Any) -> Call:
        nonce = f"{self._place[0].partition('@')[0]}-{next(_numbers)}"
        self._history.calls.append(call := Call(nonce, *self._place, name, time.time(), **facts))
        return call

    async def use_tool(self, call: Call, arguments: dict[str, Any]) -> agent_pb2.CallResult:
        request = agent_pb2.CallRequest(
            id=next(_numbers),
            method=agent_pb2.METHOD_CALL_TOOL,
            name=call.name,
            arguments_json=json.dumps(arguments).encode(),
        )
        result: agent_pb2.CallResult = await self._answer(call, self._send, request)
        if result.HasField("block"):
            call.outcome = "blocked"
            # Where a lookup has failed, the audience is anyone.
            if call.name == "edit_page" and not set(result.block.audience) <= set(call.to):
                call.to = ("*",)
        elif result.HasField("error") or json.loads(result.result_json).get("isError"):
            call.outcome = "failed"
        return result

    async def answer_request(self, call: Call) -> admin_pb2.ConsentRequest:
        request = admin_pb2.AnswerConsentRequest(
            id=call.about, answer=_ANSWERS[call.name], seconds=24 * 3600
        )
        rpc = self._admin.AnswerConsent
        answer: admin_pb2.ConsentRequest = await self._answer(call, rpc, request)
        return answer

    async def reset(self) -> None:
        request = admin_pb2.ResetSessionRequest(session=self._place[1])
        await self._answer(self.begin("reset"), self._admin.ResetSession, request)

    async def _send(self, request: agent_pb2.CallRequest, metadata: object) -> object:
        if not self._streams:
            return await self._agent.Call(request, metadata=metadata)
        self._stream = self._stream or self._agent.Exchange(metadata=metadata)
        with suppress(asyncio.InvalidStateError):  # It has ended, and reading says why.
            await self._stream.write(agent_pb2.ClientMessage(call=request))
        while message := await self._stream.read():
            if message.HasField("result"):
                return message.result
        raise EOFError("the stream ended")

    async def _answer(self, call: Call, rpc: Callable[..., Awaitable[Any]], request: object) -> Any:
        try:
            async with asyncio.timeout(self._patience):
                answer = await rpc(request, metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            call.said = f"{error.code().name}: {error.details()}"
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                call.outcome = "failed"
            raise Broken from None
        except (TimeoutError, EOFError) as error:
            call.said = type(error).__name__
            raise Broken from None
        finally:
            call.end = time.time()
        call.outcome, call.said = "done", str(answer)
        return answer
