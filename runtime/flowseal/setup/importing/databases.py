"""Makes a custodian of each database that an entry names, and a secret of its password."""

import getpass
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from flowseal.flow import Host
from flowseal.policy import values
from flowseal.policy.connection_strings import (
    ENGINES,
    THIS_MACHINE,
    Connection,
    addresses_in,
    read_connection,
)
from flowseal.policy.databases import LOGGED_IN_TO, custodian_url, login_of
from flowseal.policy.routes import is_local_or_literal
from flowseal.setup.importing import database_tls
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.database_places import (
    Group,
    Slot,
    engine_at,
    engine_named,
    groups_of,
    pieces_of,
    slots_of,
)
from flowseal.setup.importing.database_tls import Tls, tls_of
from flowseal.setup.importing.draft import Draft, Settled
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.paths import Paths
from flowseal.setup.importing.seed_lists import with_members
from flowseal.setup.importing.tokens import holds_a_token, names_a_token
from flowseal.setup.importing.variables import REFERENCE, reference

_CONTAINERS_HOST = re.compile("|".join(map(re.escape, filter(None, THIS_MACHINE))))
_LIST_IT = 'List it in `custodians`, like "postgres://HOST:5432".'


@dataclass(frozen=True, slots=True)
class _Database:
    """Egress logs in to it if it has `tls`."""

    scheme: str
    hosts: list[Host]
    user: str
    tls: Tls | None


def take_databases(call: Invocation, draft: Draft, paths: Paths, program: str) -> None:
    """Changes `call` too. The words in `program` may say which kind of database is meant."""
    draft.table["env"] = dict(call.env)  # so that no secret takes a variable's name
    slots = list(slots_of(call))
    taking = _Taking(call, draft, paths, engine_named(program), groups_of(slots))
    for slot in slots:
        taking.take_strings(slot)
    for group in taking.groups:
        taking.take_group(group)
    taking.conclude()


