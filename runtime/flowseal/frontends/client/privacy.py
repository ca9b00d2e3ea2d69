"""The answers of the four privacy tools, and of a request to speak to an outside party."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from flowseal.frontends.client.values import Block, CallRefused, ToolResult, block_of
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire import rpc
from flowseal.wire.json import JsonObject


@dataclass(frozen=True, slots=True)
class Record:
    id: str
    owner: str
    source: str


@dataclass(frozen=True, slots=True)
class Ownership:
    id: str
    owner: str
    readers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AccessRequest:
    status: Literal["pending", "approved", "denied"]
    request_ids: tuple[str, ...]
    content: str | None
    """The records' text, once approved."""


@dataclass(frozen=True, slots=True)
class Declassified:
    status: Literal["safe", "redacted"]
    text: str


@dataclass(frozen=True, slots=True)
class Release:
    """True if the text may be said. Otherwise `explanation` puts `block` in words for a model."""

    block: Block | None
    explanation: str

    def __bool__(self) -> bool:
        return self.block is None


def listed(names: str | Iterable[str]) -> list[str]:
    """One string is one name, not a list of its letters."""
    return [names] if isinstance(names, str) else list(names)


def page_of(result: ToolResult) -> tuple[list[Record], str | None]:
    """The records, and the next page's cursor."""
    answer = _answer(result)
    records = [Record(one["id"], one["owner"], one["source"]) for one in answer["records"]]
    return records, answer.get("next_cursor")


def owners_of(result: ToolResult) -> list[Ownership]:
    return [
        Ownership(one["id"], one["owner"], tuple(one["readers"]))
        for one in _answer(result)["records"]
    ]


def request_of(result: ToolResult) -> AccessRequest:
    answer = _answer(result)
    return AccessRequest(answer["status"], tuple(answer["request_ids"]), answer.get("content"))


def declassified_of(result: ToolResult) -> Declassified:
    answer = _answer(result)
    return Declassified(answer["status"], answer["text"])


def release_of(response: pb.ReleaseResponse) -> Release:
    return Release(block_of(response), response.explanation)


def _answer(result: ToolResult) -> JsonObject:
    if result.is_error:
        raise CallRefused(result.text, rpc.INVALID_PARAMS, result.block)
    answer: JsonObject = result.structured_content
    return answer
