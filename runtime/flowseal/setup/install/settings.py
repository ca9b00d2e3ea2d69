"""What a package client is told about the user's registries, proxies and authorities."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from flowseal.flow import Host
from flowseal.flow.hosts import canonical_host
from flowseal.messages.errors import FlowsealError
from flowseal.sandbox.network.terms import Terms
from flowseal.sandbox.network.trust import SYSTEM_BUNDLES, certificates_in

BUNDLE = "/etc/flowseal-install-ca.pem"
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")

_USERINFO = re.compile(r"(?:(?<=://)|^)[^/\s]*@")
_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080, "socks4": 1080}


class InstallError(FlowsealError):
    """A package could not be installed."""


@dataclass(frozen=True)
class Settings:
    """All that one step's sandbox is given. `files` are by their path inside it."""

    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    hosts: frozenset[Host] = frozenset()
    """The registries and proxies, which may be private."""
    read: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    """Settings files that lie in a folder that every sandbox sees."""
    terms: Terms | None = None
    """For indexes whose credentials the relay fills in, so that the sandbox never holds them."""


def without_login(url: str) -> str:
    return _USERINFO.sub("", url, count=1)


def login_of(url: str) -> tuple[str, str] | None:
    if not (found := _USERINFO.search(url)):
        return None
    user, _, password = found[0][:-1].partition(":")
    return unquote(user), unquote(password)


def hosts_of(urls: Iterable[str]) -> frozenset[Host]:
    hosts = set()
    for url in map(without_login, urls):
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.hostname and parts.scheme in _PORTS:
                hosts.add(Host(canonical_host(parts.hostname), parts.port or _PORTS[parts.scheme]))
        except ValueError as error:
            raise InstallError(
                f"the registry or proxy {url} is not a valid URL: {error}. Correct that setting"
            ) from None
    return frozenset(hosts)


def proxies() -> dict[str, str]:
    """The proxy variables, by their lower-case names."""
    names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    found = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in names}
    return {name: value for name, value in found.items() if value}


def transport(
    proxy: Mapping[str, str], authorities: Iterable[str], *, logins: bool, pem: str = ""
) -> Settings:
    """The proxies and authorities, in the forms that most programs read."""
    env = {}
    for name, value in proxy.items():
        env[name] = env[name.upper()] = value if logins else without_login(value)
    files = [*SYSTEM_BUNDLES, *authorities, *(os.environ.get(v, "") for v in CA_VARIABLES)]
    for folder in filter(None, os.environ.get("SSL_CERT_DIR", "").split(":")):
        files += map(str, Path(folder).glob("*.[0-9]"))
    text = "\n".join([pem, *map(text_of, dict.fromkeys(files))])
    bundle = certificates_in(text.encode(errors="replace"))
    hosts = hosts_of(value for name, value in proxy.items() if name != "no_proxy")
    if bundle:
        env |= dict.fromkeys(CA_VARIABLES, BUNDLE)
    return Settings(env, {BUNDLE: bundle}, hosts)


def text_of(path: str | Path) -> str:
    """A settings file's text. One that is missing or unreadable is empty, as for its client."""
    try:
        return Path(path).expanduser().read_text("utf-8-sig", "replace")
    except (OSError, RuntimeError):
        return ""
