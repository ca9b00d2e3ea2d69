"""The answers of the four privacy tools, and of a request to speak to an outside party."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from flowseal.frontends.client.values import Block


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
