"""Fills in `{secret:NAME}` in a tool's arguments and variables, from the variable NAME.

Every user of the host can read a command line. So Python and Node get theirs with the names still
in it, and fill in their own copy before the tool's code runs.
"""

import json
import os
from collections.abc import Mapping, Sequence

from flowseal.places.runtimes import PYTHON
from flowseal.policy.limits import SECRET

_IN_PYTHON = f"""\
import os, re, runpy, sys
sys.argv[:] = [re.sub({SECRET.pattern!r}, lambda m: os.environ[m[1]], a) for a in sys.argv[1:]]
if sys.argv[0] == "-m":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
"""
_NODE_FILE = "/etc/flowseal-arguments.cjs"
_IN_NODE = f"""\
const secret = new RegExp({json.dumps(SECRET.pattern)}, "g");
process.argv = process.argv.map((word) => word.replace(secret, (_, name) => process.env[name]));
"""


def filled(text: str, secrets: Mapping[str, str]) -> str:
    return SECRET.sub(lambda found: secrets.get(found[1], found[0]), text)


def command_line(
    argv: Sequence[str], secrets: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, bytes]]:
    """The command to run, and the files that it needs."""
    program, *rest = argv
    if not secrets or not any(map(SECRET.search, rest)):
        return tuple(argv), {}
    name = os.path.basename(os.path.realpath(program))
    script_first = not rest[0].startswith("-")
    if PYTHON.fullmatch(name) and (script_first or rest[0] == "-m"):
        return (program, "-c", _IN_PYTHON, *rest), {}
    if name in ("node", "nodejs") and script_first:
        return (program, "--require", _NODE_FILE, *rest), {_NODE_FILE: _IN_NODE.encode()}
    return (program, *(filled(word, secrets) for word in rest)), {}
