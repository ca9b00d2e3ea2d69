"""Expands the clients' variables. One that may be a token stays a reference, and is never read."""

import os
import re
from dataclasses import dataclass, field

from flowseal.setup.importing.configs import CODEX, Entry, Untakeable
from flowseal.setup.importing.tokens import (
    could_be_a_password,
    holds_a_token,
    names_a_plain_value,
    names_a_setting,
    names_a_token,
)

# No argument or variable can hold a NUL, so one marks each end of a reference.
REFERENCE = re.compile("\0([^\0]+)\0")

_VARIABLE = re.compile(r"\$\{((?:[^{}]|\$\{[^{}]*\})+)\}")
_BARE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_FROM_ENV = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-(.*))?", re.ASCII | re.DOTALL)
_WORKSPACE = ("workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR")


class Unset(Untakeable):
    """A setting comes from a variable that has no value here."""


def reference(variable: str) -> str:
    return f"\0{variable}\0"


def variable_for(text: str) -> str:
    name = re.sub(r"[^A-Z0-9]+", "_", text.upper()).strip("_")[:60]
    return name if name[:1].isalpha() else f"SECRET_{name}".rstrip("_")


@dataclass
class Variables:
    entry: Entry
    spellings: dict[str, str] = field(default_factory=dict)
    """For each variable that is referred to, how this client's config asks for its value."""
    plain: set[str] = field(default_factory=set)
    """Those of them that are no secret, but have no value yet."""
    filled: set[str] = field(default_factory=set)

    def expand(self, value: object, name: str) -> str:
        """`name` is that of the variable, option or header that gets the value."""
        if isinstance(value, bool | int | float):
            return str(value).lower()
        if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            raise Untakeable(f"{name or 'an argument'} is not text. Write it as a string.")
        if self.entry.section == CODEX:  # it has no variables
            return value
        if self.entry.client == "gemini":
            value = _BARE.sub(r"${\1}", value)
        return _VARIABLE.sub(lambda found: self._value_of(found[1], name), value)

    def from_env(self, variable: str, name: str, default: str | None = None) -> str:
        value = os.environ.get(variable, "")
        if default is not None and not value:
            return self.expand(default, name)
        is_path = value.startswith("/") and os.path.exists(value)
        is_token = names_a_token(variable) or names_a_token(name)
        is_setting = default is not None or names_a_setting(variable) or names_a_setting(name)
        is_plain = not is_token and (names_a_plain_value(variable) or names_a_plain_value(name))
        is_setting = is_setting or is_plain or not could_be_a_password(value)
        if is_path or (is_setting and not is_token and value and not holds_a_token(name, value)):
            self.filled |= {variable} - {"HOME", "PATH"}
            return value
        if not value and is_plain and name.isupper():
            self.plain.add(variable)
        elif not value and not is_token and names_a_setting(variable):
            raise Unset(f"it uses ${variable}, which is not set here. Set it, and import again.")
        return reference(variable)

    def _value_of(self, inside: str, name: str) -> str:
        known = {"userHome": os.path.expanduser("~"), "pathSeparator": "/", "/": "/"}
        if workspace := self.entry.workspace:
            known |= dict.fromkeys([*_WORKSPACE, "PWD", "env:PWD"], str(workspace))
            known["workspaceFolderBasename"] = workspace.name
        if inside.partition(":-")[0] in known:
            return known[inside.partition(":-")[0]]
        if inside.startswith("input:"):
            return self._input(inside.removeprefix("input:"), name)
        found = _FROM_ENV.fullmatch(inside)
        if found and not inside.startswith((*_WORKSPACE, "file", "relativeFile")):
            value = self.from_env(found[1], name, found[2])
            if value == reference(found[1]):
                self.spellings[found[1]] = f"${{{inside.partition(':-')[0]}}}"
            return value
        raise Untakeable(
            f"it uses ${{{inside.partition(':')[0][:40]}}}, which only the client can fill in. "
            "Write the value in its place."
        )

    def _input(self, key: str, name: str) -> str:
        declared = self.entry.inputs.get(key, {})
        is_token = declared.get("password") or names_a_token(key) or names_a_token(name)
        if not is_token and isinstance(default := declared.get("default"), str):
            return default if "${input:" in default else self.expand(default, name)
        if not is_token and name.isupper() and any(map(names_a_plain_value, (key, name))):
            self.plain.add(variable_for(key))
        elif not is_token and names_a_setting(key):
            raise Untakeable(
                f"the client asks you for {key}, which the policy must know beforehand. Write the "
                "value in its place, or give the input a `default`."
            )
        self.spellings[variable_for(key)] = f"${{input:{key}}}"
        return reference(variable_for(key))
