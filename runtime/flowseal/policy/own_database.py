"""Flow rule 7 for a state that is in PostgreSQL: no tool gets a way into it."""

import os
from collections.abc import Iterator, Mapping

from flowseal.flow import Host
from flowseal.flow.aliases import may_be_among, plainest
from flowseal.places.database import database_url
from flowseal.policy.connection_strings import addresses_in, read_connection
from flowseal.policy.model import Server
from flowseal.policy.reading.problems import Place

_FILES = {"passfile": "~/.pgpass", "sslkey": "~/.postgresql/postgresql.key"}


def _settings() -> Mapping[str, str]:
    """With those that the driver takes from libpq's variables."""
    if (connection := read_connection(database_url())) is None:
        return {}
    usual = {key: os.environ.get(f"PG{key.upper()}") for key in ("host", "port", "user", *_FILES)}
    given = (*usual.items(), *connection.settings.items())
    return _FILES | {key: value for key, value in given if value}


def login_files() -> list[str]:
    """Those that exist."""
    settings = _settings()
    files = (os.path.abspath(os.path.expanduser(settings[key])) for key in _FILES if settings)
    return list(filter(os.path.exists, files))


def _hosts(settings: Mapping[str, str]) -> Iterator[Host]:
    for name, port in addresses_in(settings) if settings else ():
        is_local = not name or name.startswith(("/", "%"))
        yield Host("localhost" if is_local else name.lower(), int(port) if port.isdigit() else 5432)


def refuse_a_way_in(place: Place, server: Server) -> None:
    """Another database on the same server is in order, if egress logs in with another account."""
    settings = _settings()
    ours = frozenset(map(plainest, _hosts(settings)))
    others = {
        host
        for host, logins in server.logins.items()
        if settings.get("user") and all(one.user != settings["user"] for one in logins)
    }
    for host in sorted(server.routes.allowed - others, key=str):
        if isinstance(host, Host) and may_be_among(host, ours):
            place.error(
                f"can reach {host}, which keeps the broker's state (FLOWSEAL_DATABASE), so it "
                "could read every record and change its label. Use another database server, or "
                "make it a postgres:// custodian with an account that has no rights there."
            )
