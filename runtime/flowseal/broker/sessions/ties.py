"""Ties a gateway's call to the conversation whose hook announced it.

Losing a tie is safe: the call is then judged against every conversation that it might belong to.
"""

import hashlib
import json
import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from flowseal.flow.conversations import name_of
from flowseal.v1.agent_pb2 import Origin
from flowseal.wire.json import JsonObject

_MOST = 4096
_SECONDS = 600  # a client may first ask its user


@dataclass(slots=True)
class _Announced:
    conversation: str
    tool_use: str
    tool: str
    arguments: bytes
    at: float = field(default_factory=time.monotonic, compare=False)


class Ties:
    def __init__(self) -> None:
        self._announced: deque[_Announced] = deque(maxlen=_MOST)

    def announce(self, conversation: str, tool_use: str, tool: str, arguments: JsonObject) -> None:
        conversation, tool_use = (each and name_of(each) for each in (conversation, tool_use))
        one = _Announced(conversation, tool_use, _plain(tool), _digest(arguments))
        with suppress(ValueError):  # some clients have two hooks for one call
            self._announced.remove(one)
        self._announced.append(one)

    def take(self, origin: Origin, tool: str, arguments: JsonObject) -> list[str]:
        """By the client's id for the call, or else all that announced the very same call."""
        if origin.tool_use:
            found = [one for one in self._announced if one.tool_use == origin.tool_use]
            for one in found:  # it may be sent again, but no other call is this one
                one.arguments = b""
            return list({one.conversation for one in found})
        while self._announced and self._announced[0].at < time.monotonic() - _SECONDS:
            self._announced.popleft()
        if not (self._announced and (name := _plain(tool))):
            return []
        digest = _digest(arguments)
        found = [x for x in self._announced if x.arguments == digest and x.tool.endswith(name)]
        found = [one for one in found if one.conversation == origin.conversation != ""] or found
        # Of several alike, it is unknown which this is, so all stay for the others.
        if len(conversations := {one.conversation for one in found}) == 1:
            self._announced.remove(found[0])
        return list(conversations)


def _plain(tool: str) -> str:
    """Clients put the server's name in front, and respell punctuation."""
    return re.sub("[^a-z0-9]", "", tool[-1000:].lower())


def _digest(arguments: JsonObject) -> bytes:
    return hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).digest()
