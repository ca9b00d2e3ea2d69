"""Reads the user's npm settings, and passes on only those about reaching a registry."""

import base64
import json
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from flowseal.setup.install.settings import (
    BUNDLE,
    InstallError,
    Settings,
    hosts_of,
    login_of,
    proxies,
    text_of,
    transport,
    without_login,
)

_NPMRC = "/etc/flowseal-npmrc"
_REGISTRY = re.compile(r"(@[^:]+:)?registry")
_CREDENTIAL = re.compile(r"//.+:(_authToken|_auth|_password|username|certfile|keyfile)")
_HARMLESS = re.compile(
    r"strict-ssl|noproxy|replace-registry-host|before|min-release-age|ignore-scripts|nodedir"
    r"|legacy-peer-deps|maxsockets|fetch-(timeout|retries|retry-\w+)"
)
_VARIABLE = re.compile(r"\$\{([^${}?]+)\??\}")


@dataclass(frozen=True)
class NpmSettings:
    values: dict[str, str]
    sources: tuple[str, ...]

    def for_step(self, *, logins: bool) -> Settings:
        values = self.values
        kept = {key: value for key, value in values.items() if _HARMLESS.fullmatch(key)}
        registries = {key: url for key, url in values.items() if _REGISTRY.fullmatch(key)}
        kept |= {key: without_login(url) for key, url in registries.items()}
        proxy = proxies()
        for name, keys in (("http_proxy", ["proxy"]), ("https_proxy", ["proxy", "https-proxy"])):
            for key in keys:
                if values.get(key, "") not in ("", "false", "null"):
                    proxy[name] = values[key]
        pem = values.get("ca", "").replace("\\n", "\n")
        way = transport(proxy, [values.get("cafile", "")], logins=logins, pem=pem)
        files = dict(way.files)
        if files[BUNDLE]:
            kept["cafile"] = BUNDLE
        if logins:
            for index, (key, value) in enumerate(self._credentials().items()):
                kept[key] = value
                if key.endswith("file"):
                    kept[key] = f"{_NPMRC}-{index}.pem"
                    files[kept[key]] = text_of(value).encode()
        files[_NPMRC] = "".join(f"{k}={json.dumps(v)}\n" for k, v in kept.items()).encode()
        env = {"npm_config_userconfig": _NPMRC, "npm_config_globalconfig": f"{_NPMRC}-none"}
        hosts = way.hosts | hosts_of(registries.values())
        return Settings({**way.env, **env}, files, hosts, hidden=self.sources)

    @property
    def has_logins(self) -> bool:
        return self.for_step(logins=True) != self.for_step(logins=False)

    def _credentials(self) -> dict[str, str]:
        found = {key: value for key, value in self.values.items() if _CREDENTIAL.fullmatch(key)}
        for key, url in self.values.items():
            if _REGISTRY.fullmatch(key) and (login := login_of(url)):
                place = without_login(url).partition(":")[2].rstrip("/")
                found[f"{place}/:_auth"] = base64.b64encode(":".join(login).encode()).decode()
        return found


def read_npm_settings(npm: tuple[str, ...]) -> NpmSettings:
    places = _ask(npm, frozenset(os.environ.items()))
    sources = (places["globalconfig"], places["userconfig"])
    values = {"registry": places["registry"]}
    for source in sources:
        values |= parse_npmrc(text_of(source))
    for name, value in os.environ.items():
        if name.lower().startswith("npm_config_") and value:
            key = name[len("npm_config_") :]
            values[key if key.startswith("//") else key.lower().replace("_", "-")] = value
    return NpmSettings(values, sources)


def parse_npmrc(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for line in text.splitlines():
        key, equals, value = (part.strip() for part in line.partition("="))
        if not equals or key.startswith(("#", ";")):
            continue
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            quoted, value = value, value[1:-1]
            with suppress(ValueError):
                value = json.loads(quoted)
        else:
            value = re.sub(r"\\([;#\\])", r"\1", re.split(r"(?<!\\)[;#]", value)[0]).strip()
        key, value = (_VARIABLE.sub(lambda m: os.environ.get(m[1], ""), t) for t in (key, value))
        if key.endswith("[]"):
            key, value = key[:-2], f"{values.get(key[:-2], '')}\n{value}"
        values[key] = value
    return values


@cache
def _ask(npm: tuple[str, ...], environment: frozenset[tuple[str, str]]) -> dict[str, str]:
    """npm shows no credential, so it is asked only for its default and where its files are."""
    env = {k: v for k, v in environment if k.lower() != "npm_config_registry"}
    try:
        # From "/", no project's .npmrc applies.
        command = [*npm, "config", "list", "--json", "--no-update-notifier", "--logs-max=0"]
        done = subprocess.run(command, cwd="/", env=env, capture_output=True, timeout=120)
        answer = json.loads(done.stdout)
        places = {key: str(answer[key]) for key in ("globalconfig", "userconfig")}
        return places | {"registry": str(answer.get("registry", ""))}
    except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError):
        raise InstallError("`npm config list` fails here. Run it, and put npm right") from None
