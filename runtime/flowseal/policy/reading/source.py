"""Reads a policy file as people save it, within limits, and parses the TOML."""

import json
import os
import re
import stat
import tomllib
from pathlib import Path
from typing import Any

from flowseal.policy.reading.lines import first_line_deeper_than
from flowseal.policy.reading.problems import PolicyError, Problem

MAX_BYTES = 1 << 20
MAX_NESTING = 16

_POSITION = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")


def read_text(path: Path) -> str:
    data = _read_bytes(path)
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        cause = "this line is neither UTF-8 nor UTF-16 text. Save the file as UTF-8."
        raise _refusal(path, line, cause) from None
    return re.sub(r"\r{1,2}\n|\r", "\n", text.lstrip("\ufeff"))


def parse_toml(path: Path, text: str) -> dict[str, Any]:
    # tomllib recurses on brackets, and is quadratic in the parts of a dotted key.
    if line := first_line_deeper_than(MAX_NESTING, text):
        cause = f"this nests deeper than {MAX_NESTING} levels. Close or remove the extra levels."
        raise _refusal(path, line, cause)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        position = _POSITION.search(str(error))
        cause = _POSITION.sub("", str(error))[:200]
        lines = text.rstrip("\n").split("\n")
        line = min(int(position[1]), len(lines)) if position and position[1] else len(lines)
        column = f" at column {position[2]}" if position and position[2] else ""
        fix = _syntax_fix(cause, lines[line - 1])
        raise _refusal(path, line, f"not valid TOML{column}: {cause}. {fix}") from None
    except ValueError:
        digits = re.search(r"[0-9_]{600}", text)
        line = text.count("\n", 0, digits.start() if digits else 0) + 1
        raise _refusal(path, line, "this number is too long. Write a smaller one.") from None


def _read_bytes(path: Path) -> bytes:
    name_one = "Name a policy file with --policy or FLOWSEAL_POLICY."
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise _refusal(path, None, f"this is not a regular file. {name_one}")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        cause = "there is no such file. Write a policy there, or name one with --policy."
        raise _refusal(path, None, cause) from None
    except OSError as error:
        cause = f"cannot be read: {error.strerror}. Check the path and its permissions."
        raise _refusal(path, None, cause) from None
    if len(data) > MAX_BYTES:
        raise _refusal(path, None, f"is larger than a policy may be, 1 MiB. {name_one}")
    return data


def _syntax_fix(cause: str, line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d\u201e]", line):
        return 'Replace the curly quotes with straight ones (").'
    if stray := next((c for c in line if not c.isprintable() and c != "\t"), None):
        return f"Remove the invisible character U+{ord(stray):04X}, or type a plain space."
    if "Cannot" in cause or "Duplicate" in cause:
        return "Each key and table may be given once; merge the two."
    if "\\" in line:
        return "Put text that holds a backslash in 'single quotes'."
    if "array" in cause:
        return "Put a comma between items, and end the list with ]."
    return 'Write `key = "text"` or `key = ["a", "b"]`, and close every quote and bracket.'


def _refusal(path: Path, line: int | None, message: str) -> PolicyError:
    return PolicyError([Problem(path, line, message)])
