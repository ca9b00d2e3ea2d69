"""Parses the policy's strings. Each ValueError continues a sentence that starts with the key."""

import re
from decimal import Decimal
from urllib.parse import urlsplit

from flowseal.flow import ANYONE, Domain, Host, Party, Person, Subdomains
from flowseal.flow.hosts import canonical_host, parse_endpoint
from flowseal.flow.people import parse_people
from flowseal.flow.provenance import ANY_ARGUMENT
from flowseal.policy.formats import FORMATS
from flowseal.policy.model import Custodian
from flowseal.policy.reading.problems import quoted
from flowseal.policy.requests import RequestRule
from flowseal.policy.selectors import Selector, SelectorError

DEFAULT_PORTS = {
    "http": 80, "https": 443, "smtp": 25, "smtps": 465, "imap": 143, "imaps": 993, "tcp": None,
}  # fmt: skip

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])(i?)(b?)|b?)")
_HOST_LIKE = re.compile(r"localhost|[^\s@<>]+\.[^\s@<>]+")
_ENDPOINT_LIKE = re.compile(r"[^@<>]*(?::\s*[0-9]*|://.*)|\[.*\]|[^\s@<>]+\.[^@<>]*:.*")
_REQUEST = re.compile(r"([A-Za-z]+|\*)\s+(?:https?://)?([^\s/]*)(/\S*)")

ANY_REQUEST = RequestRule("*", "/*")


def person(text: str) -> Person:
    """An address, an id, or `SERVER|id` for an id on that service alone."""
    realm, _, name = text.rpartition("|")
    people = parse_people(name.strip())
    if people is not None and len(people.persons) == 1:
        found = next(iter(people.persons))
        if not (realm and found.domain):
            return found.on(realm.strip())
    elif people is not None and people.persons:
        raise ValueError(f"has {quoted(text)}, which names several people. Quote each separately.")
    raise ValueError(
        f"has {quoted(text)}, which is not one plain address or account id. "
        'Write it like "me@example.org".'
    )


def party(text: str) -> Party:
    """A person, `*@domain`, an endpoint, or `*`."""
    text = text.strip()
    if text == "*":
        return ANYONE
    if "|" in text:
        return person(text)
    if text.startswith("*@"):
        try:
            return Domain(canonical_host(text[2:].strip()))
        except ValueError as error:
            raise ValueError(
                f'has {quoted(text)}: {error}. Write one whole domain, like "*@example.org".'
            ) from None
    if len(text) <= 1000 and _ENDPOINT_LIKE.fullmatch(text):
        return endpoint(text)
    if len(text) <= 1000 and _HOST_LIKE.fullmatch(text.lower()):
        raise ValueError(
            f"has {quoted(text)}, which looks like a host but has no port. Write "
            f'"{text}:443" for the host, "*@{text.removeprefix("*.")}" for its mail addresses, '
            f'or "<{text}>" for an account of that name.'
        )
    if text.startswith("@") and "." in text:
        raise ValueError(f"has {quoted(text)}. For a whole domain, write {quoted('*' + text)}.")
    return person(text)


def endpoint(text: str) -> Host | Subdomains:
    try:
        return parse_endpoint(re.sub(r" ?: ?", ":", " ".join(text.split())))
    except ValueError as error:
        raise ValueError(f"has a bad host: {str(error)[-600:]}.") from None


def url_host(url: str) -> Host:
    """Raises ValueError, which never quotes a password in the URL."""
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("is not an http:// or https:// URL.")
    name = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    host = endpoint(f"{name}:{parts.port or DEFAULT_PORTS[parts.scheme]}")
    if not isinstance(host, Host):
        raise ValueError("names more than one host.")
    return host


def network_entry(text: str) -> Party:
    return ANYONE if text.strip() == "*" else endpoint(text)


def host_or_endpoint(text: str) -> str | Party:
    """For naming hosts that the server lists elsewhere, where the port may be left out."""
    try:
        return canonical_host(text.strip())
    except ValueError:
        return network_entry(text)


