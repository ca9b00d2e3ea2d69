"""Reads the user's pip and uv settings, and passes on only those about reaching an index."""

import configparser
import netrc
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from secrets import token_hex
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import tomlkit

from flowseal.flow import Host
from flowseal.policy.requests import RequestRule
from flowseal.sandbox.network.terms import Secret, Terms
from flowseal.setup.install.local_indexes import package_paths
from flowseal.setup.install.settings import (
    InstallError,
    Settings,
    hosts_of,
    login_of,
    proxies,
    text_of,
    transport,
    without_login,
)

_CONFIG, _CONSTRAINTS, _CLIENT_CERT = (
    f"/etc/flowseal-{name}" for name in ("uv.toml", "constraints.txt", "client.pem")
)
_UV_OPTIONS = ("index-strategy", "exclude-newer", "prerelease")
_TRUE = ("1", "true", "yes", "on")


@dataclass
class PypiSettings:
    default: str = ""
    extra: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    insecure: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    proxy: dict[str, str] = field(default_factory=proxies)
    authorities: list[str] = field(default_factory=list)
    client_cert: str = ""
    constraints: str = ""
    sources: list[str] = field(default_factory=list)

    def for_step(self, *, logins: bool) -> Settings:
        return self._spelled(_with_netrc if logins else without_login, logins)

    def for_build(self) -> Settings:
        """uv fetches and builds in one run, so a private index's login is only a placeholder.

        The build can then read that index, but cannot publish to it or learn the credential.
        """
        secrets: dict[str, Secret] = {}
        schemes: dict[Host, str] = {}

        def with_placeholder(url: str) -> str:
            if not (login := login_of(_with_netrc(url))) or not (hosts := hosts_of([url])):
                return url
            user, password = login
            fresh = Secret("index", password or user, f"flowseal-{token_hex(16)}", hosts)
            stand_in = secrets.setdefault(url, fresh).placeholder
            schemes.update(dict.fromkeys(hosts, urlsplit(url).scheme))
            return _with_login(url, *((user, stand_in) if password else (stand_in, "")))

        settings = self._spelled(with_placeholder, logins=False)
        reads = (RequestRule("GET", "/*"), RequestRule("HEAD", "/*"))
        terms = Terms(schemes, reads, tuple(secrets.values())) if secrets else None
        return replace(settings, terms=terms)

    def _spelled(self, spell: Callable[[str], str], logins: bool) -> Settings:
        indexes: list[dict[str, Any]] = [{"url": spell(url)} for url in dict.fromkeys(self.extra)]
        if self.default:
            indexes.append({"url": spell(self.default), "default": True})
        config = self.options | {
            "find-links": [*map(spell, dict.fromkeys(self.links))],
            "allow-insecure-host": self.insecure,
            "index": indexes,
        }
        way = transport(self.proxy, self.authorities, logins=logins)
        env = {**way.env, "UV_CONFIG_FILE": _CONFIG, "UV_HTTP_TIMEOUT": "180"}
        files = {**way.files, _CONFIG: tomlkit.dumps(config).encode()}
        if self.constraints:
            env["UV_CONSTRAINT"], files[_CONSTRAINTS] = _CONSTRAINTS, self.constraints.encode()
        if logins and self.client_cert:
            env["SSL_CLIENT_CERT"] = _CLIENT_CERT
            files[_CLIENT_CERT] = text_of(self.client_cert).encode()
        urls = [self.default, *self.extra, *self.links]
        hosts = way.hosts | hosts_of(url for url in urls if url.startswith("http"))
        read = package_paths(_local([self.default, *self.extra]), _local(self.links))
        return Settings(env, files, hosts, read, tuple(self.sources))


def read_pypi_settings() -> PypiSettings:
    """Where both name a default index, uv's wins."""
    settings = PypiSettings()
    _add_pip(settings)
    _add_uv(settings)
    settings.client_cert = os.environ.get("SSL_CLIENT_CERT") or settings.client_cert
    # pip passes over a local index that is missing, and uv fails on it.
    settings.extra, settings.links = (
        [url for url in urls if all(map(os.path.exists, _local([url])))]
        for urls in (settings.extra, settings.links)
    )
    return settings


def _config_folders() -> list[Path]:
    """Least binding first."""
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    own = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return [*map(Path, shared), Path(own)]


