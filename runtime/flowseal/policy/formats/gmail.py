"""A message, a batch, a thread or a search, as workspace-mcp prints them.

The server says how many messages there are before any of them speaks, and no message can remove a
true separator. So if the separators are as many as that, all are true. Within a message, the server
always prints a certain line last in the head: if the body holds one, the head may have been cut
short by a forged one (see `headers`). Any other imitation, such as a quoted mail, is just body.
"""

import base64
import re
from collections.abc import Callable

from flowseal.policy.formats.headers import BODY, has_field, head_and_body, read_headers
from flowseal.wire.json import Json, JsonObject

_ABSENT = "[not present in Gmail response]"
_MARKER = re.compile(r"^--- (?:BODY|RAW MIME|FULL MESSAGE(?: EXPORT)?) ---$", re.MULTILINE)
_BATCH = re.compile(r"Retrieved (\d{1,9}) messages:\n\n")
_IN_BATCH = re.compile(r"\n---\n\n(?=Message ID: |⚠️ Message )")
_THREAD = re.compile(r"Thread ID: (.*)\nSubject: (.*)\nMessages: (\d{1,9})\n")
_IN_THREAD = re.compile(r"\n=== Message \d+ ===(?=\n)")
_SEARCH = re.compile(r"Found (\d{1,9}) messages matching '.*':\n\n📧 MESSAGES:")
_IN_SEARCH = re.compile(r"\n  \d+\. (?=Message ID: )")
_USAGE = "\n\n💡 USAGE:\n"
_SOURCE = ("--- RAW MIME ---", "--- FULL MESSAGE ---")
_RAW_FIELD = re.compile(r"([!-9;-~]++):([^\r\n\0]*+)")
_ADDRESSING = re.compile(r"(?:resent-|apparently-)?(?:to|cc|bcc)", re.IGNORECASE)


def read_gmail(text: str) -> list[Json]:
    """An object for each message, with its fields and `body`. What cannot be read stays text."""
    if start := _BATCH.match(text):
        parts = _counted(_IN_BATCH.split(text[start.end() :]), start[1])
        return [_or_text(_in_batch, part) for part in parts]
    if start := _THREAD.match(text):
        return _thread(start, text[start.end() :])
    if start := _SEARCH.match(text):
        entries, usage, advice = text[start.end() :].rpartition(_USAGE)
        parts = _after_separators(_IN_SEARCH, entries, start[1])
        return [*(_or_text(_in_search, part) for part in parts), start[0] + usage + advice]
    fields, body = head_and_body(text)
    # A thread whose subject holds a forged head comes here too, and starts otherwise.
    if not (text.startswith("Subject: ") and _MARKER.match(body)) or _MARKER.findall(body)[1:]:
        raise ValueError("not one message")
    return [_message(fields, body)]


def addressees(raw: str) -> list[Json]:
    """The recipient fields of a mail in base64url, as Gmail is sent it. Raises ValueError."""
    mail = base64.b64decode(raw + "=" * (-len(raw) % 4), altchars="-_", validate=True)
    head = re.sub(r"\r\n(?=[ \t])", "", mail.partition(b"\r\n\r\n")[0].decode())
    lines = head.split("\r\n")
    fields = [field for line in lines if (field := _RAW_FIELD.fullmatch(line))]
    if len(fields) < len(lines):
        raise ValueError("a line of the head is no field")
    return [field[2] for field in fields if _ADDRESSING.fullmatch(field[1])]


def _thread(start: re.Match[str], text: str) -> list[Json]:
    parts = _after_separators(_IN_THREAD, text, start[3])
    first, *others = (_or_text(_in_thread, part[1:]) for part in parts)
    if isinstance(first, dict) and first.keys().isdisjoint({"Thread ID", "Subject"}):
        return [{"Thread ID": start[1], "Subject": start[2], **first}, *others]
    return [first, *others, start[0]]


def _after_separators(separator: re.Pattern[str], text: str, count: str) -> list[str]:
    before, *parts = separator.split(text)
    if before or not parts:
        raise ValueError("text before the first message")
    return _counted(parts, count)


def _counted(parts: list[str], count: str) -> list[str]:
    if len(parts) != int(count):
        raise ValueError("a message imitates a separator")
    return parts


def _or_text(read: Callable[[str], JsonObject], part: str) -> Json:
    try:
        return read(part)
    except ValueError:
        return part


def _in_batch(part: str) -> JsonObject:
    return _ending_with(part, "Web Link")


def _in_thread(part: str) -> JsonObject:
    # Message-ID follows Cc, and so shows a Cc that was cut short to hide a recipient.
    return _ending_with(part, "Cc", "Message-ID")


def _in_search(part: str) -> JsonObject:
    return read_headers(part.replace("\n     ", "\n"))


def _ending_with(part: str, last: str, *later: str) -> JsonObject:
    fields, body = head_and_body(part)
    if last not in fields or has_field(body, (last, *later)):
        raise ValueError("the head may have been cut short")
    return _message(fields, body)


def _message(fields: dict[str, str], body: str) -> JsonObject:
    if body.startswith(_SOURCE) and has_field(body, ["Bcc", "Resent-Bcc"]):
        raise ValueError("the source shows recipients who were hidden from the others")
    return {**{name: value for name, value in fields.items() if value != _ABSENT}, BODY: body}
