"""Finds damage that an engine's own checks pass over. No message quotes what it found."""

import json

from flowseal.state.spelling import record_digest

# Text is read as bytes throughout, since an error in decoding it would quote it.
RECORD = (
    "SELECT records.id, digest, CAST(spelling AS BLOB), readable, CAST(text AS BLOB) "
    "FROM records LEFT JOIN labels ON labels.id = label"
)


def is_whole(digest: bytes, spelling: bytes | None, readable: object, text: bytes | None) -> bool:
    """Whether a record's label and text are those that were stored. An erased one has no digest."""
    if spelling is None or text is None or readable not in (0, 1):
        return False
    return not (text or readable) or digest == record_digest(spelling, bool(readable), text)


def texts_in(stored: bytes | None) -> tuple[str, ...] | None:
    """What was sent in one call, or None if it is damaged."""
    try:
        texts = json.loads(stored or b"")
    except (ValueError, RecursionError):
        return None
    is_sound = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
    return tuple(texts) if is_sound else None
