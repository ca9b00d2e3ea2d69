"""Finds the messages on a line that a tool has also printed something else on."""

import re
from collections.abc import Iterator

from flowseal.wire.json import MAX_MESSAGE_BYTES, JsonObject, leading_value

_MOST_TRIES = 64
_OPENING = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method|params)"\s*:')
_ID = rb'"id"\s*:\s*([0-9]{1,18})\s*'
_REPLY = re.compile(
    rb'%s,\s*(?:"jsonrpc"\s*:\s*"2.0",\s*)?"(?:result|error)"|"2.0",\s*%s\}' % (_ID, _ID)
)


def messages_in(line: bytes) -> Iterator[JsonObject]:
    """Its replies and notifications. A request there is one of ours, which the tool has logged."""
    start, work = 0, 0
    for _ in range(_MOST_TRIES):
        if work > 2 * MAX_MESSAGE_BYTES or not (opening := _OPENING.search(line, start)):
            return
        work += len(line) - opening.start()
        try:
            message, rest = leading_value(line[opening.start() :])
        except ValueError:
            start = opening.end()
        else:
            line, start = rest, 0
            if "jsonrpc" in message and not ("method" in message and "id" in message):
                yield message


def damaged_reply_in(line: bytes) -> int | None:
    """The id of what looks like a reply, on a line that cannot be read."""
    found = _REPLY.search(line)
    return int(found[1] or found[2]) if found else None
