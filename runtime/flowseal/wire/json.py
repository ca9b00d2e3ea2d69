"""JSON values as they cross flowseal's borders.

Whatever `loads` returns is safe to walk by recursion, and every string in it encodes as UTF-8.
"""

import json
import math
import re
from typing import Any

import orjson

Json = Any
JsonObject = dict[str, Any]

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_DEPTH = 100
# Parsing holds up the broker's event loop for a time that grows with this, not with the size.
MAX_PARTS = 4_000_000
MAX_DIGITS = 4000

TOO_LARGE = f"larger than {MAX_MESSAGE_BYTES >> 20} MiB"
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_ONE_KIND_OF_DIGIT = bytes.maketrans(b"123456789", b"000000000")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class OverLimit(ValueError):
    """The JSON is too large, too deep or has too many parts. The message never quotes it."""


def loads(data: bytes | str, *, lenient: bool = False) -> Json:
    """Parses JSON, keeping integers exact. A lone surrogate becomes U+FFFD.

    `lenient` also takes what careless programs write: invalid UTF-8 becomes U+FFFD, NaN and the
    infinities become null, and strings may hold raw control characters.
    """
    if isinstance(data, str):
        data = _encode(data)
    if len(data) > MAX_MESSAGE_BYTES:
        raise OverLimit(TOO_LARGE)
    _check_shape(data)
    # orjson silently rounds an integer that needs more than 64 bits, which takes 19 digits.
    if b"0" * 19 not in data.translate(_ONE_KIND_OF_DIGIT):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return _loads_slowly(data, lenient)


def leading_value(data: bytes) -> tuple[Json, bytes]:
    """The value that the data begins with, read leniently, and what follows it."""
    _check_shape(data)
    text = data.decode(errors="surrogateescape")
    try:
        _, end = json.JSONDecoder(strict=False, parse_int=len).raw_decode(text)
    except RecursionError:
        raise OverLimit(_TOO_DEEP) from None
    size = len(text[:end].encode(errors="surrogateescape"))
    return loads(data[:size], lenient=True), data[size:]


def dumps(value: Json) -> bytes:
    """Writes JSON on one line. A lone surrogate becomes U+FFFD."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        pass
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except RecursionError:
        raise OverLimit(_TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"not JSON: {error}") from None
    data = _encode(text)
    _check_shape(data)
    return data


def _encode(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def _check_shape(data: bytes) -> None:
    """Measures the text rather than the value, so that a bomb is refused before it is built."""
    few_parts = len(data) < MAX_PARTS or data.count(b",") < MAX_PARTS - 2 * MAX_DEPTH
    if few_parts and data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_ONE_KIND_OF_BRACKET, _NOT_STRUCTURE).replace(b'""', b"")
    structure = b"".join(marks.split(b'"')[::2]) if marks.count(b'"') < 2 * MAX_PARTS else marks
    if len(structure) >= MAX_PARTS:
        raise OverLimit(f"made of {MAX_PARTS:,} or more commas and brackets")
    brackets = structure.replace(b",", b"")
    # Closing what was left open makes an unfinished text measure as deep as a parser would go.
    brackets += b"]" * (brackets.count(b"[") - brackets.count(b"]"))
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    if b"[]" in brackets:
        raise OverLimit(_TOO_DEEP)


def _loads_slowly(data: bytes, lenient: bool) -> Json:
    def number(text: str) -> float | None:
        if math.isfinite(value := float(text)):
            return value
        if lenient:
            return None
        raise ValueError("not JSON: a number is infinite or NaN")

    try:
        text = data.decode("utf-8-sig", "replace" if lenient else "strict")
        value = json.loads(
            text, strict=not lenient, parse_int=_integer, parse_float=number, parse_constant=number
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error}") from None
    if _ESCAPED_SURROGATE.search(text):
        return json.loads(_encode(json.dumps(value, ensure_ascii=False)))
    return value


def _integer(text: str) -> int:
    if len(text) > MAX_DIGITS:
        raise OverLimit(f"holding an integer of more than {MAX_DIGITS} digits")
    return int(text)
