"""Reads people and hosts as they are written in a policy, a command or a request for consent.

Each ValueError continues a sentence that starts with the key.
"""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from flowseal.flow import ANYONE, Domain, Host, Party, Person, Subdomains
from flowseal.flow.hosts import canonical_host, parse_endpoint
from flowseal.flow.people import parse_people
from flowseal.policy.databases import LOGGED_IN_TO, PORTS, Login, login_of
from flowseal.policy.limits import SECRET
from flowseal.policy.reading.problems import quoted

DEFAULT_PORTS = {
    "http": 80, "https": 443, "smtp": 25, "smtps": 465, "imap": 143, "imaps": 993, "tcp": None,
    **PORTS,
}  # fmt: skip

_HOST_LIKE = re.compile(r"localhost|[^\s@<>]+\.[^\s@<>]+")
_ENDPOINT_LIKE = re.compile(r"[^@<>]*(?::\s*[0-9]*|://.*)|\[.*\]|[^\s@<>]+\.[^@<>]*:.*")


@dataclass(frozen=True, slots=True)
class Custodian:
    scheme: str
    host: Host
    login: Login | None = None  # with which egress logs in to a database

    @property
    def is_database(self) -> bool:
        return self.scheme in PORTS

    def __str__(self) -> str:
        user = f"{self.login.user}@" if self.login and self.login.user else ""
        return f"{self.scheme}://{user}{self.host}"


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


def addresses(text: str) -> Person | Domain:
    """One mail address, or all of one domain."""
    found = party(text) if "@" in text else None
    if isinstance(found, Domain) or (isinstance(found, Person) and found.domain):
        return found
    raise ValueError(
        f'has {quoted(text)}. List mail addresses, or whole domains like "*@example.org".'
    )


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
    scheme, login = "postgres" if scheme == "postgresql" else scheme, None
    if "@" in rest and scheme in LOGGED_IN_TO:
        rest, login = _split_login(scheme, rest)
        text = f"{scheme}://{rest}"
    elif "@" in rest:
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
    return Custodian(scheme, host, login)


def _split_login(scheme: str, text: str) -> tuple[str, Login]:
    account, _, rest = text.rpartition("@")
    user, _, password = account.partition(":")
    secret = SECRET.fullmatch(password)
    if password and not secret:
        raise ValueError("has a URL with a password. Make it a secret, and write {secret:NAME}.")
    host, _, query = rest.partition("?")
    options = dict(item.partition("=")[::2] for item in query.split("&") if item)
    name = secret[1] if secret else None
    return host.removesuffix("/"), login_of(scheme, unquote(user), name, options)
