"""The systemd unit that runs the broker."""

import sys
from collections.abc import Mapping
from pathlib import Path

from flowseal.messages.errors import UsageError

SHARED_SOCKET = "/run/flowseal/agent.sock"


def unit(
    policy: Path,
    state: Path,
    credentials: Mapping[str, Path],
    environment: Mapping[str, str],
    *,
    system: bool,
    environment_file: Path | None = None,
) -> str:
    command = [sys.executable, "-I", "-m", "flowseal", "serve"]
    command += ["--policy", str(policy), "--state", str(state)]
    command += ["--socket", SHARED_SOCKET] * system
    # systemd expands variables in arguments, but not in the program's path.
    words = [command[0], *(word.replace("$", "$$") for word in command[1:])]
    lines = [
        "# Written by `flowseal service install`, which replaces it. Put changes in a drop-in.",
        "[Unit]",
        "Description=flowseal broker",
        "",
        "[Service]",
        "Type=notify",
        f"ExecStart={' '.join(map(_quoted, words))}",
        "ExecReload=kill -HUP $MAINPID",
        "Restart=on-failure",
        "# A refused policy stays refused.",
        "RestartPreventExitStatus=2",
        "# The broker alone gets SIGTERM, so that calls in flight can finish.",
        "KillMode=mixed",
        "# Each sandbox gets a cgroup of its own, and one that runs out of memory ends alone.",
        "Delegate=yes",
        "OOMPolicy=continue",
        *(["RuntimeDirectory=flowseal"] if system else []),
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in environment.items()),
        *([f"EnvironmentFile={_plain(str(environment_file))}"] if environment_file else []),
        *(f"LoadCredential={name}:{_plain(str(path))}" for name, path in credentials.items()),
        "",
        "[Install]",
        f"WantedBy={'multi-user' if system else 'default'}.target",
    ]
    return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    if not text.isprintable():
        raise UsageError(f"{text} holds a control character, which a unit cannot. Rename it.")
    return text.replace("%", "%%")


def _quoted(text: str) -> str:
    return '"' + _plain(text).replace("\\", "\\\\").replace('"', '\\"') + '"'
