"""Recognises a server that has a profile, and fits what the entry says to it."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from flowseal.policy.reading.profiles import Document, profiles
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.runners import Wanted, stem
from flowseal.setup.importing.variables import REFERENCE

_READ = ("http", "smtp", "imap")  # the custodians to which any secret can be given
_BEARER = re.compile(r"""(?i)bearer\s+([^\s"'\\]+)""")


def profile_for(wanted: Wanted | None, argv: Sequence[str]) -> str | None:
    """By its package, or else by the command, module or script of the user's own copy."""
    for name, profile in profiles().items():
        covered = profile.get("about", {}).get("packages", [])
        if wanted:
            if wanted.key in covered and wanted.command in (None, profile["command"][0]):
                return name
            continue
        packages = [key.partition(":")[2] for key in covered if not key.startswith("image:")]
        module = argv[2].replace("_", "-") if list(argv[1:2]) == ["-m"] and argv[2:] else None
        script = " ".join(argv[:2])
        if stem(argv[0]) == profile["command"][0] or any(
            package == module or f"/node_modules/{package}/" in script for package in packages
        ):
            return name
    return None


def recognise_remote(draft: Draft) -> None:
    """A vendor's own copy of a server has that server's rules, and its host is the custodian."""
    url = draft.table["url"].partition("?")[0]
    for name, profile in profiles().items():
        for known in profile.get("about", {}).get("urls", []):
            if f"{url}/".startswith(f"{known}/"):
                draft.table |= {"profile": name, "custodians": ["/".join(known.split("/")[:3])]}


def further_arguments(profile: Document, arguments: list[str], paths: Sequence[str]) -> list[str]:
    """The entry's arguments, less those that the profile's command gives already."""
    given = profile["command"][1:]
    if "{paths}" in given:
        arguments = [word for word in arguments if word not in paths]
    fixed = [word for word in given if "{path" not in word]
    for start in range(len(arguments)):
        if arguments[start : start + len(fixed)] == fixed:
            return arguments[:start] + arguments[start + len(fixed) :]
    return arguments


def lift_bearer_token(profile: Document, env: dict[str, str]) -> None:
    """A token that is given inside a header becomes the profile's own secret, if it has one."""
    names = list(profile.get("secrets", ()))
    if len(names) == 1 and names[0] not in env:
        for name, value in list(env.items()):
            if "HEADERS" in name and (found := _BEARER.search(value)):
                del env[name]
                env[names[0]] = found[1]


def lift_saved_limits(profile: Document, env: dict[str, str]) -> None:
    """A sandbox does not see the server's own settings file, so its lists go into variables."""
    saved = profile.get("about", {}).get("saved_limits")
    if not saved or saved["unless"] in env:
        return
    files = (Path(name).expanduser() for name in saved["files"])
    if (file := next(filter(Path.is_file, files), None)) is None:
        return
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        raise Untakeable(
            f"{file} may limit what it writes, but cannot be read. Repair or remove that file."
        ) from None
    for key, name in saved["variables"].items():
        if isinstance(values := settings.get(key), list):
            env.setdefault(name, ",".join(map(str, values)))


def lift_urls(profile: Document, argv: Sequence[str], env: dict[str, str]) -> None:
    """A custodian that an option names goes into its variable too, where the profile looks."""
    words = [part for word in argv for part in word.split("=", 1)]
    for rule in profile.get("about", {}).get("custodians_from_env", []):
        if rule.get("option") in words[:-1]:
            env[rule["url"]] = words[words.index(rule["option"]) + 1]


def add_custodians(profile: Document, draft: Draft) -> None:
    env = profile.get("env", {}) | draft.table.get("env", {})
    rules = profile.get("about", {}).get("custodians_from_env", [])
    if found := list(dict.fromkeys(_custodians(rules, env))):
        draft.table["custodians"] = found
    rules = profile.get("about", {}).get("network_from_env", [])
    if found := [_endpoint(url) for url in _custodians(rules, env)]:
        draft.table["network"] = found


def _endpoint(url: str) -> str:
    scheme, _, host = url.partition("://")
    return host if re.search(r":\d+$", host) else f"{host}:{80 if scheme == 'http' else 443}"


def _custodians(rules: list[dict[str, str]], env: Mapping[str, str]) -> Iterator[str]:
    for rule in rules:
        text = env.get(rule.get("url") or rule["host"], "").strip()
        if not text or REFERENCE.search(text):
            continue
        if "url" in rule:
            yield "/".join(text.split("/")[:3])
            continue
        tls = env.get(rule.get("tls", ""), "true").strip().lower() in ("1", "true", "yes", "on")
        port = env.get(rule.get("port", ""), "").strip()
        host = f"[{text}]" if ":" in text and "[" not in text else text
        yield f"{rule['secure' if tls else 'plain']}://{host}{':' if port else ''}{port}"


def bind_secrets(profile: Document, draft: Draft) -> None:
    """Each secret goes only to the server's hosts. With none known, the tool must hold it."""
    custodians = draft.table.get("custodians") or profile.get("custodians", [])
    hosts = [urlsplit(url).hostname for url in custodians if url.startswith(_READ)]
    network = draft.table.get("network") or profile.get("network", [])
    hosts = hosts or [urlsplit(f"//{one}").hostname for one in network if "*" not in one]
    declared = profile.get("secrets", {})
    # Another kind of token in place of the profile's own travels the same way.
    usual: Document = next(
        (terms for name, terms in declared.items() if name not in draft.secrets), {}
    )
    exposed = []
    for name, secret in draft.secrets.items():
        terms: dict[str, Any] = declared.get(name, usual)
        if name in draft.bound:
            continue
        if terms.get("expose"):
            secret["expose"] = True
        elif not hosts:
            secret["expose"] = True
            exposed.append(name)
        elif kept := [host for host in terms.get("hosts", []) if host.split(":")[0] in hosts]:
            secret["hosts"] = kept
        elif len(set(hosts)) > 1:
            secret["hosts"] = _own_hosts(profile, draft, name) or list(dict.fromkeys(hosts))
    if exposed:
        draft.notes.append(
            f"No host is known for {', '.join(exposed)}, so the tool gets the real value "
            "(expose = true). Once its host is listed, remove `expose`."
        )
    # The entry signs in another way, and a secret that is missing would stop the start.
    for name in declared if draft.secrets else ():
        if name not in draft.secrets:
            draft.table.setdefault("env", {}).setdefault(name, "")


def _own_hosts(profile: Document, draft: Draft, secret: str) -> list[str | None]:
    """Of the custodians whose `secrets` start as this one's name does."""
    rules = profile.get("about", {}).get("custodians_from_env", [])
    own = [rule for rule in rules if "secrets" in rule and secret.startswith(rule["secrets"])]
    return [urlsplit(url).hostname for url in _custodians(own, draft.table.get("env", {}))]


def open_needs(profile: Document, settled: set[str]) -> list[str]:
    """What the profile asks of the user, less the sentences about keys that are filled in."""
    needs = profile.get("about", {}).get("needs", [])
    return [need for need in needs if not settled & set(re.findall(r"`(\w+)`", need))]
