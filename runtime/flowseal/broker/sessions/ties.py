"""Ties a gateway's call to the conversation whose hook announced it.

Losing a tie is safe: the call is then judged against every conversation that it might belong to.
"""

import hashlib
import json
import re
import time
from collections import deque
from dataclasses import dataclass

from flowseal.wire.json import JsonObject

_MOST = 4096
_SECONDS = 600  # a client may first ask its user


@dataclass(frozen=True, slots=True)
class _Announced:
    conversation: str
    tool_use: str
    tool: str
    arguments: bytes
    at: float


class Ties:
    def __init__(self) -> None:
        self._announced: deque[_Announced] = deque(maxlen=_MOST)

    def announce(self, conversation: str, tool_use: str, tool: str, arguments: JsonObject) -> None:
        one = _Announced(conversation, tool_use, _plain(tool), _digest(arguments), time.monotonic())
        self._announced.append(one)

    def conversations(self, tool_use: str, tool: str, arguments: JsonObject) -> list[str]:
        """By the client's id for the call, or else all that announced the very same call."""
        while self._announced and self._announced[0].at < time.monotonic() - _SECONDS:
            self._announced.popleft()
        if tool_use:
            found = [one for one in self._announced if one.tool_use == tool_use]
        elif self._announced and (name := _plain(tool)):
            digest = _digest(arguments)
            found = [x for x in self._announced if x.arguments == digest and x.tool.endswith(name)]
        else:
            found = []
        # Of several alike, it is unknown which this is, so all stay for the others.
        if len({one.conversation for one in found}) == 1:
            self._announced.remove(found[0])
        return list(dict.fromkeys(one.conversation for one in found))


def _plain(tool: str) -> str:
    """Clients put the server's name in front, and respell punctuation."""
    return re.sub("[^a-z0-9]", "", tool.lower())


def _digest(arguments: JsonObject) -> bytes:
    return hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).digest()
