"""Reads the value of one key. Each ValueError continues a sentence that starts with the key."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from urllib.parse import urlsplit

from flowseal.flow import Host
from flowseal.flow.provenance import ANY_ARGUMENT
from flowseal.policy.formats import FORMATS
from flowseal.policy.limits import MIB
from flowseal.policy.reading.problems import quoted
from flowseal.policy.requests import RequestRule
from flowseal.policy.routes import LOOPBACK_NAMES
from flowseal.policy.selectors import Selector, SelectorError
from flowseal.policy.values import custodian, host_or_endpoint

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])(i?)(b?)|b?)")
_REQUEST = re.compile(r"([A-Za-z]+|\*)\s+(?:https?://)?([^\s/]*)(/\S*)")

ANY_REQUEST = RequestRule("*", "/*")


def _like(pattern: str, fault: str) -> Callable[[str], str]:
    """Text that matches the pattern, less the space around it. In `fault`, {} quotes the text."""

    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(fault.format(quoted(text)))
        return text.strip()

    return parse


requirement = _like(
    r"(?a)[\w@][\w@/.,<>=!~^*\[\] -]{0,199}", 'has {}. Write a name and versions, like "mcp<2".'
)
credential_name = _like(
    r"(?a)\w[\w.@-]{0,254}", "has {}. Give the name from the unit's LoadCredential=."
)
variable_name = _like(
    r"[^\s=\0]+", 'cannot name a variable. Use a name like LANG, with no space or "=".'
)
audience = _like(
    r"\s*+[!-~]{1,1000}\s*", 'has {}. Give the `aud` of the access tokens, like "flowseal".'
)
prefix = _like(
    r"\s*+[A-Za-z0-9_.-]{0,64}\s*",
    'cannot start a tool\'s name. Use up to 64 letters, digits, "_-.".',
)
# The text is not quoted, since the key itself may have been pasted there.
key_variable = _like(
    r"\s*[A-Za-z_][A-Za-z0-9_]*\s*",
    'must name the variable that holds the key, like "OPENAI_API_KEY".',
)


def _size(least: int, most: int, fault: str) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not least <= (size := _bytes(value)) <= most:
            raise ValueError(f"must be from {fault}")
        return size

    return parse


memory_size = _size(MIB, 1 << 50, '1MiB to 1024TiB. Give it a unit, like "512MiB".')
# tmpfs reads a size of 0 as no limit.
scratch_size = _size(4096, 1 << 50, '4KiB to 1024TiB. Give it a unit, like "512MiB".')
# JSON may spell a byte with six, and the result must fit a message.
output_size = _size(1, 4 * MIB, '1 byte to 4MiB. Write it like "256KiB".')


def _bytes(value: object) -> int:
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


def home(value: object) -> bool | str:
    if not isinstance(value, bool | str):
        raise ValueError("must be true, false or the path of a folder.")
    return value if isinstance(value, bool) else path(value)


def path(text: str) -> str:
    if not text.strip():
        raise ValueError('has an empty path. Write "." for the policy\'s own folder.')
    if len(text) > 4096:
        raise ValueError("has a path longer than 4096 characters. Shorten it.")
    return os_string(text)


def name(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text.encode()) <= 128):
        raise ValueError("cannot be a name. Use visible characters, 128 bytes at most.")
    return text


def version(value: object) -> object:
    if type(value) is not int or value != 1:
        raise ValueError("is not one that this flowseal reads. Write `version = 1`, or upgrade.")
    return value


def true_is_every_host(value: object) -> object:
    if not isinstance(value, bool | list):
        raise ValueError('must be true, false or a list of hosts, like ["wiki.example:443"].')
    return (["*"] if value else []) if isinstance(value, bool) else value


def command_item(value: object) -> object:
    for word in value if isinstance(value, list) else [value]:
        if not isinstance(word, str):
            raise ValueError('has an item that is not text. Put each item in "quotes".')
        os_string(word)
    return value


def bound(value: object) -> object:
    if not isinstance(value, int | float) or isinstance(value, bool) or not math.isfinite(value):
        raise ValueError("must be a number. Write one without quotes, like 5.")
    return value


def remote_url(text: str) -> str:
    text = text.strip().partition("#")[0]
    try:
        parts = urlsplit(text)
    except ValueError:
        parts = urlsplit("")
    plain = text.isprintable() and " " not in text and len(text) <= 8000
    if not (plain and parts.scheme in ("http", "https") and parts.netloc):
        raise ValueError('is not a web address. Write it like "https://host.example/mcp".')
    if "@" in parts.netloc:
        raise ValueError("has a user name or password. Send it in `headers`, from `secrets`.")
    custodian(f"{parts.scheme}://{parts.netloc}")
    return text


def issuer(text: str) -> str:
    """As it is spelled, last slash included, since a token's `iss` must equal it."""
    text = text.strip()
    found = re.fullmatch(r"(https?://[^\s/?#@]+)(/[^\s?#]*)?", text)
    if not (found and text.isprintable() and len(text) <= 2000):
        raise ValueError('is not an issuer. Write it like "https://login.example.org".')
    origin = custodian(found[1])
    if origin.scheme == "http" and origin.host.name not in LOOPBACK_NAMES:
        raise ValueError("has no TLS, so the network could forge its keys. Use https://.")
    return text


def redirect_uri(text: str) -> str:
    found = re.fullmatch(
        r"http://(?:localhost|127\.0\.0\.1|\[::1\])(?::(\d{1,5}))?(/[!-~]*)?", text
    )
    if not found or int(found[1] or 0) > 65535:
        raise ValueError('is not on this machine. Write it like "http://localhost:8765/callback".')
    return text


def base_url(text: str) -> str:
    """The hosted judge's. No message quotes it, since a key may have been pasted into it."""
    text = text.strip().rstrip("/")
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or not text.isprintable() or re.search(r"[\s\\]", text):
        raise ValueError('is not an http or https URL. Write it like "http://localhost:11434/v1".')
    if "@" in url.netloc or re.search("[?#]", text):
        raise ValueError("holds a password or a query. Remove it, and give a key in `api_key_env`.")
    return text.removesuffix("/chat/completions")


def page_url(text: str) -> str:
    match = re.fullmatch(r"(https?://[^\s/?#@]+)(/[\w/.~-]*)?", text.strip(), re.ASCII)
    if match is None:
        raise ValueError(f'has {quoted(text)}. Write it like "https://consent.example.org".')
    custodian(match[1])
    return match[0].rstrip("/")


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


def selector(text: str) -> Selector:
    try:
        return Selector(text.strip())
    except SelectorError as error:
        raise ValueError(f"= {quoted(text)} {error}") from None
