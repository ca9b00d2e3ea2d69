"""One spelling for each host, so that names can be compared as plain strings."""

import re
from ipaddress import IPv4Address, IPv6Address

from flowseal.flow.parties import Host, Subdomains

MAX_NAME = 253
MAX_LABEL = 63

_NOT_IN_A_NAME = re.compile(r"[^a-z0-9_.-]")
# inet_aton and URL parsers read a name that ends like this as an IPv4 address.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_PORT = re.compile(r"[1-9][0-9]{0,4}")
_FORM = 'write "host:port", such as "example.org:443"'


def canonical_host(text: str) -> str:
    """The lower-case ASCII name, or the shortest form of the IP address, that `text` spells.

    Raises ValueError for anything that two resolvers might read differently.
    """
    if len(text) > 4 * MAX_NAME:
        raise ValueError(f"the host name is longer than {MAX_NAME} characters")
    for character in text:
        if character.isspace() or not character.isprintable():
            raise ValueError(f"{text!r} has a space or an invisible character, {character!a}")
    if ":" in text or text.startswith("["):
        return _ipv6(text)
    name = (text.lower() if text.isascii() else _punycode(text)).removesuffix(".")
    if not name:
        raise ValueError("the host name is empty")
    if len(name) > MAX_NAME:
        raise ValueError(f"the host name is longer than {MAX_NAME} characters")
    if stray := _NOT_IN_A_NAME.search(name):
        raise ValueError(f"{text!r} has {stray[0]!r}, which cannot be part of a host name")
    labels = name.split(".")
    if not all(labels):
        raise ValueError(f"{text!r} has a dot with no name before it")
    if any(len(label) > MAX_LABEL for label in labels):
        raise ValueError(f"{text!r} has a part longer than {MAX_LABEL} characters")
    return _ipv4(name) if _NUMBER.fullmatch(labels[-1]) else name


def parse_endpoint(text: str) -> Host | Subdomains:
    """Read `host:port`, `[::1]:80` or `*.example.org:443`, or raise ValueError with the fix."""
    text = text.strip()
    if "/" in text:
        raise ValueError(f"{text!r} is a URL or an address range; {_FORM}")
    host, colon, port = text.rpartition(":")
    if not colon or text.endswith("]"):
        raise ValueError(f'{text!r} has no port; add one, such as ":443"')
    if ":" in host and not host.startswith("["):
        raise ValueError(f'{text!r} has several colons; write an IPv6 address as "[::1]:443"')
    if not _PORT.fullmatch(port) or int(port) > 65535:
        raise ValueError(f"the port of {text!r} is not a number from 1 to 65535; {_FORM}")
    domain = host.removeprefix("*.")
    if "*" in domain:
        raise ValueError(
            f'{text!r} has a misplaced "*"; write "*.example.org:443" for the names below a '
            'domain, or "*" alone for every public host'
        )
    try:
        name = canonical_host(domain)
    except ValueError as error:
        raise ValueError(f"{error}; {_FORM}") from None
    if domain == host:
        return Host(name, int(port))
    if literal_address(name) is not None:
        raise ValueError(f'{text!r} puts "*." before an IP address; list each address by itself')
    return Subdomains(name, int(port))


def literal_address(host: str) -> IPv4Address | IPv6Address | None:
    """The address that a canonical host spells, or None if it is a name."""
    if ":" in host:
        return IPv6Address(host)
    return IPv4Address(host) if host.rpartition(".")[2].isdigit() else None


def redirects(host: Host) -> frozenset[Host]:
    """Itself, and where a site ordinarily sends a visitor on: to https, and to or from `www.`."""
    bare = host.name.removeprefix("www.")
    has_twin = "." in bare and literal_address(bare) is None
    names = (host.name, bare, f"www.{bare}") if has_twin else (host.name,)
    ports = (80, 443) if host.port == 80 else (host.port,)
    return frozenset(Host(name, port) for name in names for port in ports)


def _ipv4(text: str) -> str:
    try:
        return str(IPv4Address(text))
    except ValueError:
        raise ValueError(
            f"{text!r} ends in a number but is not four decimal numbers from 0 to 255 "
            "without leading zeros"
        ) from None


def _ipv6(text: str) -> str:
    if "%" in text:
        raise ValueError(f"{text!r} has a zone id, which means nothing inside a sandbox")
    bare = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    try:
        address = IPv6Address(bare)
    except ValueError:
        raise ValueError(f"{text!r} is neither a host name nor an IPv6 address") from None
    # The kernel sends a connection to a mapped address over IPv4, so it is that host.
    return str(address.ipv4_mapped or address)


def _punycode(text: str) -> str:
    import idna  # Its tables are slow to load, and few policies need them.

    try:
        return idna.encode(text, uts46=True).decode("ascii")
    except UnicodeError as error:
        raise ValueError(f"{text!r} is not a valid international host name ({error})") from None
