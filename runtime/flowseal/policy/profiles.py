"""Fills in a server's table from its profile. The policy's own keys win."""

import copy
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from flowseal.policy.folders import absolute
from flowseal.policy.problems import Findings, did_you_mean, quoted
from flowseal.shipped import shipped

Document = dict[str, Any]

# Merged name by name, so that a policy can add one variable or replace one rule.
_BY_NAME = ("env", "secrets", "limits", "tools", "places")
_ABOUT = "about"  # for people and for `flowseal import`; no key of a server


@cache
def profiles() -> dict[str, Document]:
    files = sorted(shipped("tool_sandboxes").glob("*.toml"))
    return {file.stem: tomllib.loads(file.read_text(encoding="utf-8")) for file in files}


def apply_profiles(document: Document, base: Path, findings: Findings) -> None:
    """Works on the parsed file, before the schema. What is malformed is left for the schema."""
    servers = document.get("servers")
    for name, table in list(servers.items()) if isinstance(servers, dict) else ():
        if not (isinstance(table, dict) and isinstance(wanted := table.get("profile"), str)):
            continue
        if (profile := profiles().get(wanted.strip().lower())) is None:
            fix = did_you_mean(wanted, profiles()) or f"Use one of: {', '.join(profiles())}."
            findings.error(("servers", name, "profile"), f"cannot be {quoted(wanted)}. {fix}")
        else:
            if "{paths}" in profile["command"] and not (table.get("read") or table.get("write")):
                findings.warn(
                    ("servers", name), "can see no folder. List some in `read` or `write`."
                )
            document["servers"][name] = _merged(_with_paths(profile, table, base), table)


def _merged(profile: Document, table: Document) -> Document:
    merged = {key: value for key, value in profile.items() if key != _ABOUT} | table
    for key in _BY_NAME:
        if isinstance(table.get(key), dict):
            merged[key] = profile.get(key, {}) | table[key]
    if "command" in table and "package" not in table:
        merged.pop("package", None)  # the user's own copy of the server
        merged.pop("companions", None)
    # A variable is given in one way, and the policy's way wins.
    for own, other in (("env", "secrets"), ("secrets", "env")):
        if isinstance(table.get(own), dict) and isinstance(merged.get(other), dict):
            overruled = table[own].keys() - table.get(other, {}).keys()
            merged[other] = {k: v for k, v in merged[other].items() if k not in overruled}
    return merged


def _with_paths(profile: Document, table: Document, base: Path) -> Document:
    """In `command` and `env`, {paths} is all the server's data paths and {path} is the first.

    An item that needs a path is left out if the server has none.
    """
    lists = (table.get(key) for key in ("write", "read"))
    listed = [path for paths in lists if isinstance(paths, list) for path in paths]
    paths = [absolute(path, base) for path in listed if isinstance(path, str) and "\0" not in path]

    def filled(text: str) -> list[str]:
        if text == "{paths}":
            return paths
        if "{path}" in text:
            return [text.replace("{path}", path) for path in paths[:1]]
        return [text]

    command = [part for word in profile["command"] for part in filled(word)]
    env = {key: part for key, value in profile.get("env", {}).items() for part in filled(value)}
    return copy.deepcopy(profile) | {"command": command, "env": env}
