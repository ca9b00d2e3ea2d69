"""Turns a server's `url` into the hosts and request rules that its bridge needs."""

import re
from urllib.parse import quote, urlsplit

from flowseal.flow import Host
from flowseal.policy import values
from flowseal.policy.reading.problems import Place
from flowseal.policy.reading.schema import RequestTable, ServerTable
from flowseal.policy.requests import RequestRule, header_name, is_key_header

VARIABLE = re.compile(r"\$\{([^}]*)\}")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_SET_BY_THE_BRIDGE = re.compile(
    r"host|accept|accept-encoding|connection|content-(type|length)|transfer-encoding|upgrade"
    r"|last-event-id|mcp-(session-id|protocol-version|method|name)"
)
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1")


def with_remote_host(place: Place, table: ServerTable) -> ServerTable:
    """The table with the URL's host in `network`, unless it is one of the `custodians`."""
    if table.url is None:
        return table
    parts, origin = urlsplit(table.url), origin_of(table.url)
    _check_headers(place, table)
    _check_variables(place.at("url"), table.url, table, replaced=False)
    if origin.scheme == "http" and not _LOOPBACK.fullmatch(origin.host.name):
        place.at("url").warn("has no TLS, so the network can read it. Use https://.")
    for key in ("read", "write"):
        if getattr(table, key):
            place.at(key).error("has no effect, as a remote server sees no local file.")
    own = next((one for one in table.custodians if one.host == origin.host), None)
    if own is None:
        return table.model_copy(update={"network": [*table.network, origin.host]})
    if own.scheme not in (origin.scheme, "tcp"):
        place.at("custodians").error(f"lists {own}, but `url` is at {origin}. Use one.")
    if own.scheme == "tcp" or table.opts_out:
        return table
    requests = [*table.requests, *_endpoint_rules(parts.path, origin.host)]
    return table.model_copy(update={"requests": requests})


def origin_of(url: str) -> values.Custodian:
    parts = urlsplit(url)
    return values.custodian(f"{parts.scheme}://{parts.netloc}")


def shown_url(url: str) -> str:
    """Without the query, where people put keys."""
    return url.partition("?")[0]


def _endpoint_rules(path: str, host: Host) -> list[RequestTable]:
    """Servers often redirect between the path with and without its last slash."""
    bare = quote(VARIABLE.sub("*", path), safe="/%*:@!$&'()+,;=~").rstrip("/")
    return [
        RequestTable.model_construct(request=RequestRule(method, one, host))
        for one in ([bare, f"{bare}/"] if bare else ["/"])
        for method in ("POST", "GET")
    ]


def _check_headers(place: Place, table: ServerTable) -> None:
    seen = set()
    for name, value in table.headers.items():
        here, key = place.at("headers", name), name.lower()
        if not _HEADER_NAME.fullmatch(name):
            here.error('cannot name a header. Use letters, digits and "-".')
        elif _SET_BY_THE_BRIDGE.fullmatch(key):
            here.warn("has no effect, as flowseal sets that header itself.")
        elif key in seen:
            here.error("is given twice. Keep one.")
        elif not (value.isascii() and value.isprintable()):
            here.error("has a character that a header cannot hold. Use plain ASCII.")
        elif carries_credential(key) and not VARIABLE.search(value):
            here.warn('holds a credential. Move it to `secrets`, and write "${NAME}".')
        seen.add(key)
        replaced = key == "cookie" or carries_credential(key)
        _check_variables(here, value, table, replaced)


def carries_credential(header: str) -> bool:
    return is_key_header(header_name(header.encode(errors="replace")))


def sent_headers(table: ServerTable) -> dict[str, str]:
    return {k: v for k, v in table.headers.items() if not _SET_BY_THE_BRIDGE.fullmatch(k.lower())}


def _check_variables(place: Place, text: str, table: ServerTable, replaced: bool) -> None:
    """`replaced`: whether the broker puts a secret's value in for its placeholder there."""
    for name in VARIABLE.findall(text):
        if name not in table.secrets and name not in table.env:
            place.error(
                f"uses ${{{name}}}, which is not one of the server's `secrets` or `env`. "
                f'Add secrets.{name} = {{ env = "{name}" }}.'
            )
        elif name in table.secrets and not (replaced or table.secrets[name].expose):
            place.error(
                f"would send only a placeholder for {name}, as the broker fills in secrets in "
                f"credential headers alone. Set expose = true on secrets.{name}."
            )