@dataclass
class _Taking:
    call: Invocation
    draft: Draft
    paths: Paths
    hinted: str
    groups: list[Group]
    _found: list[tuple[_Database, str | None]] = field(default_factory=list)  # with its secret
    _merged: list[Group] = field(default_factory=list)
    _secrets: dict[Slot, str] = field(default_factory=dict)

    def take_strings(self, slot: Slot) -> None:
        whole = REFERENCE.fullmatch(slot.value)
        text = os.environ.get(whole[1], "") if whole else slot.value
        if whole and not text and re.search(r"(?i)(d.*b.*|pg.*)(ur[il]|dsn|string)$", whole[1]):
            self.draft.notes.append(
                f"{whole[1]} is not set here. If it names a database, set it and import again."
            )
        pieces = pieces_of(text)
        if whole and len(pieces) > 1:  # its passwords would have to be copied to files
            return
        taken = [self._take_string(piece, slot.name, whole and whole[1]) for piece in pieces]
        if any(taken):
            rest = zip(taken, pieces, strict=True)
            hidden = (new or self._hidden(old, holds_a_token("", old)) for new, old in rest)
            self._put(slot, "".join(hidden))

    def _take_string(self, text: str, name: str, variable: str | None) -> str | None:
        """The text that the tool gets in its place, if it names a database."""
        connection = read_connection(text)
        if connection and connection.driver == "srv":
            connection = read_connection(with_members(text, connection, self.draft.notes))
        if connection is None:
            return None
        engine = connection.engine or self._guessed(name, connection.settings)
        engine = engine or ("postgres" if connection.driver == "libpq" else "")
        group = next((one for one in self.groups if one.beside(engine)), Group("", False))
        settings = {**(group.beside(engine) or {}), **connection.settings}
        if (database := self._database(engine, settings, group)) is None:
            return None
        if addresses_in(group.settings)[0][0] in ("", addresses_in(settings)[0][0]):
            self._merged.append(group)
        secret = self._settle(group, database)
        if group.engine or group.settings.get("password") == settings.get("password"):
            self._found.append((database, secret))
        if "password" in connection.settings:
            secret = self._password(connection, database, variable)
            self._found.append((database, secret))
        parts = connection.written("\1", database_tls.KEYS if database.tls else ()).split("\1")
        others = {key: value for key, value in connection.settings.items() if key != "password"}
        has_token = any(names_a_token(k) or "token:" in v.lower() for k, v in others.items())
        local = (_CONTAINERS_HOST.sub("localhost", part) for part in parts)
        stand_in = reference(secret) if secret and "password" in connection.settings else ""
        return stand_in.join(self._hidden(part, has_token) for part in local)

    def take_group(self, group: Group) -> None:
        settings = group.settings
        has_host = bool(settings.keys() & {"host", "hostaddr"})
        has_login = bool(settings.keys() & {"user", "password"})
        if not has_host and (self._found or not (has_login and group.engine)):
            return
        if any(group is other for other in self._merged):
            return
        engine = group.engine or self._guessed("", settings)
        # A bare --host may be where the server itself listens.
        is_bare = not (group.engine or group.is_general)
        is_sure = engine_at(settings.get("port", "")) or (engine and has_login)
        if is_bare and (self._found or not is_sure):
            return
        if database := self._database(engine, settings, group):
            self._found.append((database, self._settle(group, database)))

    def _guessed(self, name: str, settings: Mapping[str, str]) -> str:
        return engine_named(name) or engine_at(addresses_in(settings)[0][1]) or self.hinted

    def _database(self, engine: str, given: Mapping[str, str], group: Group) -> _Database | None:
        scheme, usual_port = ENGINES.get(engine, ("database", ""))
        settings = {k: v if k == "password" else _filled(v) for k, v in given.items()}
        hosts = []
        for name, port in addresses_in(settings):
            name = "localhost" if name in THIS_MACHINE else f"[{name}]" if ":" in name else name
            with suppress(ValueError):
                hosts.append(values.custodian(f"tcp://{name}:{port or usual_port}").host)
        if not hosts or settings.keys() & {"socket", "socketpath", "unixsocket"}:
            self.draft.notes.append(
                f"Its database has no host and port that a sandbox could reach. {_LIST_IT}"
            )
            return None
        user = settings.get("user", "")
        if scheme == "postgres":  # libpq would look for a socket, and for the sandbox's account
            if not user:
                user = self.call.env["PGUSER"] = getpass.getuser()
            if not settings.keys() & {"host", "hostaddr"}:
                self.call.env["PGHOST"] = "localhost"
        tls = self._tls(scheme, user, tls_of(engine, settings), group)
        password = settings.get("password", "")
        if ("\0" in password and not REFERENCE.fullmatch(password)) or (
            scheme == "redis" and not password
        ):
            tls = None
        for key, value in () if tls else settings.items():
            if re.search("ssl|tls", key) and os.path.isfile(os.path.expanduser(value)):
                self.paths.read.append(self.call.locate(value))
        return _Database(scheme, hosts, user, tls)

    def _tls(self, scheme: str, user: str, tls: Tls | None, group: Group) -> Tls | None:
        """As it is, if egress can log in on those terms."""
        in_group = [slot for key, slot in group.slots.items() if key in database_tls.KEYS]
        # What an option or a MySQL server's own variable means is for that server to say.
        is_unclear = any(slot.index is not None or scheme == "mysql" for slot in in_group)
        if scheme not in LOGGED_IN_TO or tls is None:
            return None
        if is_unclear and tls.options.get("sslmode") != "disable":
            return None
        try:
            login_of(scheme, user, None, tls.options)
        except ValueError:
            return None
        if tls.ca_file:
            file = str(self.call.locate(tls.ca_file))
            if not os.path.isfile(file):
                raise Untakeable(f"{file} does not exist. Correct the path, and import again.")
            if self.draft.table.setdefault("ca_file", file) != file:
                return None
        return tls

    def _password(self, connection: Connection, database: _Database, variable: str | None) -> str:
        spelled, hint = connection.spelled_password, f"{database.scheme}_password"
        inner = REFERENCE.fullmatch(connection.settings["password"])
        if variable or inner:
            source = reference(variable) if variable else connection.settings["password"]
            name = self.draft.hide(hint, source).strip("\0")
            if variable or (connection.is_url and database.tls):
                self.draft.secrets[name]["in_url"] = True
            return name
        if "\0" in spelled:
            raise Untakeable("its database password is partly a variable. Make it wholly one.")
        value = connection.settings["password"] if database.tls else spelled
        return self.draft.hide(hint, value).strip("\0")

    def _settle(self, group: Group, database: _Database) -> str | None:
        """Leaves the tool only what it needs of the group, and gives its password's secret."""
        for key, slot in group.slots.items():
            if key in database_tls.KEYS and database.tls and slot.index is None:
                self.call.env.pop(slot.name, None)
            elif key in ("host", "hostaddr", "port", "user"):
                self._put(slot, _CONTAINERS_HOST.sub("localhost", _filled(slot.value)))
        given = group.slots.get("password")
        if given is None or ("\0" in given.value and not REFERENCE.fullmatch(given.value)):
            return None
        if given not in self._secrets and given.index is None:
            self.draft.keep(given.name, self.call.env.pop(given.name))
            self._secrets[given] = given.name
        elif given not in self._secrets:
            self._put(given, stand_in := self.draft.hide(given.name, given.value))
            self._secrets[given] = stand_in.strip("\0")
        return self._secrets[given]

    def _hidden(self, text: str, has_token: bool) -> str:
        return self.draft.hide_parts("connection", text, has_token)

    def _put(self, slot: Slot, value: str) -> None:
        if slot.index is None:
            self.call.env[slot.name] = Settled(value)
        else:
            self.call.argv[slot.index] = Settled(slot.lead + value)

    def conclude(self) -> None:
        table, custodians = self.draft.table, {}
        for database, secret in self._found:
            for host in database.hosts:
                url = f"{database.scheme}://{host}"
                if database.tls:
                    options = database.tls.options
                    url = custodian_url(database.scheme, host, database.user, secret, options)
                if (host, database.user) not in custodians or secret:
                    custodians[host, database.user] = url
        hosts = list(dict.fromkeys(host for host, _ in custodians))
        if not hosts:
            return
        table["custodians"] = list(dict.fromkeys(custodians.values()))
        table["allow_private"] = [str(host) for host in hosts if not is_local_or_literal(host)]
        self.draft.notes.append(
            f"Its database at {', '.join(map(str, hosts))} counts as your own, and may be told "
            "anything. If other people read it, give the tools that write there a `to`."
        )
        passwords = {*self._secrets.values(), *(secret for _, secret in self._found if secret)}
        unread = {secret for database, secret in self._found if not database.tls}
        for name in sorted(passwords):
            self.draft.bound.add(name)
            if any(f"{{secret:{name}}}" in url for url in table["custodians"]):
                continue
            if name not in unread and any(name == secret for _, secret in self._found):
                self._forget(name)
                continue
            self.draft.secrets[name]["expose"] = True
            self.draft.notes.append(
                f"The tool gets the real {name} (expose = true), since flowseal cannot make that "
                "login for it."
            )

    def _forget(self, name: str) -> None:
        """A second password for one login. Egress heeds none that the tool sends."""
        del self.draft.secrets[name]
        self.draft.tokens.pop(name, None)
        self.call.env.setdefault(name, Settled(reference(name)))
        for slot in list(slots_of(self.call)):
            if reference(name) in slot.value:
                self._put(slot, slot.value.replace(reference(name), "unused"))


def _filled(text: str) -> str:
    """The policy must know a host or a user beforehand."""

    def value(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise Untakeable(f"its database's settings use ${found[1]}. Set it, and import again.")
        return os.environ[found[1]]

    return REFERENCE.sub(value, text)
