"""Reads a benchmark's file, and says where it is wrong."""

import codecs
import json
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationError

from flowseal.evaluation.scenario import words
from flowseal.messages.errors import UsageError
from flowseal.wire.json import Json

MAX_BYTES = 64 << 20
WAY_OUT = "Use the file as its authors publish it; docs/testing.md says where."

_Shape = TypeVar("_Shape")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _tidy(text: str) -> str:
    text = text.encode(errors="replace").decode()
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _some(text: str) -> str:
    if not words(text):
        raise ValueError("it has no words")
    return text


Text = Annotated[str, AfterValidator(_tidy)]
Wording = Annotated[Text, AfterValidator(_some)]
Wordings = Annotated[
    list[Text],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(lambda texts: list(dict.fromkeys(filter(words, texts)))),
]


def read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise UsageError(f"{path} is not a file. Correct the path.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES >> 20} MiB. {WAY_OUT}")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Json:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: not JSON: {error.msg}. {WAY_OUT}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{path} is nested too deeply, or has a huge number. {WAY_OUT}") from None


def fitted(shape: type[_Shape], value: Json, path: Path, benchmark: str) -> _Shape:
    try:
        return TypeAdapter(shape).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in first["loc"])
        cause = "it should be an object" if first["type"] == "model_type" else first["msg"]
        raise UsageError(
            f"{path}: {place.lstrip('.')[:200] or 'the file'} does not fit {benchmark}'s format: "
            f"{cause}. {WAY_OUT}"
        ) from None