def _add_pip(settings: PypiSettings) -> None:
    *shared, own = (folder / "pip/pip.conf" for folder in _config_folders())
    named = os.environ.get("PIP_CONFIG_FILE", "")
    personal = [] if os.path.exists(named) else [Path.home() / ".pip/pip.conf", own]
    sites = [Path(prefix, "pip.conf") for prefix in (sys.base_prefix, sys.prefix)]
    files = [*shared, Path("/etc/pip.conf"), *personal, *sites, *([Path(named)] if named else [])]
    parser = configparser.RawConfigParser(strict=False)
    for file in [] if named == os.devnull else files:
        settings.sources.append(str(file))
        try:
            parser.read_string(text_of(file))
        except configparser.Error:
            raise InstallError(f"{file} is not a valid pip settings file. Correct it") from None
    pairs = [p for name in ("global", "install") if name in parser for p in parser[name].items()]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    pip = {key.lower().replace("_", "-"): value.strip() for key, value in pairs if value.strip()}

    def listed(key: str) -> list[str]:
        return pip.get(key, "").split()

    settings.default = _url(pip.get("index-url", ""))
    settings.extra += map(_url, listed("extra-index-url"))
    settings.links += map(_url, listed("find-links"))
    settings.insecure += listed("trusted-host")
    settings.authorities.append(pip.get("cert", ""))
    settings.client_cert = pip.get("client-cert", "")
    if proxy := pip.get("proxy"):
        settings.proxy |= {"http_proxy": proxy, "https_proxy": proxy}
    if pip.get("no-index", "").lower() in _TRUE:
        settings.options["no-index"] = True
    if settings.extra:
        settings.options["index-strategy"] = "unsafe-best-match"  # as pip chooses
    lines = (line for file in listed("constraint") for line in text_of(file).splitlines())
    settings.constraints = "\n".join(x for x in lines if re.match(r"\w[^@]*$", x))


def _add_uv(settings: PypiSettings) -> None:
    files = [Path("/etc/uv/uv.toml"), *(folder / "uv/uv.toml" for folder in _config_folders())]
    if named := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        files = []
    for file in files:
        settings.sources.append(str(file))
        try:
            table = tomllib.loads(text_of(file))
            _add_uv_table(settings, table.get("pip", {}) | table, file.parent)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InstallError(f"{file} is not a valid uv settings file. Correct it") from None

    def variable(key: str) -> str:
        return os.environ.get(f"UV_{key.upper().replace('-', '_')}", "")

    def index(text: str, default: bool) -> dict[str, Any]:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        name, url = named.groups() if named else ("", text)
        return {"name": name, "url": url, "default": default}

    table = {key: variable(key) for key in (*_UV_OPTIONS, "index-url") if variable(key)}
    table["extra-index-url"] = variable("extra-index-url").split()
    table["find-links"] = [link for link in variable("find-links").split(",") if link]
    table["allow-insecure-host"] = variable("insecure-host").split()
    table["index"] = [index(text, False) for text in variable("index").split()]
    table["index"] += [index(text, True) for text in variable("default-index").split()]
    _add_uv_table(settings, table, Path.cwd())


def _add_uv_table(settings: PypiSettings, table: dict[str, Any], base: Path) -> None:
    settings.default = _url(table.get("index-url", ""), base) or settings.default
    extra = []
    for index in table.get("index", []):
        url = _url(index["url"], base)
        prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', index.get('name', '').upper())}"
        user, password = (os.environ.get(f"{prefix}_{x}", "") for x in ("USERNAME", "PASSWORD"))
        url = _with_login(url, user, password) if user or password else url
        if index.get("format") == "flat":
            settings.links.append(url)
        elif index.get("default"):
            settings.default = url
        elif not index.get("explicit"):
            extra.append(url)
    extra += (_url(url, base) for url in table.get("extra-index-url", []))
    if extra and not settings.extra:
        settings.options.setdefault("index-strategy", "first-index")
    settings.extra[:0] = extra
    settings.links += (_url(url, base) for url in table.get("find-links", []))
    settings.insecure += table.get("allow-insecure-host", [])
    settings.options |= {key: table[key] for key in (*_UV_OPTIONS, "no-index") if key in table}
    for key in ("http-proxy", "https-proxy"):
        if key in table:
            settings.proxy[key.replace("-", "_")] = table[key]


def _url(text: str, base: Path = Path()) -> str:
    if not text or re.match(r"https?://|file:", text):
        return text
    return Path(os.path.abspath(base / os.path.expanduser(text))).as_uri()


def _local(urls: Iterable[str]) -> tuple[str, ...]:
    return tuple(unquote(urlsplit(url).path) for url in urls if url.startswith("file:"))


def _with_login(url: str, user: str, password: str) -> str:
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return without_login(url).replace("://", f"://{login}@", 1)


def _with_netrc(url: str) -> str:
    if url.startswith("http") and not (login_of(url) or ("", ""))[1]:
        with suppress(OSError, ValueError, netrc.NetrcParseError):
            logins = netrc.netrc(os.environ.get("NETRC") or str(Path.home() / ".netrc"))
            if entry := logins.hosts.get(urlsplit(url).hostname or ""):
                return _with_login(url, entry[0], entry[2] or "")
    return url
