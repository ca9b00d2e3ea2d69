"""Finds the names of form fields in a query, or in a body as it streams past. No I/O."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote_to_bytes

from flowseal.egress.web.fields import FORM, PLAIN_CHARSETS, check_readable, is_json, media_type
from flowseal.egress.web.heads import Refused, Request

# Is given a field's name and the start of its value, and may raise Refused.
Check = Callable[[str, bytes], None]

_OVERLAP = 8192
_FORM_FIELD = re.compile(rb"[&;](?:(?:[+ ]|%20){64}|([^=&;]{1,512})=([^&;]{0,512}))")
_PART = re.compile(
    rb"\ncontent-disposition(?:(.{0,4096}?)\n\r?\n([^\r\n]{0,512})|.{4100})",
    re.IGNORECASE | re.DOTALL,
)
_PART_NAME = re.compile(rb"\bname\*?\s*=\s*(?:[\w-]*'\w*')?[\"']?([^\"';\r\n]*)", re.IGNORECASE)
# Laravel takes `_method` from JSON too. No other key is looked for there.
_JSON_METHOD = re.compile(
    b'"%b"(?:\\s{0,64}:|\\s{64})' % b"".join(rb"(?:%c|\\u(?i:%04x))" % (c, c) for c in b"_method")
)


class Watch:
    """Puts the query's fields to the checks at once, and the body's as it is fed."""

    def __init__(self, request: Request, checks: Sequence[Check]) -> None:
        self._checks = checks
        self._tail = b"&"
        self._scan: Callable[[bytes, int], None] | None = None
        self.declared = False
        """Whether the request says that its body has fields."""
        if not checks:
            return
        self._form(b"&" + request.query, -1)
        if request.length == 0:
            return
        media = media_type(request.header("content-type"))
        if media in (FORM, "multipart/form-data"):
            # The names looked for are ASCII, and Java labels its forms as Latin-1.
            check_readable(request, (*PLAIN_CHARSETS, "iso-8859-1"))
        # Rack reads a POST with no type as a form.
        if media == FORM or (not media and request.method == "POST"):
            self._scan = self._form
        elif media.startswith("multipart/"):
            self._scan = self._parts
        elif is_json(media) and request.method == "POST":
            self._scan = self._json
        self.declared = bool(media and self._scan)

    def feed(self, data: bytes, *, last: bool) -> None:
        if self._scan:
            text = self._tail + data
            # A field that runs to the end may go on, so it is judged with the next piece.
            self._scan(text, -1 if last else len(text))
            self._tail = text[-_OVERLAP:]

    def _form(self, text: bytes, unfinished: int) -> None:
        for field in _FORM_FIELD.finditer(text):
            if field[1] is None:
                raise Refused("the name of a form field is padded with spaces")
            if field.end() != unfinished:
                self._check(field[1], unquote_to_bytes(field[2]))

    def _parts(self, text: bytes, unfinished: int) -> None:
        for part in _PART.finditer(text):
            if part[1] is None:
                raise Refused("a part of its body has over 4 KiB of headers")
            if part.end() != unfinished:
                for name in _PART_NAME.findall(part[1]):
                    self._check(name.replace(b"\\", b""), part[2])

    def _json(self, text: bytes, unfinished: int) -> None:
        if _JSON_METHOD.search(text):
            self._check(b"_method", b"")

    def _check(self, spelled: bytes, value: bytes) -> None:
        # As PHP reads a name: dots are underscores, and it ends at a bracket or a NUL.
        name = unquote_to_bytes(spelled.replace(b"+", b" ")).decode("latin-1").lower()
        name = name.strip().lstrip("[").replace(".", "_").replace("-", "_")
        name = re.split(r"[\[\]\0]", name, maxsplit=1)[0]
        for check in self._checks:
            check(name, value)
