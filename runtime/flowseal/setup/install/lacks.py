"""Says what a server lacked at its start, from what it printed. Its words never form a command."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from flowseal.policy.model import Server
from flowseal.setup.importing.tokens import names_a_token

Kind = Literal["install", "variable", "module", "program", "path", "host", "login", "other"]

_MOST_LINES, _LONGEST_LINE, _MOST_OF_A_KIND = 200, 500, 5
_UNSET = re.compile(
    r"(?i)missing|require[ds]|not (been )?(set|defined|provided|configured|found)|unset|undefined"
    r"|must (be|set|provide)|KeyError|please (set|provide)|needs?\b|unbound variable|is empty"
    r"|\bno \w+ (found|set|provided|given)|\bset (the )?\$?[A-Z0-9]+_"
)
_VARIABLE = re.compile(
    r"\b(?!ERR_|MODULE_NOT|EAI_)([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)\b"
    r"|(?:KeyError: '|variable:? ['\"`]?|\$)([A-Z][A-Z0-9]+)\b"
    r"|\b([A-Z][A-Z0-9]+) (?:env|is (?:not set|required))"
)
_MODULE = re.compile(r"(?:No module named|Cannot find (?:module|package)) ['\"]?([\w@./-]+)")
_PROGRAM = re.compile(
    r"spawn(?:Sync)? ([\w./+-]+) ENOENT|([\w./+-]+): (?:command )?not found$"
    r"|\"([\w./+-]+)\": executable file not found|env: \W?([\w.+-]+)\W?: No such file"
    r"|the command (\S+) (?:is not on PATH|does not exist)|cannot run (\S+): No such file"
)
_ABSENT = re.compile(r"(?i)No such file|ENOENT|does not exist|not found|cannot find|not accessible")
_PATH = re.compile(r"(?:^|[\s:=(])(?:['\"]([~/.][^'\"]+)['\"]|([~/][^\s:,'\")]*[^\s:,.'\")]))")
_BARE_NAME = re.compile(r"(?:No such file or directory: |, open )'([\w+-][^']*)'")
_REFUSED = re.compile(
    r"\b401\b(?![:,]\d)|Unauthori[sz]ed|invalid_auth|Bad credentials|flowseal login"
)
_IN_A_TRACE = re.compile(r"\s+(at |File \")")
_READ_ONLY = re.compile(r"(?i)EROFS|read-?only (file system|database)|unable to open database")


@dataclass(frozen=True, slots=True)
class Lack:
    kind: Kind
    what: str
    next_step: str


@dataclass(frozen=True, slots=True)
class Trial:
    """`unknown`: it did not answer, but perhaps only because a trial allows less than a call."""

    status: Literal["started", "failed", "unknown"]
    tools: frozenset[str] | None = None
    lacks: tuple[Lack, ...] = ()
    said: str = ""


def tried_to_write(output: str) -> bool:
    return bool(_READ_ONLY.search(output))


def host_lack(server: Server, host: str) -> Lack:
    return Lack("host", host, f"Run `flowseal hosts {shlex.quote(server.name)} --accept`.")


def lacks_in(output: str, server: Server) -> list[Lack]:
    lines = [line[:_LONGEST_LINE] for line in output.splitlines()[-_MOST_LINES:]]
    lines = [line for line in lines if not _IN_A_TRACE.match(line)]
    found: dict[Kind, dict[str, Lack]] = {}
    for line in lines:
        for lack in _in_line(line, server, "subprocess.py" in output):
            found.setdefault(lack.kind, {}).setdefault(lack.what, lack)
    return [lack for kind in found.values() for lack in list(kind.values())[:_MOST_OF_A_KIND]]


def last_words(output: str) -> str:
    """The line that most likely says why it ended."""
    lines = [line for line in output.splitlines()[-_MOST_LINES:] if not _IN_A_TRACE.match(line)]
    errors = [line for line in lines if re.search(r"(?i)error|fatal|panic|fail", line)]
    return next(filter(None, map(str.strip, reversed(errors or lines))), "")[:_LONGEST_LINE]


def _in_line(line: str, server: Server, runs_programs: bool) -> Iterator[Lack]:
    bare = _BARE_NAME.search(line)
    if module := _MODULE.search(line):
        yield Lack("module", module[1], _for_module(server))
    elif program := _PROGRAM.search(line) or (runs_programs and bare):
        step = "Install it under /usr, or list its folder in `program` and in `env.PATH`."
        step = "Use an image that has it, or correct `command`." if server.image else step
        yield Lack("program", next(filter(None, program.groups())), step)
    elif _ABSENT.search(line) and (path := _PATH.search(line) or bare):
        keys = "`read` or `write`, and in `mounts`" if server.image else "`read` or `write`"
        step = f"If it exists, list it in {keys}. Otherwise create it."
        yield Lack("path", next(filter(None, path.groups())), step)
    elif _REFUSED.search(line):
        yield Lack("login", "a login that its service accepts (401)", _for_login(server))
    elif _UNSET.search(line) and not line.startswith("    "):
        given = {*server.env, *(secret.name for secret in server.secrets)}
        for name in map("".join, _VARIABLE.findall(line)):
            if name not in given:
                secret = f'secrets.{name} = {{ env = "{name}" }}'
                setting = secret if names_a_token(name) else f'env.{name} = "..."'
                yield Lack("variable", name, f"Add {setting} to its table in the policy.")


def _for_module(server: Server) -> str:
    if server.image:
        return "Use an image that has it."
    if server.package:
        return "Add the package that has it to `companions`, and run `flowseal install`."
    return "Install it in the server's project, or list its folder in `program`."


def _for_login(server: Server) -> str:
    if server.oauth:
        return f"Run `flowseal login {shlex.quote(server.name)}`."
    if server.secrets:
        return f"Put a valid token in {' or '.join(one.origin for one in server.secrets)}."
    return "Give it a token under `secrets`."
