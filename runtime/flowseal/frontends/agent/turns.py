"""Reads one turn of a model from the bytes of a chat completion, streamed or whole. No I/O."""

import re
from dataclasses import dataclass, field

from flowseal.wire.json import MAX_MESSAGE_BYTES, TOO_LARGE, Json, JsonObject, dumps, loads

MAX_CALLS = 256

_LINE_END = re.compile(rb"[\r\n]")


class BadTurn(Exception):
    """The reply is no turn. `detail` is the endpoint's own words."""

    def __init__(self, problem: str, detail: str = "", *, passing: bool = True) -> None:
        super().__init__(problem)
        self.detail, self.passing = detail, passing


@dataclass(slots=True)
class Call:
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra_content: Json = None
    """A signature that Gemini wants back with the call."""


@dataclass(frozen=True, slots=True)
class Turn:
    text: str
    calls: tuple[Call, ...] = ()
    cut_short: bool = False
    """The model ran into its length limit or a content filter."""
    reasoning: str = ""
    """Thinking that some endpoints want back with the calls."""


@dataclass(slots=True)
class TurnReader:
    """The first byte tells a stream from a whole reply: endpoints mislabel both."""

    _unread: bytearray = field(default_factory=bytearray)
    _size: int = 0
    _streamed: bool | None = None
    _text: list[str] = field(default_factory=list)
    _reasoning: list[str] = field(default_factory=list)
    _calls: list[Call] = field(default_factory=list)
    _by_index: dict[int | None, Call] = field(default_factory=dict)
    _finish: str = ""
    done: bool = False

    def feed(self, data: bytes) -> str:
        """The text that these bytes add."""
        self._size += len(data)
        if self._size > MAX_MESSAGE_BYTES:
            raise BadTurn(f"sent a reply {TOO_LARGE}", passing=False)
        self._unread += data
        if self._streamed is None and (start := self._unread.lstrip()):
            self._streamed = not start.startswith(b"{")
        if not (self._streamed and _LINE_END.search(data)):
            return ""
        *lines, rest = _LINE_END.split(self._unread)
        self._unread = bytearray(rest)
        return "".join(map(self._line, lines))

    def finish(self) -> tuple[str, Turn]:
        """The text that `feed` has not yet given, and the whole turn."""
        if self._streamed:
            last = self._line(bytes(self._unread))
            if not (self._finish or self.done):
                raise BadTurn("broke off its reply, or sent no chat completion")
        else:
            last = self._event(bytes(self._unread), "message")
        cut_short = self._finish in ("length", "content_filter")
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        return last, Turn(text, tuple(self._calls), cut_short, reasoning)

    def _line(self, line: bytes) -> str:
        name, _, value = line.partition(b":")
        if self.done or name != b"data" or not value.strip():
            return ""
        self.done = value.strip() == b"[DONE]"
        return "" if self.done else self._event(bytes(value), "delta")

    def _event(self, data: bytes, key: str) -> str:
        try:
            event = _object(loads(data, lenient=True))
        except ValueError:
            raise BadTurn("sent a reply that is not JSON") from None
        if error := event.get("error"):
            raise BadTurn("reported an error", _text(_object(error).get("message") or error))
        choice = _object(next(iter(_list(event.get("choices"))), None))
        if key == "message" and not isinstance(choice.get(key), dict):
            raise BadTurn("sent a reply that is no chat completion")
        self._finish = _text(choice.get("finish_reason")) or self._finish
        if self._finish == "error":
            raise BadTurn("reported an error")
        part = _object(choice.get(key))
        for piece in _list(part.get("tool_calls")):
            self._add_to_call(_object(piece), whole=key == "message")
        self._reasoning.append(_text(part.get("reasoning_content")))
        content = part.get("content") or part.get("refusal")
        if isinstance(content, list):
            content = "".join(_text(_object(one).get("text")) for one in content)
        self._text.append(_text(content))
        return self._text[-1]

    def _add_to_call(self, piece: JsonObject, *, whole: bool) -> None:
        index = piece.get("index") if isinstance(piece.get("index"), int) else None
        function = _object(piece.get("function"))
        number, name = _text(piece.get("id")), _text(function.get("name"))
        call = self._by_index.get(index)
        # Some endpoints number no call, or number them all 0.
        another = call and name and call.name and (number != call.id if number else index is None)
        if call is None or whole or another:
            if len(self._calls) == MAX_CALLS:
                raise BadTurn(f"asked for more than {MAX_CALLS} calls at once", passing=False)
            call = self._by_index[index] = Call()
            self._calls.append(call)
        call.id = call.id or number
        call.name += name if name != call.name else ""
        call.arguments += _text(function.get("arguments"))
        call.extra_content = piece.get("extra_content", call.extra_content)


def _object(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def _text(value: Json) -> str:
    return value if isinstance(value, str) else "" if value is None else dumps(value).decode()
