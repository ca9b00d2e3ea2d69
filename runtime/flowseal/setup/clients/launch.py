"""How a client starts flowseal, whatever its PATH and variables are."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from flowseal.places.folders import StateFolder, models_folder
from flowseal.places.packages import servers_folder
from flowseal.places.runtimes import SYSTEM_PATH


@dataclass(frozen=True)
class Launch:
    program: list[str]
    options: list[str]
    env: dict[str, str]
    """What a broker needs, since a gateway or a hook may have to start one."""


def launch(policy: Path, state: StateFolder) -> Launch:
    # Clients pass on few variables, so only the places under the home folder count as defaults.
    home, script = Path.home(), Path(sys.executable).with_name("flowseal")
    program = [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "flowseal"]
    options, env = [], {}
    if policy != home / ".config/flowseal/policy.toml":
        options += ["--policy", str(policy)]
    if state.path != (home / ".local/state/flowseal").resolve():
        options += ["--state", str(state.path)]
    if servers_folder() != home / ".local/share/flowseal/servers":
        env["FLOWSEAL_SERVERS"] = str(servers_folder())
    if models_folder() != home / ".cache/flowseal/models":
        env["FLOWSEAL_MODELS"] = str(models_folder())
    if (node := shutil.which("node")) and os.path.dirname(node) not in SYSTEM_PATH:
        env["PATH"] = ":".join([os.path.dirname(node), *SYSTEM_PATH])
    return Launch(program, options, env)


def option(words: list[str], name: str) -> list[str]:
    """The option and its value as two words, if it is among these."""
    parts = [
        part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    return parts[parts.index(name) :][:2] if name in parts[:-1] else []
