"""Cuts a byte stream into lines, holding no more than one message in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

from flowseal.wire.json import MAX_MESSAGE_BYTES

EDGE_BYTES = 1024


@dataclass(frozen=True, slots=True)
class LongLine:
    """The two ends of a line that was over the limit."""

    head: bytes
    tail: bytes


class Lines:
    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._head: bytes | None = None

    @property
    def overflowing(self) -> bool:
        """Whether the unfinished line is already over the limit."""
        return self._head is not None

    def feed(self, chunk: bytes) -> Iterator[bytes | LongLine]:
        """The lines that the chunk completes. Exhaust them before feeding another."""
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            if self._partial or end - start > self._limit:
                self._keep(chunk[start:end])
                yield self.rest()
            else:
                yield chunk[start:end]
            start = end + 1
        self._keep(chunk[start:])

    def rest(self) -> bytes | LongLine:
        """Takes the unfinished line."""
        line, head = bytes(self._partial), self._head
        self._partial.clear()
        self._head = None
        return line if head is None else LongLine(head, line)

    def _keep(self, piece: bytes) -> None:
        self._partial += piece
        if self._head is None and len(self._partial) > self._limit:
            self._head = bytes(self._partial[:EDGE_BYTES])
        if self._head is not None:
            self._partial = self._partial[-EDGE_BYTES:]