def custodian(text: str) -> Custodian:
    scheme, separator, rest = text.strip().partition("://")
    scheme, rest = scheme.lower(), rest.removesuffix("/")
    if "@" in rest:
        raise ValueError("has a URL with a user name or password. Give only its scheme and host.")
    if not separator or scheme not in DEFAULT_PORTS:
        schemes = ", ".join(f"{name}://" for name in DEFAULT_PORTS)
        raise ValueError(f"has {quoted(text)}, with no known scheme. Start it with {schemes}.")
    if re.search(r"[/?#]", rest):
        raise ValueError(f"has {quoted(text)}, but a custodian is a whole host. Remove the path.")
    portless = ":" not in rest or rest.endswith("]")
    port = DEFAULT_PORTS[scheme]
    host = endpoint(f"{rest}:{port}" if portless and port else rest)
    if not isinstance(host, Host):
        raise ValueError(f"has {quoted(text)}, but a custodian is one host. List each by name.")
    return Custodian(scheme, host)


def request_rule(text: str) -> RequestRule:
    """`METHOD /path`, `METHOD host/path` or `*`."""
    if text.strip() == "*":
        return ANY_REQUEST
    match = _REQUEST.fullmatch(text.strip()) if len(text) <= 1000 else None
    if match is None:
        raise ValueError(f'has {quoted(text)}. Write a method and a path, like "GET /api/*".')
    method, host, path = match.groups()
    if re.search(r"[?#]", path):
        raise ValueError(f"has {quoted(text)}, but a rule sees only the path. Remove the query.")
    named = host_or_endpoint(host) if host else None
    if not isinstance(named, str | Host | None):
        raise ValueError(f"has {quoted(text)}, but a rule names one host or none.")
    return RequestRule(method.upper(), path, named)


def page_url(text: str) -> str:
    match = re.fullmatch(r"(https?://[^\s/?#@]+)(/[\w/.~-]*)?", text.strip(), re.ASCII)
    if match is None:
        raise ValueError(f'has {quoted(text)}. Write it like "https://consent.example.org".')
    custodian(match[1])
    return match[0].rstrip("/")


def result_format(text: str) -> str:
    if text.strip().lower() not in FORMATS:
        raise ValueError(f"cannot be {quoted(text)}. Use one of: {', '.join(FORMATS)}.")
    return text.strip().lower()


def receipt(text: str) -> str:
    try:
        re.compile(text.replace(ANY_ARGUMENT, "(?:a|bc)"))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}.") from None
    return text


def requirement(text: str) -> str:
    if not re.fullmatch(r"[\w@][\w@/.,<>=!~^*\[\] -]{0,199}", text, re.ASCII):
        raise ValueError(f'has {quoted(text)}. Write a name and versions, like "mcp<2".')
    return text.strip()


def credential_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]{0,254}", text, re.ASCII):
        raise ValueError(f"has {quoted(text)}. Give the name from the unit's LoadCredential=.")
    return text


def selector(text: str) -> Selector:
    try:
        return Selector(text.strip())
    except SelectorError as error:
        raise ValueError(f"= {quoted(text)} {error}") from None


def size(value: object) -> int:
    """Bytes. KB, MB, GB and TB count in thousands; KiB and plain K, M, G and T in 1024s."""
    if type(value) is int:
        return value
    match = _SIZE.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if match is None:
        raise ValueError('is not a size. Write it like "512MiB" or "1.5 GB".')
    number, unit, binary, byte = match.groups()
    base = 1000 if byte and not binary else 1024
    return int(Decimal(number) * base ** ("kmgt".index(unit) + 1 if unit else 0))


def os_string(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which Linux cannot pass on. Remove it.")
    return text


def path(text: str) -> str:
    if not text.strip():
        raise ValueError('has an empty path. Write "." for the policy\'s own folder.')
    if len(text) > 4096:
        raise ValueError("has a path longer than 4096 characters. Shorten it.")
    return os_string(text)


def variable_name(text: str) -> str:
    if not re.fullmatch(r"[^\s=\0]+", text):
        raise ValueError('cannot name a variable. Use a name like LANG, with no space or "=".')
    return text


def name(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text.encode()) <= 128):
        raise ValueError("cannot be a name. Use visible characters, 128 bytes at most.")
    return text


def prefix(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{0,64}", text.strip()):
        raise ValueError('cannot start a tool\'s name. Use up to 64 letters, digits, "_-.".')
    return text.strip()


SECRET = re.compile(r"\{secret:(\w+)\}", re.ASCII)
