"""Spells out a `mongodb+srv://` URL, since a sandbox's name server gives only addresses."""

import re

import dns.exception
import dns.resolver

from flowseal.policy.connection_strings import Connection

_SECONDS = 5.0
_FROM_DNS = ("authsource", "replicaset", "loadbalanced")  # all that the specification allows


def with_members(text: str, connection: Connection, notes: list[str]) -> str:
    """The URL with the cluster's members in it, or as it is if they cannot be learnt."""
    settings = connection.settings
    name = settings.get("host", "").lower()
    domain = name.partition(".")[2] if name.count(".") > 1 else name
    try:
        found = _records(f"_{settings.get('srvservicename', 'mongodb')}._tcp.{name}", "SRV")
        members = sorted(
            f"{target.rstrip('.')}:{port}" for *_, port, target in map(str.split, found)
        )
        extras = [item for one in _records(name, "TXT") for item in one.replace('"', "").split("&")]
    except dns.exception.DNSException:
        members = []
    if not members or not all(
        one.lower().rpartition(":")[0].endswith(f".{domain}") for one in members
    ):
        notes.append(
            "Its cluster's members could not be looked up, and a sandbox cannot do that. Import "
            "again with the network up, or with the mongodb:// form of its URL."
        )
        return text
    notes.append("Its cluster's members are listed by name. If they change, import it afresh.")
    added = [one for one in extras if one.partition("=")[0].lower() in {*_FROM_DNS} - {*settings}]
    added += [] if settings.keys() & {"tls", "ssl"} else ["tls=true"]
    start, _, rest = re.split(
        rf"(?i)({re.escape(name)})(?=[/?]|$)",
        connection.written("\1", ["srvservicename"]),
        maxsplit=1,
    )
    path, _, query = rest.partition("?")
    query = "&".join(filter(None, [query, *added]))
    url = f"{re.sub(r'(?i)[+]srv', '', start, count=1)}{','.join(members)}{path or '/'}?{query}"
    return url.removesuffix("?").replace("\1", connection.spelled_password)


def _records(name: str, kind: str) -> list[str]:
    answer = dns.resolver.resolve(name, kind, lifetime=_SECONDS, raise_on_no_answer=False)
    return [record.to_text() for record in answer.rrset or ()]
