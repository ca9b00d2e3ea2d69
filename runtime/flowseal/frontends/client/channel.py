"""gRPC channels to the broker's sockets, and what their failures mean."""

import socket
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from flowseal.frontends.client.confined import DOOR
from flowseal.messages.errors import (
    BrokerUnavailable,
    FlowsealError,
    PolicyRefused,
    SessionRevoked,
    TooMany,
    UsageError,
)
from flowseal.places.folders import StateFolder, socket_target

_Answer = TypeVar("_Answer", bound=Message)
Metadata = tuple[tuple[str, str | bytes], ...]

OTHER_VERSION = "The running broker is of another version. Run: flowseal stop"
OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # A call is sent once: the tool may have acted on it even though no answer came.
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    # A shared subchannel would make a new channel sit out the back-off of a broker that died.
    ("grpc.use_local_subchannel_pool", 1),
)
_CALLERS_FAULT = (
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
)


class Service(ABC):
    """A service that takes no token, with one method for each RPC.

    `policy` is the file that the caller named, if it named one.
    """

    _DESCRIPTOR: ClassVar[ServiceDescriptor]

    def __init__(self, state: StateFolder, policy: Path | None, timeout: float = 60) -> None:
        self._state, self._timeout = state, timeout
        self._policy = str(policy) if policy else ""

    @abstractmethod
    def _socket(self) -> Path: ...

    def _open(self) -> tuple[grpc.Channel, Metadata]:
        return open_channel(self._socket()), ()

    def _explain(self, error: grpc.RpcError) -> FlowsealError:
        return explain(error)

    def _ask(
        self, method: str, answer: type[_Answer], /, timed: bool = True, **fields: object
    ) -> _Answer:
        asking: Any = GetMessageClass(self._DESCRIPTOR.methods_by_name[method].input_type)
        try:
            request = asking(policy_path=self._policy, **fields).SerializeToString()
        except UnicodeError:
            raise UsageError("A session's name and the policy's path must be UTF-8.") from None
        channel, metadata = self._open()
        try:
            with channel:
                rpc: grpc.UnaryUnaryMultiCallable[bytes, bytes]
                rpc = channel.unary_unary(f"/{self._DESCRIPTOR.full_name}/{method}")
                timeout = self._timeout if timed else None
                return answer.FromString(rpc(request, timeout=timeout, metadata=metadata))
        except grpc.RpcError as error:
            raise self._explain(error) from None


def listens(path: Path) -> bool:
    """Whether a process accepts connections there. A killed broker leaves its socket behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(socket_target(path).removeprefix("unix:"))
        except BlockingIOError:
            return True
        except PermissionError:
            raise BrokerUnavailable(
                f"{path}: permission denied. Run as the broker's user, or name another --state."
            ) from None
        except OSError:
            return False
    return True


def open_channel(path: Path) -> grpc.Channel:
    if not listens(path):
        raise BrokerUnavailable(f"No broker runs in {path.parent}. Start one: flowseal serve")
    return grpc.insecure_channel(socket_target(path), OPTIONS)


def open_door() -> grpc.Channel:
    """The agent socket, from inside `flowseal run`."""
    return grpc.insecure_channel("ipv4:{}:{}".format(*DOOR), OPTIONS)


def explain(error: grpc.RpcError) -> FlowsealError:
    code, details = error.code(), error.details() or error.code().name
    if code == grpc.StatusCode.UNAUTHENTICATED:
        return SessionRevoked(
            "This session was reset, or its token is not valid. "
            "Start a new conversation, then reconnect to flowseal."
        )
    if code == grpc.StatusCode.PERMISSION_DENIED:
        return PolicyRefused(details)
    if code in _CALLERS_FAULT:
        return UsageError(details)
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return BrokerUnavailable("The broker stopped before it answered.")
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return BrokerUnavailable("The broker did not answer in time. See broker.log in its state.")
    if code == grpc.StatusCode.ABORTED:
        return FlowsealError(details)
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return TooMany(details)
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return FlowsealError(OTHER_VERSION)
    return FlowsealError(f"The broker failed: {details}")
