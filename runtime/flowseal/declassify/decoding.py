"""Undoes encodings. Each decoder takes one pass, and returns nothing if it finds nothing."""

import base64
import binascii
import contextlib
import html
import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

_ESCAPE = re.compile(
    r"(?P<percent>(?:%[0-9A-Fa-f]{2})+)"
    r"|(?P<entity>&#[0-9]{1,10};?|&#[xX][0-9A-Fa-f]{1,8};?|&[A-Za-z][A-Za-z0-9]{1,31};)"
    r"|(?P<hex>(?:\\x[0-9A-Fa-f]{2})+)"
    r"|(?P<octal>(?:\\[0-3][0-7]{2})+)"
    r"|(?P<units>(?:[\\%]u[0-9A-Fa-f]{4})+)"
    r"|(?:\\U(?=[0-9A-Fa-f]{8})|\\[ux]\{|U\+(?=[0-9A-F]{4}))(?P<point>[0-9A-Fa-f]{1,8})\}?"
    r"|(?P<letter>\\[nrt]|(?:\\\\)+)"
)
_QUOTED = re.compile(r"(?:=[0-9A-F]{2})+|(?:=[0-9a-f]{2}){2,}")
_SOFT_BREAK = re.compile(r"=\r?\n")
_ANY_ESCAPE = re.compile(
    rf"(?=[%&\\U=])(?:{_ESCAPE.pattern}|{_QUOTED.pattern}|{_SOFT_BREAK.pattern})"
)
_MARGIN = 160
_TAG = re.compile(r"</?[A-Za-z][^<>]{0,500}>|<!--[^<>]{0,500}-->")
_BLOCK_TAG = re.compile(r"</?(?:p|br|div|li|tr|td|h[1-6])\b", re.IGNORECASE)
_SMUGGLED = re.compile("[\U000e0020-\U000e007e]+|[\ufe00-\ufe0f\U000e0100-\U000e01ef]{2,}")
_SYMBOL_FOR_LETTER = re.compile(r"(?<=[A-Za-z])[@$!|]{1,2}(?=[A-Za-z])(?![A-Za-z0-9-]{1,63}\.\w)")

_BASE64_RUN = re.compile(r"(?:[\w+/-]{40,}+[ \t]*\r?\n[ \t]*)++[\w+/-]*+|[\w+/-]{4,}+", re.ASCII)
_ORDINARY = re.compile(r"(?:(?:[A-Z]?[a-z]++|[A-Z]++|[0-9]++)(?:[_+/-]++|$))++")
_DIGITS_RUN = re.compile(r"(?<![0-9])(?:[0-9]{2,8}[ ,;]{1,2}){3,}+(?:[0-9]{2,8})?")
_BITS_RUN = re.compile(r"(?<![0-9])[01]{32,}+")
_BASE85_RUN = re.compile(r"(?<!\S)[!-~]{10,4096}+(?!\S)")
_BASE64_TOKEN = r"(?:[\w+/-]{4}){0,8}(?:[\w+/-]{4}|[\w+/-]{3}=|[\w+/-]{2}==)"
_BASE64_TOKENS = re.compile(
    rf"(?<!\S){_BASE64_TOKEN}(?:[ ,\n]{{1,2}}{_BASE64_TOKEN}(?![\w=]))++|^[\w+/-]{{4}}$",
    re.ASCII | re.MULTILINE,
)
_HEX_RUN = re.compile(r"(?:(?:0[xX])?+[0-9A-Fa-f][\s:,._-]{0,3}+){6,}+")
_NOT_TEXT = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffd"
_STRETCH = re.compile(f"[^{_NOT_TEXT}]{{7,}}")
_JUNK = re.compile(f"[{_NOT_TEXT}]")

_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"


def _all_but(kept: bytes) -> bytes:
    return bytes(set(range(256)) - set(kept))


