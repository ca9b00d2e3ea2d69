"""Finds damage that an engine's own checks pass over. No message quotes what it found."""

import json

from flowseal.state.packing import unpacked
from flowseal.state.spelling import record_digest

# Text is read as bytes throughout, since an error in decoding it would quote it.
RECORD = (
    "SELECT records.id, digest, CAST(spelling AS BLOB), readable, CAST(text AS BLOB) "
    "FROM records LEFT JOIN labels ON labels.id = label"
)
# These are checked when they are first needed, so that they do not slow the start.
IS_PACKED = "typeof(text) = 'blob'"


def whole_text(
    digest: bytes, spelling: bytes | None, readable: object, stored: bytes | None
) -> bytes | None:
    """None, unless a record's label and text are as they were. An erased one has no digest."""
    if spelling is None or (text := unpacked(stored)) is None or readable not in (0, 1):
        return None
    is_whole = not (text or readable) or digest == record_digest(spelling, bool(readable), text)
    return text if is_whole else None


def texts_in(stored: bytes | None) -> tuple[str, ...] | None:
    """What was sent in one call, or None if it is damaged."""
    try:
        texts = json.loads(stored or b"")
    except (ValueError, RecursionError):
        return None
    is_sound = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
    return tuple(texts) if is_sound else None
