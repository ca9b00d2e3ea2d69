"""Recognises content that is not text, such as an image, however it is written down."""

import codecs
import re
from collections.abc import Callable

from flowseal.declassify import decoding

LONGEST_OPAQUE = 384  # bytes; above a 2,048-bit signature and the ids that URLs carry

_MAGIC = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|%PDF-|PK\x03\x04|\x1f\x8b\x08|\x78[\x01\x9c\xda]|BZh[1-9]1AY"
    rb"|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|RIFF.{4}(?:WEBP|WAVE|AVI )|II\*\x00|MM\x00\*"
    rb"|BM.{4}\x00{4}|\x00{3}.ftyp|OggS\x00|\x7fELF",
    re.DOTALL,
)
_RUN = re.compile(r"(?:[\w+/-]{40,}+[ \t]*\r?\n[ \t]*)++[\w+/-]*+|[\w+/-]{24,}+", re.ASCII)
_HEX = re.compile(r"(?:[0-9A-Fa-f]{2}[ :]?+){16,}+")
_WRAPPED_HEX = re.compile(r"[0-9A-Fa-f\s]+")
_BASE32 = re.compile(r"[A-Z2-7\s]+|[a-z2-7\s]+")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f-\x9f\ufffd]")
_INVISIBLE_CODE = re.compile("[\u200b-\u200f\u2060-\u2064\ufeff]{32,}")
_WINDOW = 1024  # characters; each is tested, so text around a binary part does not hide it


def _opaque(run: str, decode: Callable[[str, int], bytes], offsets: int) -> bool:
    if _MAGIC.match(decode(run[:64], 0)):
        return True
    for start in range(0, len(run), _WINDOW // 2):
        window = run[start : start + _WINDOW]
        if len(data := decode(window, 0)) <= LONGEST_OPAQUE or len(set(data)) < 32:
            continue  # too short, or too repetitive to carry a picture
        rotated = codecs.encode(window, "rot13")
        ways = (window, window[::-1], rotated, rotated[::-1])
        readings = (decode(way, skip) for way in ways for skip in range(offsets))
        if not any(decoding.is_text(decoding.loosely(data)) for data in readings):
            return True
    return False


def _run_is_binary(run: str) -> bool:
    if _WRAPPED_HEX.fullmatch(run):
        # One to a line, these are as likely to be checksums as a dump.
        return bool(_MAGIC.match(decoding.from_hex(run[:64])))
    if _BASE32.fullmatch(run) and re.search("[2-7]", run):
        return _opaque(run, decoding.from_base32, 8)
    # Words run together, and paths, have far fewer capitals than base64 has.
    capitals = len(re.findall("[A-Z]", run))
    return capitals * 4 > len(run) and _opaque(run, decoding.from_base64, 4)


def holds_binary(text: str) -> bool:
    controls = len(_CONTROL.findall(text))
    if controls >= 16 and controls * 10 > len(text):
        return True
    if any(len(set(run)) > 1 for run in _INVISIBLE_CODE.findall(text)):
        return True
    return any(map(_run_is_binary, _RUN.findall(text))) or any(
        _opaque(run, decoding.from_hex, 2) for run in _HEX.findall(text)
    )
