"""Picks the passwords, keys and tokens out of a record, to be matched exactly on the way out.

Patterns and randomness only choose the candidates, so a wrong choice costs one word.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal

from flowseal.declassify import decoding
from flowseal.declassify.code.lines import Kind
from flowseal.declassify.needles import LONGEST
from flowseal.declassify.rarity import bits, english, guessing_bits
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.vocabulary import listed

_PASSWORD = listed("""
    pw pwd pass passwd password passphrase passcode secret pin psk requirepass otp cvv
""")
# These also name things that are no secret, such as a dictionary's key or a lexer's token.
_PERHAPS = listed("""
    key keys token auth authorization credential credentials cookie salt dsn sig signature webhook
""")
# as in PASSWORD_FILE or TOKEN_TTL
_ABOUT_ONE = listed("""
    file path dir url uri name env var field header prefix type length min max size ttl expiry
    timeout required enabled policy hash hasher algorithm prompt label id
""")
# What stands where a password would. Were these secrets, nobody could search for a setting's name.
_STOCK = listed("""
    password passwd pass pwd secret token key true false none null nil yes no string str redacted
    hidden optional required xxx xxxx todo example
""")
_DEFAULTS = listed("postgres mysql redis root admin guest test changeme default user")

_HINT = re.compile(
    "pw|pass|secret|pin|psk|otp|cvv|key|token|auth|credential|cookie|salt|dsn|sig|hook"
)
_KEY = re.compile(r"[\w.-]{0,60}$")
_VALUE = re.compile(
    r"""([\w.-]{0,60}+)(?:["']?\]?(?: ?: ?\w+(?= =))? *(?:=>|:=|[=:])(?!=) *|>|( +))"""
    r"""(?:[bru]?"((?:[^"\\\n]|\\.){1,4096})"|[bru]?'([^'\n]{1,4096})'|([^\s"'][^\n]{0,4095}))"""
)
_IN_URL = re.compile(r"://[^\s/:@]{0,64}:([^\s/]{1,128})@")
_AFTER_A_WORD = re.compile(
    r"""(?:\b(?:Bearer|Basic) (?=\S{12})(?=.[a-z]*[A-Z0-9])"""
    r"""|(?i:identified by) |mysql\b.{0,80} -p| -u ?[\w.-]+:)"""
    r"""["']?([^\s"']{3,})"""
)
_RANDOM = re.compile(r"(?<![\w+/-])[\w+/-]{20,}+", re.ASCII)
_CHANGES = re.compile(r"[a-z][A-Z0-9]|[0-9][A-Za-z]|[A-Z][0-9]")
_REFERENCE = re.compile(
    r"\$[A-Z_]+|\$[{(].*|\{\{?[\w .]*\}?\}?|<[^>]*>|%\(?\w*\)?s|[*xX]+|[\w.]+\((?:.*\)|[\"']|$).*"
)
_SETTING = re.compile(r"""\s*(?:export )?[A-Z][A-Z0-9_]* ?= ?["']?(.*?)["']?\s*(?: #.*)?""")
_LOCAL = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0")

_TELLING_BITS = 45.0  # of a setting that is no password, such as an inner host's name
_PART_BITS = 36.0
_SHORTEST_PART = 10
_MOST_SIGNS = 100  # of a record


@lru_cache(maxsize=1 << 12)
def _naming(key: str) -> str:
    """Whether a key of this name holds a "password", "perhaps" one, or neither."""
    said = [w for w in words(re.sub("(?<=[a-z])(?=[A-Z])", " ", key)) if not w.isdigit()]
    if not said or said[-1] in _ABOUT_ONE:
        return ""
    if said[-1] in _PASSWORD or said[-1].endswith(("password", "passwd", "secret")):
        return "password"
    if key.isupper() and not _PASSWORD.isdisjoint(said):
        return "password"
    return "perhaps" if said[-1] in _PERHAPS or said[-1].endswith(("apikey", "token")) else ""


def _is_random(token: str) -> bool:
    """Whether letters and digits alternate as they do in a key. A hash or an id is in one case."""
    mixed = not (token.islower() or token.isupper()) or not re.fullmatch("[0-9a-fA-F_-]+", token)
    often = len(_CHANGES.findall(token)) * 5 >= len(token)
    return (
        mixed and often and sum(map(guessing_bits, said := words(token))) > 4 * len("".join(said))
    )


def found_in(text: str, kind: Kind | Literal["prose"]) -> Iterator[str]:
    """In source code a bare word after `password =` is a variable, and so no secret."""
    text, has_names = plain(text), kind in ("source", "prose")
    done = 0
    for start in (hint.start() for hint in _HINT.finditer(text.lower())):
        found = _VALUE.match(text, start) if start >= done else None
        if found and (before := _KEY.search(text, max(start - 60, 0), start)):
            key = before[0] + found[1]
            if not _naming(key) or (found[2] and not key.startswith("--")):
                continue
            value = found[3] or found[4] or ""
            if not value and (kind != "source" or (key.isupper() and text[found.end(1)] == "=")):
                value = _bare(found[5], whole_line=key.isupper() and kind == "settings")
            done = found.end(1) + len(value)
            yield from _if_secret(value, key, has_names=has_names)
    for password in _IN_URL.findall(text) if "@" in text else ():
        for spelled in (password, *decoding.unescaped(password)):
            yield from _if_secret(spelled, "password", has_names=False)
    for token in _AFTER_A_WORD.findall(text):
        yield from _if_secret(token, "password", has_names=True)
    if kind != "prose":  # where every unguessable word is a needle already
        yield from filter(_is_random, set(_RANDOM.findall(text)))


def _bare(rest: str, *, whole_line: bool) -> str:
    """An unquoted value ends with its line in a file of settings, and elsewhere with its word."""
    if whole_line and "=" not in rest.rstrip("="):
        return rest.partition(" #")[0].strip()
    word = re.split(r"\s|&\w+=|</|;\w[\w ]*=", rest)[0].rstrip(",;.")
    is_a_sentence = rest[len(word) :].startswith(" ") and word.lower() in english()
    return "" if is_a_sentence and "=" not in rest else word


def _if_secret(value: str, key: str, *, has_names: bool) -> Iterator[str]:
    """`has_names` where a value of plain words may as well be a prompt or a variable's name."""
    if _REFERENCE.fullmatch(value) or value.lower() in _STOCK or not value.strip():
        return
    if "://" in value:  # its host is everybody's
        yield from (part for part in re.findall(r"\w{12,}", value) if _is_random(part))
        return
    said = words(plain(value))
    is_plain = all(word in english() for word in said)
    if _naming(key) == "perhaps" and (is_plain or len(value) < 4) and not key.isupper():
        return
    is_a_name = _naming(key) == "perhaps" or (is_plain and not _PASSWORD.isdisjoint(said))
    if has_names and is_a_name and all(map(str.isalpha, said)):
        return
    if value.lower() in _DEFAULTS or len(value) < 3:
        # Alone it is everybody's word, and says something only as a password.
        yield from (f"{label} {value}" for label in (key, "password", "password is", "pw", "pass"))
    else:
        yield value


def in_settings(lines: Iterable[str]) -> Iterator[str]:
    """The needles of the variables' values that nobody could guess, whatever they are called."""
    for line in lines:
        if (found := _SETTING.fullmatch(line[:512])) and not _LOCAL.search(value := found[1]):
            said = words(plain(value))
            is_coined = len(value) >= 6 and value.isalnum() and len(said) > 1
            enough = 30.0 if is_coined else _TELLING_BITS
            if sum(map(guessing_bits if is_coined else bits, said)) >= enough:
                yield "".join(said)[:LONGEST]


def in_columns(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    named = [(place, name) for place, name in enumerate(columns) if _naming(name)]
    for row in rows if named else ():
        for place, name in named:
            yield from _if_secret(row[place], name, has_names=False)


def needles_of(secret: str) -> Iterator[str]:
    """Its letters and digits, what they encode, and each part that would give most of it away."""
    whole = "".join(words(plain(secret)))
    if 3 <= len(whole) <= LONGEST:
        yield whole
    if " " in secret and len(whole) < 28:
        return
    for decoded in decoding.delimited(secret, 6) if len(secret) <= 256 else ():
        if decoded.isascii():
            told = (decoded, decoded.rpartition(":")[2])
            yield from (n for p in told if 6 <= len(n := "".join(words(p))) <= LONGEST)
    for size in range(max(6, len(whole) * 3 // 4), min(len(whole), 2 * _SHORTEST_PART)):
        yield from (part for part in (whole[:size], whole[-size:]) if _is_unguessable(part, 20.0))
    for start in range(0, len(whole) - _SHORTEST_PART + 1, 1 if len(whole) <= 64 else 8):
        parts = (whole[start : start + size] for size in (_SHORTEST_PART, 14, 18))
        yield from [part for part in parts if _is_unguessable(part, _PART_BITS)][:1]


def _is_unguessable(part: str, needed: float) -> bool:
    return part not in english() and sum(map(guessing_bits, words(part))) >= needed


class SignIndex:
    """The few secrets that are all punctuation, which the search for letters cannot find."""

    def __init__(self) -> None:
        self._kept: list[tuple[str, int]] = []

    def add(self, slot: int, found: Iterable[str]) -> None:
        signs = (one for one in map(plain, found) if len("".join(words(one))) < 3 < len(set(one)))
        self._kept += ((secret, slot) for secret in islice(signs, _MOST_SIGNS))

    def find(self, texts: Iterable[str]) -> set[int]:
        return {slot for text in texts for secret, slot in self._kept if secret in text}
