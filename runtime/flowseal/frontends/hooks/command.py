"""One event in, one answer out. A client lets a call run if its hook fails, so a failure denies."""

from __future__ import annotations

import importlib
import json
import os
import re
import signal
import sys
from itertools import takewhile

from flowseal.frontends.hooks import blocks, forks
from flowseal.frontends.hooks.client import ALLOW, ASK, DENY, Client
from flowseal.frontends.hooks.delivery import Broker
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.wire.hooks import AFTER, ANSWER_SECONDS, BEFORE, EVENTS, PROMPT, START

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import JsonObject

MAX_EVENT_BYTES = 64 * 1024 * 1024
_END_BYTES = 1024 * 1024
_BLOCKS = 2  # the exit status that every client takes for a denial
_STOPS = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def run_if_asked(words: list[str]) -> None:
    """Exits if this is a well-formed `hook` command. Help and mistakes are left to typer."""
    options, plain, rest = {"--session": "", "--policy": "", "--state": ""}, [], iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if name not in options:
            plain.append(word)
        elif (given := value if equals else next(rest, None)) is None:
            return
        else:
            options[name] = given
    if len(plain) == 2 and plain[0] == "hook" and plain[1] in EVENTS:
        sys.exit(run(plain[1], *options.values()))


def run(name: str, session: str, policy: str, state: str) -> int:
    for number in _STOPS:
        signal.signal(number, _stop)
    signal.alarm(ANSWER_SECONDS)
    client, data, broker = _client(name, {}), b"", None
    try:
        broker = Broker(session, policy, state)
        data = _read()
        event = _parsed(data)
        client = _client(name, event)
        phase = client.phase()
        events = client.events(phase) if phase else []
        if events and client.NAME == "claude-code" and broker.forks:
            origin = forks.origin_of(client, phase, broker.forks)
            events = [one | {"origin": one["origin"] | origin} for one in events]
        decision, words = _tell(broker, phase, events)
    except Exception as error:
        _hold_signals()
        # A result that cannot be understood has still reached the model.
        if broker and (lost := _stand_in(name, data)):
            _tell(broker, AFTER, [lost])
        return _say(client.reply(BEFORE, DENY, _cause(error)), _cause(error))
    return _say(client.reply(phase, decision, words))


def _client(name: str, event: JsonObject) -> Client:
    """Cursor and VS Code also run the hooks in Claude Code's settings, with their own events."""
    if name == "claude-code" and "cursor_version" in event:
        name = "cursor"
    elif name == "claude-code" and not event.keys().isdisjoint(("hookEventName", "timestamp")):
        name = "vscode"
    module = importlib.import_module(f"flowseal.frontends.hooks.{name.replace('-', '_')}")
    client: Client = module.CLIENT(event)
    return client


def _read() -> bytes:
    """Of an event that is too large, only the two ends, which are not JSON."""
    data = sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
    if len(data) <= MAX_EVENT_BYTES:
        return data
    end = data[-_END_BYTES:]
    while more := sys.stdin.buffer.read(_END_BYTES):
        end = (end + more)[-_END_BYTES:]
    return data[:_END_BYTES] + b"\0" + end


def _parsed(data: bytes) -> JsonObject:
    try:
        event = json.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        event = None
    if not isinstance(event, dict):
        raise UsageError(
            f"The hook's input is not one JSON object of at most {MAX_EVENT_BYTES >> 20} MiB, or "
            "is nested too deeply. Make the call smaller, or check the hook: flowseal doctor"
        )
    return event


def _stand_in(name: str, data: bytes) -> JsonObject | None:
    """An unreadable result, for every conversation that the input might belong to."""

    def values(keys: bytes) -> set[str]:
        found = re.findall(rb'"(?:%b)"\s*:\s*"([\w.:-]{1,200})"' % keys, data)
        return {one.decode() for one in found}

    if AFTER not in map(EVENTS[name].get, values(b"hook_event_name|hookEventName")):
        return None
    ids = values(b"session_id|sessionId|conversation_id")
    origin = {"client": name, "conversation": ids.pop() if len(ids) == 1 else ""}
    output = json.dumps([blocks.unreadable()])
    return {"origin": origin, "phase": AFTER, "tool": "unknown", "output_json": output}


def _tell(broker: Broker, phase: str, events: list[JsonObject]) -> tuple[str, str]:
    """The decision and its words. What the model has been given is kept until a broker has it."""
    decision, words, done = ALLOW, "", 0
    try:
        if phase in (START, PROMPT):
            broker.start()
        for event in events:
            answer = broker.ask(event)
            if answer.get("decision") == ASK and event.get("can_ask"):
                decision, words = ASK, f"{words}\n\n{answer['question']}".lstrip()
            elif answer.get("decision") != ALLOW:
                decision, words = DENY, answer.get("reason") or "flowseal refused this call."
                # The broker sees to a result that has reached it, whatever it answers.
                if phase == BEFORE or event["phase"] != AFTER:
                    raise FlowsealError(words)
            done += 1
        _hold_signals()
    except Exception as error:
        _hold_signals()
        try:
            for event in takewhile(lambda one: one["phase"] != BEFORE, events[done:]):
                broker.keep(event)
        except Exception as failure:
            then = f"Nor can it be kept, so start a new conversation. {_cause(failure)}"
        else:
            then = "It is kept until the broker can take it."
        lost = "The tool has run, but its result" if phase == AFTER else "This turn"
        told = "" if phase == BEFORE else f"{lost} is not recorded by flowseal. {then} "
        return DENY, told + _cause(error)
    return decision, words


def _cause(error: Exception) -> str:
    if isinstance(error, FlowsealError):
        return str(error)
    what = error.strerror if isinstance(error, OSError) else type(error).__name__
    return f"flowseal's hook failed on this event ({what}). Check it: flowseal doctor"


def _stop(number: int, _: object) -> None:
    _hold_signals()
    if number != signal.SIGALRM:
        raise FlowsealError("flowseal's hook was interrupted. Try again.")
    raise FlowsealError(
        f"flowseal had no answer within {ANSWER_SECONDS} seconds. "
        "Try again, or ask the user to run: flowseal status"
    )


def _hold_signals() -> None:
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)


def _say(reply: JsonObject, failure: str = "") -> int:
    try:
        with open(1, "w", closefd=False) as out:
            print(json.dumps(reply), file=out)
        os.write(2, f"{failure}\n".encode(errors="replace") if failure else b"")
    except OSError:
        return _BLOCKS
    return _BLOCKS if failure else 0
