"""Tells a secret from a placeholder, a variable's name, and a setting that everybody has."""

import re
from collections.abc import Iterator

from flowseal.declassify import decoding
from flowseal.declassify.rarity import bits, english, guessing_bits
from flowseal.declassify.secrets.naming import naming
from flowseal.declassify.shared.characters import words
from flowseal.declassify.spelling import spaced
from flowseal.declassify.vocabulary import listed

# What stands where a password would. Were these secrets, nobody could search for a setting's name.
STOCK = listed("""
    true false none null nil yes no on off string str text redacted hidden optional required enabled
    disabled empty blank unset missing wrong incorrect invalid correct valid undefined weak
""")
_PLACEHOLDER = listed("""
    your here replace change changeme insert placeholder example todo xxx xxxx
    password passwd pass pwd secret token key
""")
_DEFAULTS = listed("postgres mysql redis root admin guest test default user")

_REFERENCE = re.compile(
    r"\$(?:[A-Z_]+|\w*(?i:pass|pw|secret)\w*|[{(].*)|\{\{?[\w .]*\}?\}?|<[^>]*>|%\(?\w*\)?s|[*xX.]+"
    r"|(?:~|\.{0,2})/[a-z]+(?:/[\w.-]+)*/?"
)
_CHANGES = re.compile(r"[a-z][A-Z0-9]|[0-9][A-Za-z]|[A-Z][0-9]")
_JWT_HEADER = re.compile(r"eyJ(?:hbGc|0eXA)[\w-]*")
_HEX = re.compile("[0-9a-f_-]+|[0-9A-F_-]+")
_BASE64 = re.compile(r"(?![A-Za-z][a-z]*$)(?:[\w+/]{4}){1,256}[\w+/]{2}[\w+/=]{2}")
_HOST = re.compile(r"(?:[a-z+:]+://(?:\S*@)?)?((?:[a-z0-9_-]+\.)+[a-z0-9-]+)(?:[:/?]\S*)?")
_INNER = re.compile(r"(?<!docker)\.(?:internal|local|lan|corp|intranet)$")
# A word with a number or a sign, as people make up passwords. A width in bits makes a type's name.
_MADE_UP = re.compile(r"([A-Za-z]{4,})(?!(?:8|16|32|64|128|256)$)([\d!@#$%^&*?]{1,8})")
_NAME = re.compile(r"[A-Za-z0-9]+(?:[-_./:, ]+[A-Za-z0-9]+)+")

_TELLING_BITS = 45.0  # of a name in several words, such as a bucket's
_RARE_BITS = 18.0
_EVERYDAY_BITS = 15.0


def is_random(token: str) -> bool:
    """Whether letters and digits alternate as they do in a key. A hash or an id is not meant."""
    return not _HEX.fullmatch(token) and _alternates(token)


def _alternates(token: str) -> bool:
    if len(_CHANGES.findall(token)) * 5 < len(token) or _JWT_HEADER.fullmatch(token):
        return False
    said = words(token[:64])
    return sum(map(guessing_bits, said)) > 3.2 * len("".join(said))


def decoded(value: str) -> Iterator[str]:
    """What it is in base64, and the password if that is `user:password`."""
    if _BASE64.fullmatch(value):
        text = decoding.from_base64(value).decode(errors="replace").strip()
        if text.isascii() and text.isprintable():
            yield from dict.fromkeys((text, text.rpartition(":")[2]))


def named(value: str, key: str = "password", *, may_be_a_name: bool = False) -> Iterator[str]:
    """The secrets in a value whose key names one. `may_be_a_name`, such as a variable's."""
    value, kind = value.strip(), naming(key)
    if default := re.fullmatch(r"\$\{\w+:[-=]?([^?].*)\}", value):
        value = default[1]
    if not value or _REFERENCE.fullmatch(value) or value.lower() in STOCK:
        return
    if len(value) < 3 and not value.isalnum():
        return
    if "://" in value:
        yield from _in_url(value)
        return
    said = words(spaced(value))
    is_plain = all(word in english() or word in _PLACEHOLDER or len(word) < 3 for word in said)
    is_plain &= not any(map(str.isdigit, said))
    if kind == "number" and (len(value) < 4 or sum(bits(w) for w in said if w.isdigit()) <= 8):
        return
    if kind == "perhaps" and "password" not in key.lower():
        is_everyday = is_plain and (not key.isupper() or sum(map(bits, said)) < _EVERYDAY_BITS)
        if is_everyday or len(value) < 4:
            return
    if kind == "perhaps" and may_be_a_name and "".join(said).isalpha():
        return
    is_a_blank = not _PLACEHOLDER.isdisjoint(said) and (is_plain or "your" in said)
    # "my-secret-pw" is in use, where "your-secret-here" is not.
    if is_a_blank and (may_be_a_name or said[0] in _PLACEHOLDER or said[-1] == "here"):
        yield from [f"password is {value}"] * (len(said) == 1 and not may_be_a_name)
    elif value.lower() in _DEFAULTS or len(value) < 3:
        # Alone it is everybody's word, and says something only as a password.
        yield from (f"{label} {value}" for label in (key, "password", "password is", "pw", "pass"))
    else:
        yield value
        for text in decoded(value):
            yield from named(text)


def unnamed(value: str, key: str, *, is_variable: bool) -> Iterator[str]:
    """The secrets in any other setting. Most of an environment's values are private."""
    is_description = naming(key) == "description"
    for text in decoded(value):
        yield from named(text)
    made_up = _MADE_UP.fullmatch(value)
    if made_up and not is_description and english().get(made_up[1].lower(), 0) >= 14:
        if is_variable or len(made_up[2]) > 1:
            yield value
    elif not is_variable or _REFERENCE.fullmatch(value) or value.startswith(("/", "./", "~")):
        return
    elif host := _HOST.fullmatch(value):
        yield from _in_url(value)
        if _INNER.search(host[1]) or (not key.endswith("ENGINE") and _is_telling(host[1])):
            yield " ".join(words(host[1]))
    elif len(value) >= 12 and " " not in value and _alternates(value):
        yield value
    elif not is_description and _is_particular(value):
        yield from named(value)


def _in_url(url: str) -> Iterator[str]:
    return filter(_alternates, re.findall(r"\w{12,}", url))


def _is_telling(name: str) -> bool:
    return sum(bits(w) for w in words(name) if len(w) > 2 and w.isalpha()) >= _TELLING_BITS


def _is_particular(value: str) -> bool:
    """A coined word in lower case is taken for a product's name, and a round number for a limit."""
    if value.isdigit():
        return len(value.strip("0")) >= 6 and int(value[:32]) % 1024 not in (0, 1023)
    if value.isalpha():
        return len(value) >= 7 and english().get(value.lower(), 0) >= _RARE_BITS
    if _NAME.fullmatch(value):
        return _is_telling(value)
    return len(value) >= 6 and sum(map(guessing_bits, words(value))) >= _RARE_BITS
