"""Reads the JSON lines that `flowseal declassify` judges."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import BinaryIO, TextIO

LONGEST_LINE = 128 << 20  # characters

_SHAPE = '{"id": "1", "records": [{"owner": "Ann", "text": "..."}], "text": "..."}'
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    id: object
    records: tuple[tuple[str | None, str], ...]  # each owner and text
    text: str
    questions: tuple[str, ...] = ()
    already_sent: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class BadLine:
    line: int
    id: object
    problem: str


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back. A pipe cannot seek, and may peek too few."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head, self._rest = head, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data, self._head = self._head or self._rest.read1(len(buffer)), b""
        buffer[: len(data)] = data
        return len(data)


def _as_text(stream: io.BufferedIOBase) -> TextIO:
    head = stream.read(2)
    whole: BinaryIO = io.BufferedReader(_Rejoined(head, stream), 1 << 16)
    if head == b"\x1f\x8b":
        return _as_text(gzip.GzipFile(fileobj=whole))
    if head in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return io.TextIOWrapper(whole, "utf-16")
    return io.TextIOWrapper(whole, "utf-8", "surrogateescape")


def read_rows(stream: io.BufferedIOBase) -> Iterator[Row | BadLine]:
    """One for each line that is not blank, as soon as the line has arrived."""
    number = 1
    try:
        text = _as_text(stream)
        for number in count(1):
            if not (line := text.readline(LONGEST_LINE + 1)):
                return
            if len(line) > LONGEST_LINE:
                while line and not line.endswith("\n"):
                    line = text.readline(1 << 20)
                yield BadLine(number, None, f"is over {LONGEST_LINE:,} characters. Split it.")
            # Files joined with `cat` have a byte-order mark on any line. DOS ends one with ^Z.
            elif line := line.strip().strip("\ufeff\x1a").strip():
                yield parse_row(number, line)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        yield BadLine(number, None, f"and what follows cannot be read: {error}.")


def parse_row(number: int, line: str) -> Row | BadLine:
    name = None
    try:
        fields = _object(line)
        name = _id(fields.get("id"))
        if not line.isascii() and _UNDECODED.search(line):
            raise ValueError("is not UTF-8. Save the file as UTF-8.")
        if not isinstance(text := fields.get("text"), str):
            raise ValueError(f'needs "text", a string. A row looks like {_SHAPE}.')
        if not isinstance(records := fields.get("records"), list):
            raise ValueError(f'needs "records", a list. A row looks like {_SHAPE}.')
        context = (_strings(fields, key) for key in ("questions", "already_sent"))
        return Row(number, name, tuple(map(_record, count(), records)), text, *context)
    except ValueError as error:
        return BadLine(number, name, str(error))


def _object(line: str) -> dict[str, object]:
    try:
        fields = json.loads(line, strict=False, object_pairs_hook=_unambiguous)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"is not JSON ({error.msg.removesuffix(' at')} at column {error.colno}). "
            "Put one whole object on each line."
        ) from None
    except RecursionError:
        raise ValueError("is nested too deeply. Remove the extra fields.") from None
    if not isinstance(fields, dict):
        raise ValueError(f"is not an object. Put one on each line, like {_SHAPE}.")
    return fields


def _unambiguous(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        for key in ("text", "records", "questions", "already_sent"):
            if keys.count(key) > 1:
                raise ValueError(f'has "{key}" twice in one object. Keep one.')
    return fields


def _id(value: object) -> object:
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        raise ValueError('has an "id" that JSON cannot carry back. Use a string.') from None
    return value


def _record(position: int, record: object) -> tuple[str | None, str]:
    if isinstance(record, dict):
        owner, text = record.get("owner"), record.get("text")
        if isinstance(text, str) and (owner is None or isinstance(owner, str)):
            return owner, text
    raise ValueError(f'has a bad records[{position}]. Write {{"owner": "Ann", "text": "..."}}.')


def _strings(fields: dict[str, object], key: str) -> tuple[str, ...]:
    value = fields.get(key)
    items = [] if value is None else [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError(f'has a bad "{key}". Give a list of strings, oldest first.')
    return tuple(items)
