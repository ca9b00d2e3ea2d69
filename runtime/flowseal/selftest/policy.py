"""The throw-away policy. Every server is the same probe tool, with different grants."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import tomlkit

from flowseal.places.shipped import shipped
from flowseal.selftest.processes import TOKEN_VARIABLE
from flowseal.selftest.site import Site
from flowseal.wire.json import JsonObject

TOOL_FOLDER = shipped("tool_sandboxes") / "selftest"

LISTED, WILDCARD, UNLISTED = "listed.selftest.test", "wild.selftest.test", "evil.test"
FRIEND = "friend@selftest.test"
# The suite's network namespace is empty, so every port is free.
LISTED_PORT, CUSTODIAN_PORT, OTHER_PORT, MAIL_PORT = 8001, 8002, 8003, 8025
MEMORY_MIB, PROCESSES, SCRATCH_MIB, CALL_SECONDS = 96, 24, 8, 1


def tool_command(*arguments: Path) -> list[str]:
    python = os.path.realpath(sys.executable)
    return [python, "-E", "-S", "-B", *map(str, (TOOL_FOLDER / "probe_tool.py", *arguments))]


def servers(site: Site) -> dict[str, JsonObject]:
    listed = f"{LISTED}:{LISTED_PORT}"
    limits = {
        "memory": f"{MEMORY_MIB}MiB",
        "processes": PROCESSES,
        "scratch": f"{SCRATCH_MIB}MiB",
    }
    return {
        "files": {"write": [site.work], "read": [site.read], "program": [TOOL_FOLDER, site.code]},
        "neighbour": {"write": [site.neighbours]},
        "small": {"limits": limits},
        "hasty": {"write": [site.work], "limits": {"call_seconds": CALL_SECONDS}},
        "listed": {"network": [listed, f"*.{WILDCARD}:{LISTED_PORT}"], "allow_private": True},
        "web": {"network": ["*", listed]},
        "empty": {"network": []},
        "private": {"read": [site.read]},
        "public": {"read": [site.read], "public": True},
        "shifty": {"command": tool_command(site.definitions), "program": [TOOL_FOLDER, site.code]},
        "office": {
            "custodians": [f"http://127.0.0.1:{port}" for port in (CUSTODIAN_PORT, OTHER_PORT)],
            "requests": ["GET /open/*"],
            "secrets": {"TOKEN": {"env": TOKEN_VARIABLE, "hosts": [f"127.0.0.1:{CUSTODIAN_PORT}"]}},
            "tools": {
                "attempt": {"kind": "read"},
                "deliver": {"kind": "write", "to": "args.to", "requests": ["POST /send"]},
            },
        },
        "mail": {
            "custodians": [f"smtp://127.0.0.1:{MAIL_PORT}"],
            "tools": {"attempt": {"kind": "read"}, "deliver": {"kind": "write", "to": "args.to"}},
        },
    }


def chosen(site: Site, names: Iterable[str]) -> dict[str, JsonObject]:
    every = servers(site)
    return {name: every[name] for name in names}


def policy_text(grants: Mapping[str, JsonObject], sandbox: Mapping[str, str]) -> str:
    """A server's tools are shown as SERVER_TOOL."""
    tables = {}
    for name, keys in grants.items():
        table = {"command": tool_command(), "program": [TOOL_FOLDER], "prefix": f"{name}_", **keys}
        paths = {key: [*map(str, table[key])] for key in {"program", "read", "write"} & {*table}}
        tables[name] = table | paths
    policy = {
        "version": 1,
        "user": ["me@selftest.test"],
        "trusted": [FRIEND],
        "declassifier": {"backend": "none"},
        "sandbox": dict(sandbox),
        "servers": tables,
    }
    return tomlkit.dumps(policy)
