"""Puts into a result the scratch files that it names, since no client can open those.

As part of the result they get its label, and the server needs no folder of the user's.
"""

from __future__ import annotations

import base64
import mimetypes
import os
import re
import stat
from itertools import islice
from urllib.parse import quote

from .checking import JsonObject

MOST_BYTES = 8 << 20  # of files, in one result
MOST_MENTIONS = 200  # looked up for one result
_SHORT_BYTES = 64 << 10  # a longer report or download is attached, to spare the model's context
_ALWAYS_TEXT = (".yml", ".yaml", ".log", ".txt", ".md")
_IMAGES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".webp": "image/webp",
}
_START = re.compile(r"""(?<![^\s("'])/(?=\w)""")
_END = re.compile(r"""[\s)"'#,]|\.?$""")
_LINES = re.compile(r"#L(\d{1,9})(?:-L(\d{1,9}))?")
_LONGEST_PATH = 400


class SavedFiles:
    """`scratch` is any folder on the scratch disk. Nothing under `but` is the server's."""

    def __init__(self, scratch: str, *, as_images: bool, but: str) -> None:
        self._device, self._as_images, self._but = os.stat(scratch).st_dev, as_images, but
        self._roots = (f"{scratch}/", os.path.expanduser("~/"))

    def included(self, content: list[JsonObject]) -> list[JsonObject]:
        self._room, self._mentions = MOST_BYTES, MOST_MENTIONS
        self._given: set[str] = set()
        self._blocks = [dict(block) for block in content]
        for block in self._blocks[:]:
            if block["type"] == "text":
                block["text"] = "\n".join(map(self._line, block["text"].split("\n")))
        return self._blocks

    def _line(self, line: str) -> str:
        """With each such file called by its bare name, and its text below."""
        said, below, done = "", [], 0
        for start in (found.start() for found in _START.finditer(line)):
            if start < done or not (path := self._file_at(line, start)):
                continue
            lines = _LINES.match(line, start + len(path))
            before, done = line[done:start], lines.end() if lines else start + len(path)
            if before.endswith("](") and line.startswith(")", done):
                before, done = f"{before[:-2].replace('[', '', 1)}: ", done + 1
            said += before + os.path.basename(path)
            if path not in self._given:
                self._given.add(path)
                below.append(self._give(path, lines))
        return "\n".join([said + line[done:], *below])

    def _file_at(self, line: str, start: int) -> str | None:
        """A name may hold spaces and brackets, so the longest that exists is taken."""
        if not (line.startswith(self._roots, start) and self._mentions):
            return None
        self._mentions -= 1
        rest = line[start : start + _LONGEST_PATH]
        for end in reversed([found.start() for found in _END.finditer(rest)]):
            try:
                status = os.lstat(path := rest[:end])
            except (OSError, ValueError):
                continue
            # A file in a listed path is the user's, and exists for the client as it is.
            is_saved = stat.S_ISREG(status.st_mode) and status.st_dev == self._device
            if is_saved and os.path.realpath(path) == path and not path.startswith(self._but):
                return path
        return None

    def _give(self, path: str, lines: re.Match[str] | None) -> str:
        try:
            with open(path, "rb") as file:
                if lines:
                    first, last = max(int(lines[1]), 1), int(lines[2] or lines[1])
                    data = b"".join(islice(file, first - 1, last))
                else:
                    data = file.read(self._room + 1)
        except OSError as error:
            return f"(flowseal cannot read that file: {error.strerror}.)"
        if len(data) > self._room:
            return f"(flowseal left that file out: a result holds {MOST_BYTES >> 20} MiB of files.)"
        self._room -= len(data)
        suffix, encoded = os.path.splitext(path)[1].lower(), base64.b64encode(data).decode()
        if suffix in _IMAGES and self._as_images:
            if not any(block.get("data") == encoded for block in self._blocks):
                self._blocks.append({"type": "image", "data": encoded, "mimeType": _IMAGES[suffix]})
        elif suffix in _ALWAYS_TEXT or (len(data) <= _SHORT_BYTES and _is_text(data)):
            text = data.decode(errors="replace").removesuffix("\n")
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}{'yaml' if suffix == '.yml' else ''}\n{text}\n{fence}"
        else:
            kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
            uri = f"attachment:{quote(os.fsencode(os.path.basename(path)))}"
            resource = {"uri": uri, "mimeType": kind, "blob": encoded}
            self._blocks.append({"type": "resource", "resource": resource})
        return "(It is attached to this result, and is not on your disk.)"


def _is_text(data: bytes) -> bool:
    return b"\0" not in data and data.decode(errors="ignore").encode() == data
