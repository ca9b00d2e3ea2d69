"""A policy as the broker uses it: validated, with paths, people and selectors compiled."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from flowseal.flow import Host, Parties, Person, Trust
from flowseal.flow.integrity.decision import Known
from flowseal.flow.rules import Rule, Service
from flowseal.flow.separation import Lots
from flowseal.places.folders import models_folder
from flowseal.places.logins import LoginFile
from flowseal.places.packages import Package
from flowseal.places.paths import ancestors
from flowseal.policy.databases import Login
from flowseal.policy.limits import Layers, Limits
from flowseal.policy.requests import RequestRule
from flowseal.policy.routes import Routes
from flowseal.policy.selectors import Selector, SelectorError
from flowseal.policy.values import Custodian
from flowseal.wire.json import JsonObject

Backend = Literal["local", "openai", "none"]


@dataclass(frozen=True, slots=True)
class DeclassifierSettings:
    """`models` is the local models' folder. The keys after it are the hosted judge's."""

    backend: Backend = "local"
    retries: int = 5
    models: Path = field(default_factory=models_folder)
    model: str = "gpt-4.1-mini"
    base_url: str = "https://api.openai.com/v1"
    api_key_env: str | None = None  # None: OPENAI_API_KEY, which a local endpoint may do without
    timeout_seconds: float = 30.0


@dataclass(frozen=True, slots=True)
class BrokerSettings:
    """Caps, and how long things are kept. With no `record_days`, a held record keeps its text."""

    idle_seconds: float = 1800
    max_sessions: int = 10_000
    max_sandboxes: int = 256
    max_calls: int = 1024
    max_session_calls: int = 256
    record_days: float | None = None
    history_days: float = 90
    log_days: float = 365
    telemetry: bool = False


@dataclass(frozen=True, slots=True)
class PeopleSettings:
    """Who may sign in over the network besides the user, and how much each may ask."""

    allowed: Parties = frozenset()
    issuer: str | None = None
    audience: str = ""
    ca_file: str | None = None
    calls_per_minute: int = 600
    max_people: int = 100


@dataclass(frozen=True, slots=True)
class ConsentSettings:
    """How long an approval lasts, and how long a request, or its denial, stands."""

    seconds: float = 24 * 3600
    request_seconds: float = 3 * 24 * 3600
    mail: "OwnerMail | None" = None
    page_hosts: frozenset[Host] = frozenset()  # the names under which the owners' page answers

    @property
    def page_port(self) -> int | None:
        return self.mail.listen.port if self.mail else None


@dataclass(frozen=True, slots=True)
class IntegritySettings:
    enabled: bool = True
    known: Known = field(default_factory=Known)


@dataclass(frozen=True, slots=True)
class Lookup:
    """A read that the broker makes for itself. `tool` is the server's own name, unprefixed."""

    tool: str
    arguments: Selector
    optional: bool = False  # if it fails it is null, and the call is judged without it


@dataclass(frozen=True, slots=True)
class ToolRule(Rule):
    """With what the broker does for it. `lookups` keep the file's order."""

    lookups: Mapping[str, Lookup] = field(default_factory=dict)
    requests: tuple[RequestRule, ...] = ()
    attaches: Selector | None = None
    # With these, the rule is only a choice among others, by the text of `operation`'s value.
    operation: Selector | None = None
    cases: Mapping[str, "ToolRule"] = field(default_factory=dict)

    def for_call(self, arguments: JsonObject, is_lookup: bool) -> "ToolRule | None":
        """A value that no case spells exactly has no rule, since the tool may read it as any."""
        if self.operation is None:
            return self
        try:
            value = self.operation.select({"args": arguments, "lookup": is_lookup})
        except SelectorError:
            return None
        if isinstance(value, str):
            return None if value in ("true", "false", "null") else self.cases.get(value)
        return self.cases.get(json.dumps(value))

    @property
    def variants(self) -> "Collection[ToolRule]":
        return self.cases.values() or (self,)


@dataclass(frozen=True, slots=True)
class SecretSource:
    """Where the value for the tool's variable `name` comes from: exactly one of the three."""

    name: str
    env: str | None
    file: Path | None
    credential: str | None
    hosts: Parties
    expose: bool
    in_url: bool = False  # the source is a database's URL, or a password as a URL spells it
    is_personal: bool = False  # its `file` has `{user}`

    @property
    def origin(self) -> str:
        if self.credential:
            return f"the systemd credential {self.credential}"
        return f"the variable {self.env}" if self.env else f"the file {self.file}"


@dataclass(frozen=True, slots=True, kw_only=True)
class OAuth:
    """How a remote server logs in. The URL, and the client's id and secret, may hold `${NAME}`."""

    url: str = field(repr=False)
    host: Host
    file: LoginFile
    login: str | None  # the id of the one that it had when the policy was loaded
    client_id: str | None
    client_secret: str | None = field(repr=False)
    secrets: tuple[SecretSource, ...]
    scopes: tuple[str, ...] | None  # None: those that the server asks for
    redirect_uri: str
    issuer: str | None
    resource: str | None
    parameters: tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class OwnerMail:
    """How owners are sent their links, and where those lead. A port of 0 is any free one."""

    server: Custodian
    sender: str
    username: str
    password: SecretSource | None
    ca_file: str | None
    listen: Host
    url: str | None
    unread: bool  # the operator's word that no tool can read the sender's mail


