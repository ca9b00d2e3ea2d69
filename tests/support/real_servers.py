"""Runs the third-party MCP servers of the shipped profiles, and finds the programs that they need.

Each is installed on first use if `scripts/setup --all-tests` has not already done so.
"""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from support.installed import installed_profile
from support.models import models
from support.rig import Rig

_ROOT = Path(__file__).resolve().parents[2]
_BIN = _ROOT / ".cache/bin"


@functools.cache
def _program(name, need=None):
    command = ["sh", _ROOT / "scripts/setup", "--only", need or name]
    env = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Path(shutil.which(name, path=f"{_BIN}:{os.environ['PATH']}:/usr/sbin"))


def program(name, need=None):
    """One whose need in scripts/provision has the same name, unless another is given."""
    return _program(name, need)


def git():
    return _program("git")


def dovecot():
    return _program("dovecot")


def chromium():
    return _program("chromium", "browser")


def node():
    """The program itself, where the command is only a version manager's shim."""
    ask = [_program("node"), "-p", "process.execPath"]
    return Path(subprocess.check_output(ask, text=True).strip())


def rig_for(folder, identity, *profiles):
    """A Rig whose policy can use these profiles."""
    models()
    programs = node(), git()
    for name in profiles:
        installed_profile(name)
    rig = Rig(folder, identity, reachable=programs)
    rig.env["PATH"] = ":".join([*(str(one.parent) for one in programs), os.defpath])
    return rig


def gateway(rig, session):
    """The official SDK's client on `flowseal mcp`, which starts the broker if none runs."""
    command, *args = rig.argv("mcp", "--session", session)
    return Client(StdioServerParameters(command=command, args=args, env=rig.env, cwd="/"))


async def succeed(client, tool, **arguments):
    """The text of a call that must not fail."""
    arguments = {name: str(v) if isinstance(v, Path) else v for name, v in arguments.items()}
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content[0].text
