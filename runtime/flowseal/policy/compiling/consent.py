"""Compiles `[consent]`: how owners are asked, and where they answer."""

from dataclasses import replace

from flowseal.flow import Host
from flowseal.places.paths import absolute
from flowseal.policy import values
from flowseal.policy.compiling.custody import compile_source
from flowseal.policy.model import ConsentSettings, OwnerMail
from flowseal.policy.reading.problems import Place
from flowseal.policy.reading.schema import PolicyTable
from flowseal.policy.routes import LOOPBACK_NAMES

_ANY_LOOPBACK_PORT = Host("127.0.0.1", 0)
_EVERY_ADDRESS = ("0.0.0.0", "::")


def compile_consent(place: Place, policy: PolicyTable) -> ConsentSettings:
    table = policy.consent
    settings = ConsentSettings(table.seconds, table.request_seconds)
    if table.smtp is None:
        for key in sorted(table.model_fields_set - {"seconds", "request_seconds"}):
            place.at(key).warn("has no effect without `smtp`.")
        return settings
    if table.smtp.scheme not in ("smtp", "smtps"):
        place.at("smtp").error("must start with smtp:// or smtps://.")
    senders = [str(person) for person in (table.sender, *policy.user) if "@" in str(person)]
    if not senders:
        place.at("smtp").error("needs a `sender`, or a mail address in `user`.")
    listen = table.listen or _ANY_LOOPBACK_PORT
    if not isinstance(listen, Host):
        place.at("listen").error('must be one address, like "127.0.0.1:8700".')
        return settings
    if table.url and not table.listen:
        place.at("url").error("needs `listen`, so that a proxy can find the page.")
    if listen.name in _EVERY_ADDRESS and not table.url:
        place.at("listen").error("needs `url`, the address that links will have.")
    if listen.name not in LOOPBACK_NAMES or (table.url or "").startswith("http:"):
        place.at("listen").warn(
            "serves records without TLS. Listen on loopback, behind a proxy at an https `url`."
        )
    source = table.password
    password = compile_source(place.at("password"), "password", source) if source else None
    sender = next(iter(senders), "")
    ca_file = table.ca_file and absolute(table.ca_file, place.folder)
    login = table.username or sender
    mail = OwnerMail(table.smtp, sender, login, password, ca_file, listen, table.url, table.unread)
    return replace(settings, mail=mail, page_hosts=_page_hosts(listen, table.url))


def _page_hosts(listen: Host, url: str | None) -> frozenset[Host]:
    local = listen.name in (*LOOPBACK_NAMES, *_EVERY_ADDRESS)
    hosts = {listen, *(Host(name, listen.port) for name in LOOPBACK_NAMES if local)}
    if url:
        hosts.add(values.custodian("/".join(url.split("/")[:3])).host)
    return frozenset(hosts)
