"""Reads what the user's docker and podman know of one registry."""

import base64
import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowseal.places.images import HUB, Reference
from flowseal.setup.install.images.job import is_loopback
from flowseal.setup.install.settings import InstallError, text_of

_HUB_KEY = f"https://index.{HUB}/v1/"
_HELPER_SECONDS = 60


def login_for(image: Reference) -> list[str]:
    """The user name and the password, or nothing."""
    for file in _files():
        try:
            if text_of(file).strip() and (login := _in_config(json.loads(text_of(file)), image)):
                return login
        except (ValueError, TypeError, AttributeError):
            raise InstallError(f"{file} is not a valid file of logins. Correct it") from None
    return []


def authorities_for(registry: str) -> list[str]:
    tops = ("/etc/docker", "/etc/containers", _config() / "docker", _config() / "containers")
    return [str(file) for top in tops for file in Path(top, "certs.d", registry).glob("*.crt")]


def needs_no_tls(registry: str) -> bool:
    for file in ("/etc/docker/daemon.json", _config() / "docker/daemon.json"):
        with suppress(ValueError, TypeError, KeyError):
            if registry in list(json.loads(text_of(file))["insecure-registries"]):
                return True
    return is_loopback(registry)


def _config() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _files() -> Iterator[Path]:
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        yield Path(named)
    yield Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    for folder in filter(None, (os.environ.get("XDG_RUNTIME_DIR"), str(_config()))):
        yield Path(folder, "containers/auth.json")


def _in_config(config: dict[str, Any], image: Reference) -> list[str]:
    key = _HUB_KEY if image.registry == HUB else image.registry
    helpers = config.get("credHelpers") or {}
    helper = helpers.get(key) or helpers.get(image.registry) or config.get("credsStore")
    if helper and (login := _from_helper(helper, key)):
        return login
    # podman's keys may name a part of a registry, and docker's may be URLs.
    for name, entry in sorted((config.get("auths") or {}).items(), reverse=True):
        scope = HUB if name == _HUB_KEY else re.sub(r"^https?://|(/v[12])?/*$", "", name)
        if f"{image.registry}/{image.repository}/".startswith(f"{scope}/"):
            user, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
            if password := entry.get("identitytoken") or password or entry.get("password"):
                return [user or entry.get("username", ""), password]
    return []


def _from_helper(helper: str, key: str) -> list[str]:
    with suppress(OSError, subprocess.SubprocessError, ValueError, KeyError):
        command = [f"docker-credential-{helper}", "get"]
        done = subprocess.run(
            command, input=key.encode(), capture_output=True, cwd="/", timeout=_HELPER_SECONDS
        )
        answer = json.loads(done.stdout)
        return [answer["Username"], answer["Secret"]] if answer["Secret"] else []
    return []