@dataclass(frozen=True, slots=True, kw_only=True)
class Server(Service):
    """Paths are absolute with their symlinks kept; `resolved` gives each one's real path.

    A tool is shown as `prefix` + its name. `tools` is keyed by the name without the prefix.
    """

    prefix: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str | None
    program: tuple[str, ...]
    read: tuple[str, ...]
    write: tuple[str, ...]
    resolved: Mapping[str, str]
    limits: Limits
    call_seconds: float
    start_seconds: float
    routes: Routes
    custodians: tuple[Custodian, ...]
    tools: Mapping[str, ToolRule]
    requests: tuple[RequestRule, ...] | None  # None: any
    secrets: tuple[SecretSource, ...]
    ca_file: str | None
    package: Package | None
    url: str | None = None  # of a remote server, without the query
    oauth: OAuth | None = None  # of a remote server that could log in
    has_browser: bool = False
    # With an image: each place in it that shows one of the host's paths, with the real path.
    mounts: Mapping[str, str] | None = None
    searched: tuple[str, ...] = ()  # folders in which its code is looked for, and so read-only
    adapted: tuple[str, ...] = ()  # the tools made of `programs` or `functions`
    # The same server for one call that reads `reach.hidden`, if it could not pass that on.
    unhidden: "Server | None" = None
    # The same server for one call that may change the names around `reach.hidden`, likewise.
    live: "Server | None" = None
    view: Literal["usual", "unhidden", "live"] = "usual"
    hide: tuple[str, ...] = ()
    only: tuple[str, ...] = ("*",)
    # The person's own writable paths, each with the folder that must exist for it to be made.
    to_make: tuple[tuple[str, str], ...] = ()
    may_lose_files: bool = False  # nothing says whether what it saves in its home matters

    def shows(self, tool: str) -> bool:
        """Whether the agent is offered it. The broker's own lookups may use any tool."""
        is_hidden = any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in self.hide)
        return not is_hidden and any(fnmatchcase(tool, pattern) for pattern in self.only)

    @property
    def code(self) -> tuple[str, ...]:
        """`program`, and the folder of an installed package."""
        installed = self.package and not self.package.is_image and str(self.package.folder)
        return (*self.program, installed) if installed else self.program

    @property
    def image(self) -> str | None:
        """The installed image's folder. `command` and `cwd` then name nothing on the host."""
        return str(self.package.folder) if self.package and self.package.is_image else None

    def on_host(self, path: str) -> str:
        """The host's name for one of the sandbox's paths. Empty for one of its image's own."""
        if self.mounts is None:
            return path
        place = next((p for p in (path, *ancestors(path)) if p in self.mounts), None)
        if place is None or path != os.path.normpath(path):
            return ""
        return self.mounts[place].rstrip("/") + path.removeprefix(place) or "/"

    @property
    def logins(self) -> dict[Host, tuple[Login, ...]]:
        """At each database for which egress logs in."""
        known = [(one.host, one.login) for one in self.custodians if one.login]
        return {host: tuple(login for at, login in known if at == host) for host, _ in known}

    @property
    def confined(self) -> bool:
        """False for a remote server: only the bridge to it runs in a sandbox."""
        return self.url is None


@dataclass(frozen=True, slots=True)
class Policy:
    path: Path
    trust: Trust
    declassifier: DeclassifierSettings
    layers: Layers
    servers: Mapping[str, Server]
    text: str = field(default="", repr=False)
    digest: str = ""  # of what the file says, with its profiles. Comments and layout do not count.
    warnings: tuple[str, ...] = ()
    consent: ConsentSettings = ConsentSettings()
    broker: BrokerSettings = BrokerSettings()
    private_parts: tuple[str, ...] = ()  # real paths, shared with fewer than the folder around them
    shared: Mapping[str, Parties] = field(default_factory=dict)  # `[paths]`, by real path
    written_by: Mapping[str, Parties] = field(default_factory=dict)  # likewise
    integrity: IntegritySettings = field(default_factory=IntegritySettings)
    people: PeopleSettings = PeopleSettings()
    person: Person | None = None  # None: it is the operator's own
    for_people: "Policy | None" = None  # in the operator's: that of a made-up person
    lots: tuple[Lots, ...] = ()  # wherever each person has a path of their own
    # What the file has only for others. Its secrets are still hidden, and its code read-only.
    left_out: tuple[Server, ...] = ()
    unused_secrets: tuple[SecretSource, ...] = ()

    @property
    def every_server(self) -> dict[str, Server]:
        """Also those that the file has only for others."""
        return {**self.servers, **{server.name: server for server in self.left_out}}

    @property
    def credentials(self) -> Path:
        """The folder from which the systemd unit loads each `credential`."""
        return self.path.parent / "credentials"

    @property
    def secret_sources(self) -> list[SecretSource]:
        sources = [source for server in self.servers.values() for source in server.secrets]
        sources += [s for one in self.servers.values() if one.oauth for s in one.oauth.secrets]
        mail = self.consent.mail
        return [*sources, mail.password] if mail and mail.password else sources