_BASE64 = (
    bytes.maketrans(b"-_", b"+/"),
    _all_but(_LETTERS + _LETTERS.lower() + b"0123456789+/-_"),
)
_BASE32 = (
    bytes.maketrans(_LETTERS + b"234567", b"0123456789" + _LETTERS[:22]),
    _all_but(_LETTERS + b"234567"),
)
_NOT_HEX = _all_but(b"0123456789abcdef")


def _as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        # Valid UTF-8 stays whole; each other byte is read as Latin-1.
        escaped = data.decode(errors="surrogateescape")
        return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), escaped)


def _unescape(match: re.Match[str]) -> str:
    found = match[match.lastgroup or 0]
    match match.lastgroup:
        case "percent":
            return _as_text(unquote_to_bytes(found))
        case "entity":
            return html.unescape(found)
        case "hex":
            return _as_text(bytes.fromhex(found.replace("\\x", "")))
        case "octal":
            return _as_text(bytes(int(digits, 8) for digits in found.split("\\")[1:]))
        case "units":
            return bytes.fromhex(re.sub(r"[\\%]u", "", found)).decode("utf-16-be", "replace")
        case "point":
            return chr(int(found, 16)) if int(found, 16) <= 0x10FFFF else " "
    # A long row of backslashes is not halved again and again, as if each pair were a level.
    return {"t": "\t", "n": "\n", "r": "\n"}.get(found[1], found[: min(4, len(found) // 2)])


def count_escapes(text: str) -> int:
    """How many characters are in escapes: the more, the likelier that this is the right way up."""
    return sum(len(match[0]) for match in _ANY_ESCAPE.finditer(text) if not match["letter"])


def around_escapes(text: str) -> list[slice]:
    """The parts that undoing escapes would change, with enough around them to hold a sentence."""
    parts: list[slice] = []
    for match in _ANY_ESCAPE.finditer(text):
        start = max(0, match.start() - _MARGIN)
        if parts and start <= parts[-1].stop:
            start = parts.pop().start
        parts.append(slice(start, match.end() + _MARGIN))
    return parts


def unescaped(text: str) -> Iterator[str]:
    """Percent, HTML and backslash escapes; then, apart, quoted-printable, which URLs resemble."""
    if (decoded := _ESCAPE.sub(_unescape, text)) != text:
        yield decoded
    joined = _SOFT_BREAK.sub("", text)
    decoded = _QUOTED.sub(lambda run: _as_text(bytes.fromhex(run[0].replace("=", ""))), joined)
    if decoded != text:
        yield decoded


def unmarked(text: str) -> str:
    """The text without HTML tags, and with letters for the symbols in words like `p@ss`."""
    text = _TAG.sub(lambda tag: "\n" if _BLOCK_TAG.match(tag[0]) else "", text)
    return _SYMBOL_FOR_LETTER.sub(lambda m: m[0].translate(str.maketrans("@$!|", "asil")), text)


def smuggled(text: str) -> Iterator[str]:
    """What invisible tag characters and variation selectors spell: alone, and where they stand."""

    def byte(code: int) -> int:
        if code < 0xFE10:
            return code - 0xFE00
        return code - 0xE0000 if code < 0xE0100 else code - 0xE0100 + 16

    def spelled(run: str) -> str:
        return _as_text(bytes(byte(ord(char)) for char in run))

    if runs := _SMUGGLED.findall(text):
        yield spelled("".join(runs))
        yield _SMUGGLED.sub(lambda run: spelled(run[0]), text)


def from_base64(text: str, skip: int = 0) -> bytes:
    digits = text.encode().translate(*_BASE64)[skip:]
    return binascii.a2b_base64(digits[: len(digits) - (len(digits) % 4 == 1)] + b"==")


def from_base32(text: str, skip: int = 0) -> bytes:
    digits = text.upper().encode().translate(*_BASE32)[skip:]
    size, spare = divmod(len(digits) * 5, 8)
    return (int(digits or b"0", 32) >> spare).to_bytes(size)


def from_hex(text: str, skip: int = 0) -> bytes:
    digits = text.lower().encode().replace(b"0x", b"").translate(None, _NOT_HEX)[skip:]
    return binascii.a2b_hex(digits[: len(digits) & ~1])


def _from_numbers(run: str) -> Iterator[bytes]:
    numbers = re.findall("[0-9]+", run)
    for base in (2, 10):
        with contextlib.suppress(ValueError):
            yield bytes(int(number, base) for number in numbers)


def _from_base85(run: str) -> Iterator[bytes]:
    for decode in (base64.b85decode, base64.a85decode):
        with contextlib.suppress(ValueError):
            yield decode(run.removeprefix("<~").removesuffix("~>"))


def word_by_word(text: str) -> Iterator[str]:
    """Rows of words that were put in base64 one at a time, most being too short to stand out."""
    for run in _BASE64_TOKENS.findall(text):
        tokens = (t for t in re.split("[ ,\n]+", run) if not (t.isalpha() and t[1:].islower()))
        decoded = " ".join(filter(is_text, (loosely(from_base64(token)) for token in tokens)))
        if len(decoded) > 2:
            yield decoded


def loosely(data: bytes) -> str:
    """Bytes as text, with U+FFFD for what is not. Dropping NULs reads most of UTF-16 too."""
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return data.decode("utf-16", "replace")
    return data.replace(b"\0", b"").decode(errors="replace")


def is_text(decoded: str) -> bool:
    """Whether this is text, allowing for a few accents in an encoding other than UTF-8."""
    return len(_JUNK.findall(decoded, 0, 4096)) * 12 <= min(len(decoded), 4096)


def delimited(text: str, shortest: int) -> list[str]:
    """The texts, of `shortest` characters or more, that runs of base64, base32 or hex are."""
    candidates: list[bytes] = []
    for run in dict.fromkeys(_BASE64_RUN.findall(text)):
        if run.isalpha() and run[1:].islower() and len(run) < 16:
            continue
        pieces = re.split(r"[/_+\s-]", run) if len(run) < 512 else run.split()
        for piece in {run, *pieces}:
            if len(piece) <= shortest:
                continue
            if not _ORDINARY.fullmatch(piece):
                candidates.append(from_base64(piece))
            if (piece.isupper() or piece.islower()) and not re.search("[0189_+/-]", piece):
                candidates.append(from_base32(piece))
    for run in _HEX_RUN.findall(text):
        if len(run) >= 2 * shortest:
            candidates += map(from_hex, {run, *run.split()})
    for run in _DIGITS_RUN.findall(text):
        candidates += _from_numbers(run)
    for run in _BITS_RUN.findall(text):
        candidates.append((int(run, 2) >> len(run) % 8).to_bytes(len(run) // 8))
    for run in _BASE85_RUN.findall(text):
        if re.search(r"[^\w.,:/@=&?%+-]", run):
            candidates += (
                data for data in _from_base85(run) if _JUNK.search(loosely(data)) is None
            )
    texts = (loosely(data) for data in candidates if len(data) >= shortest)
    return list(dict.fromkeys(t for t in texts if len(t) >= shortest and is_text(t)))


def embedded(text: str) -> list[str]:
    """The stretches of text that appear when all of `text` is decoded, from every offset.

    This needs no delimiters, so it finds what is misaligned, spaced out, glued to other words or
    cut into pieces. It also finds a little noise.
    """
    readings = [from_base64(text, skip) for skip in range(4)]
    readings += [from_base32(text, skip) for skip in range(8)]
    runs = " ".join(run for run in _HEX_RUN.findall(text) if len(run) >= 14)
    readings += [from_hex(runs, skip) for skip in range(2)]
    return [stretch for data in readings for stretch in _STRETCH.findall(loosely(data))]
