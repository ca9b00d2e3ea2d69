"""Reads the people that a selector yields, and refuses to guess.

The tool's own parser decides where mail really goes. So only the forms that parsers agree on are
read here, and all else is ambiguous: a lenient parser such as `email.utils` would pick one reading.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from itertools import islice

from flowseal.flow import Person, fold
from flowseal.flow.hosts import canonical_host, literal_address
from flowseal.wire.json import Json, JsonObject

MAX_DEPTH = 16
MAX_VALUES = 50_000
MAX_TEXT = 1 << 20
MAX_ENTRY = 1000

_ADDRESS_KEYS = frozenset({"email", "address", "emailaddress", "mail", "id"})
_NAME_KEYS = frozenset({"name", "displayname"})

_ENTRY = re.compile(r'(?:"[^"]*+"|[^",;])++')
_NAMED = re.compile(r"([^<>]*+)<([^<>]*+)>")
_QUOTED = re.compile(r'"[^"]*+"')
# No % or ! (routing), no * (pattern), and no start that a mailer takes for an option or a file.
_LOCAL = re.compile(r"(?![-/])[A-Za-z0-9#$&'+/=?^_{}~.\x80-\U0010ffff-]+")
_NOT_IN_AN_ID = re.compile(r'[@<>()"\\*%!|]|=\?|^[\[{]')
_NOT_IN_A_NAME = re.compile(r"[@<>\\]")
_NEEDS_QUOTES = re.compile(r'[()\[\]:;,"]')
_ADDRESS_LIKE = re.compile(r"([\w.+'-]{0,64})\"?\s{0,8}@\s{0,8}([\w.-]{1,253})")


@dataclass(frozen=True, slots=True)
class People:
    """`bare` is true if the value held nothing but their addresses or ids: no display name."""

    persons: frozenset[Person]
    bare: bool


class _Ambiguous(Exception):
    pass


def parse_people(value: Json) -> People | None:
    """The literal people in a string, an id, an object or lists of these; None if ambiguous."""
    try:
        _check_bounds(value)
        found = list(_people(value))
    except _Ambiguous:
        return None
    return People(frozenset(person for person, _ in found), all(bare for _, bare in found))


def suspects(value: Json) -> frozenset[Person]:
    """Everyone whom some parser might find in an ambiguous value.

    Only ever for widening an audience, so that odd spelling does not hide an untrusted address.
    """
    found: set[Person] = set()
    for item, _ in islice(_walk(value), MAX_VALUES):
        if isinstance(item, str):
            text = unicodedata.normalize("NFKC", item[:MAX_TEXT]).replace("\u3002", ".")
            text = "".join(c for c in text if unicodedata.category(c) != "Cf")
            for at in islice(re.finditer("[@%]", text), MAX_ENTRY):
                before = re.split("[@%]", text[max(0, at.start() - 80) : at.start()])[-1]
                match = _ADDRESS_LIKE.search(f"{before}@{text[at.end() : at.end() + 270]}")
                try:
                    if match:
                        found.add(Person(f"{match[1]}@{canonical_host(match[2])}"))
                except ValueError:
                    continue
    return frozenset(found)


def _walk(value: Json) -> Iterator[tuple[Json, int]]:
    pending = [(value, 0)]
    while pending:
        item, depth = pending.pop()
        yield item, depth
        if isinstance(item, list | dict):
            inside = item.values() if isinstance(item, dict) else item
            pending.extend((child, depth + 1) for child in islice(inside, MAX_VALUES))


def _check_bounds(value: Json) -> None:
    values = characters = 0
    for item, depth in _walk(value):
        values += 1
        if isinstance(item, str):
            characters += len(item)
            values += item.count(",") + item.count(";")
        if depth > MAX_DEPTH or values > MAX_VALUES or characters > MAX_TEXT:
            raise _Ambiguous


def _people(value: Json) -> Iterator[tuple[Person, bool]]:
    if isinstance(value, str):
        yield from _from_text(value)
    elif isinstance(value, list):
        for item in value:
            yield from _people(item)
    elif isinstance(value, dict):
        yield _from_object(value)
    elif type(value) is int and value.bit_length() <= 128:
        yield Person(str(value)), True
    elif value is not None:
        raise _Ambiguous


def _from_object(value: JsonObject) -> tuple[Person, bool]:
    """Any other key could change who is meant, as `"type": "anyone"` does, so none is ignored."""
    found: list[tuple[Person, bool]] = []
    names: list[str] = []
    for key, item in value.items():
        plain_key = fold(key).replace("_", "")
        if plain_key in _ADDRESS_KEYS:
            found.extend(_people(item))
        elif plain_key in _NAME_KEYS and isinstance(item, str | None):
            names.append(item or "")
        else:
            raise _Ambiguous
    if len({person for person, _ in found}) != 1:
        raise _Ambiguous
    person = found[0][0]
    silent = [_adds_nothing(name, person) for name in names]
    return person, all(silent) and all(bare for _, bare in found)


def _from_text(text: str) -> Iterator[tuple[Person, bool]]:
    if _has_controls(text) or text.count('"') % 2:
        raise _Ambiguous
    for match in _ENTRY.finditer(text):
        entry = match[0].strip(" \t")
        if len(entry) > MAX_ENTRY:
            raise _Ambiguous
        if named := _NAMED.fullmatch(entry):
            name, person = named[1], _person(named[2].strip(" \t"))
            if _NEEDS_QUOTES.search(unicodedata.normalize("NFKC", _QUOTED.sub("", name))):
                raise _Ambiguous
            bare = _adds_nothing(name.replace('"', ""), person)
        elif entry:
            person, bare = _person(entry), True
        else:
            continue
        # A colon is at home in an id such as 557058:f581, but in a list it opens a group.
        if ":" in person.name and person.name != text.strip(" \t"):
            raise _Ambiguous
        yield person, bare


def _has_controls(text: str) -> bool:
    return not text.isprintable() and any(
        c != "\t" and unicodedata.category(c) in {"Cc", "Cs", "Zl", "Zp"} for c in text
    )


def _adds_nothing(name: str, person: Person) -> bool:
    """Whether a display name is empty or repeats the address. One that names another is refused."""
    if len(name) > MAX_ENTRY or _has_controls(name):
        raise _Ambiguous
    if fold(name.strip(" \t'")) in {"", person.key}:
        return True
    readings = [name]
    if "=?" in name:
        try:
            readings.append(str(make_header(decode_header(name))))
        except (HeaderParseError, LookupError, ValueError):
            raise _Ambiguous from None
    for reading in readings:
        if _has_controls(reading) or _NOT_IN_A_NAME.search(unicodedata.normalize("NFKC", reading)):
            raise _Ambiguous
    return False


def _person(text: str) -> Person:
    text = re.sub(r"[ \t]+", " ", text)
    if not text.isprintable() or (not text.isascii() and _imitates(text)):
        raise _Ambiguous
    local, at, domain = text.partition("@")
    if local and at:
        if not _LOCAL.fullmatch(local) or not all(local.split(".")) or "=?" in local:
            raise _Ambiguous
        return Person(f"{local}@{_mail_domain(domain)}")
    # "@mark" is a handle; "@example.org" is a pattern to some, and a source route to others.
    handle = at and not re.fullmatch(r"[\w-]+", domain)
    colon = ":" in text and not re.fullmatch(r"[\w-]+(?::[\w-]+)+", text)
    if handle or colon or _NOT_IN_AN_ID.search(local) or not any(c.isalnum() for c in text):
        raise _Ambiguous
    return Person(text)


def _imitates(text: str) -> bool:
    """Whether normalising or changing case could turn this into somebody else's name."""
    return unicodedata.normalize("NFKC", text) != text or any(
        not c.isascii() and any(part.isascii() for part in c.casefold() + c.upper() + c.lower())
        for c in text
    )


def _mail_domain(domain: str) -> str:
    try:
        name = canonical_host(domain)
        # The codec is IDNA 2003 and `canonical_host` is IDNA 2008; mailers use either.
        agreed = fold(domain.encode("idna").decode("ascii")) == name
    except ValueError:
        raise _Ambiguous from None
    labels = zip(domain.split("."), name.split("."), strict=False)
    disguised = any(not given.isascii() and not got.startswith("xn--") for given, got in labels)
    if not agreed or disguised or domain.count(".") != name.count(".") or literal_address(name):
        raise _Ambiguous
    return name
