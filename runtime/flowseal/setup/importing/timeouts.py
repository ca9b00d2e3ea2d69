"""How long a client waits for a server, in each client's spelling."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from flowseal.setup.importing.configs import Entry, at
from flowseal.setup.importing.filters import client_variable

CALL, START = "call_seconds", "start_seconds"
KEYS = {
    "tool_timeout_sec": CALL,
    "timeout": CALL,
    "requestTimeout": CALL,
    "requestTimeoutMs": CALL,
    "startup_timeout_ms": START,
    "startup_timeout_sec": START,
    "initTimeout": START,
    "connectionTimeout": START,
}
_CLAUDE_VARIABLES = {CALL: "MCP_TOOL_TIMEOUT", START: "MCP_TIMEOUT"}
_LONGEST = 7 * 24 * 3600  # that a policy takes
_UNSTATED = {"gemini": 600, "codex": 60}  # seconds for a call
_MOST_SECONDS = 3600  # that Cline and its kin take as a `timeout`


class _Stated(NamedTuple):
    key: str
    seconds: float
    per_second: int


def limits_of(entry: Entry, notes: list[str]) -> dict[str, float]:
    stated = {one.key: one.seconds for one in _stated(entry)}
    notes += (
        f"Its `{key}` is not a length of time, so it was not carried over."
        for key in KEYS
        if key not in stated and entry.value.get(key) is not None
    )
    limits: dict[str, float] = {CALL: _UNSTATED["gemini"]} if entry.client == "gemini" else {}
    for ours, name in _CLAUDE_VARIABLES.items() if entry.client == "claude" else ():
        if re.fullmatch(r"[1-9][0-9]{3,15}", given := str(client_variable(entry, name))):
            limits[ours] = _plain(min(int(given) / 1000, _LONGEST))
    return limits | {KEYS[key]: _plain(min(value, _LONGEST)) for key, value in stated.items()}


def for_gateway(entries: Iterable[Entry], longest_call: float) -> dict[str, float]:
    """The settings with which a client waits for the gateway as long as for any of these."""
    waits: dict[str, float] = {}
    for entry in entries:
        for key, seconds, per_second in _stated(entry):
            if key == "startup_timeout_ms":  # Codex reads it only where the other is missing
                key, per_second = "startup_timeout_sec", 1
            least = max(longest_call, _UNSTATED.get(entry.client, 0)) if KEYS[key] == CALL else 60
            waits[key] = max(waits.get(key, 0), _plain(max(seconds, least) * per_second))
    return waits


def _stated(entry: Entry) -> Iterator[_Stated]:
    for key in KEYS:
        with suppress(TypeError, ValueError, OverflowError):
            written = at(entry.value, (key,))
            if not isinstance(written, bool) and 0 < (value := float(written)) < float("inf"):
                per_second = 1 if _is_in_seconds(key, value, entry.client) else 1000
                yield _Stated(key, value / per_second, per_second)


def _is_in_seconds(key: str, value: float, client: str) -> bool:
    if key != "timeout":
        return key.endswith("_sec")
    return client != "gemini" and (value < 1000 if client == "claude" else value <= _MOST_SECONDS)


def _plain(number: float) -> float:
    return round(number) if abs(number - round(number)) < 1e-6 and number >= 1 else number
