"""One entry in a form that no longer depends on its client."""

import io
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from flowseal.messages.errors import UsageError
from flowseal.setup.importing import filters, timeouts
from flowseal.setup.importing.configs import Entry, Untakeable
from flowseal.setup.importing.saved import Saved
from flowseal.setup.importing.variables import Unset, Variables, reference

_URL_KEYS = ("url", "serverUrl", "httpUrl")
_SIGN_INS = ("oauth", "auth", "scopes", "oauth_resource", "authProviderType")
_OF_A_COMMAND = ("command", "args", "cwd", "env", "envFile", "env_vars")
_OF_A_URL = ("headers", "http_headers", "env_http_headers", "bearer_token", "bearer_token_env_var")
_OF_NO_EFFECT = ("type", "transport", "transportType", "name", "description", "disabled", "enabled")
_MAX_TEXT = 1 << 22


@dataclass
class Invocation:
    """Any of its texts may hold a `variables.REFERENCE`."""

    variables: Variables
    argv: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    workspace: Path | None = None
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    oauth: dict[str, str] = field(default_factory=dict)
    oauth_parameters: dict[str, str] = field(default_factory=dict)
    redirect_uri: str = "http://localhost/callback"  # the one that its client uses by default
    limits: dict[str, float] = field(default_factory=dict)
    tools: filters.Filter = field(default_factory=filters.Filter)
    notes: list[str] = field(default_factory=list)
    search: list[Path] = field(default_factory=list)
    """The folders of programs that a wrapper has put first."""
    scripts: list[Path] = field(default_factory=list)
    """Files of its code that a wrapper has named."""
    downloads: list[Path] = field(default_factory=list)
    """Folders of its runtime's packages, and in `fixed_env` the variables that lead there."""
    fixed_env: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        """Where its programs are looked for."""
        listed = ":".join([self.env.get("PATH", ""), os.environ.get("PATH", "")]).replace("\0", "")
        return ":".join(filter(os.path.isabs, [*map(str, self.search), *listed.split(":")]))

    def read_env_file(self, file: Path) -> None:
        text = io.StringIO(small_text(file), newline=None)
        values = dotenv_values(stream=text, interpolate=False)
        self.env |= {k: v for k, v in values.items() if v is not None}

    def locate(self, written: str) -> Path:
        if "\0" in written:
            raise Untakeable(
                "one of its paths uses a variable with no known value. Write it in full."
            )
        path = Path(os.path.expanduser(written))
        base = self.cwd or self.workspace
        if base is None and not path.is_absolute():
            raise Untakeable(
                f"the path {written} is relative to no known folder. Write it in full."
            )
        return Path(os.path.abspath((base or Path()) / path))


def small_text(file: Path) -> str:
    try:
        if os.path.isfile(file) and file.stat().st_size > _MAX_TEXT:
            raise Untakeable(f"{file} is over {_MAX_TEXT >> 20} MiB. Name the right file.")
        text = Saved.read(file).text
    except UsageError as error:
        raise Untakeable(f"its file {error}") from None
    if "\0" in text:
        raise Untakeable(f"{file} is not text. Name the right file.")
    return text


def read_invocation(entry: Entry) -> Invocation:
    raw, variables = entry.value, Variables(entry)
    if not isinstance(raw, dict):
        raise Untakeable("it is not a table of settings. Give it a `command` or a `url`.")
    result = Invocation(variables, workspace=entry.workspace)
    result.limits = timeouts.limits_of(entry, result.notes)
    result.tools = filters.filter_of(entry, result.notes)
    own = _OF_A_COMMAND if raw.get("command") else (*_URL_KEYS, *_OF_A_URL, *_SIGN_INS)
    read = {*own, *_OF_NO_EFFECT, *timeouts.KEYS, *filters.KEYS}
    if left := [f"`{k[:60]}`" for k, v in raw.items() if k not in read and v not in ([], {}, None)]:
        result.notes.append(f"These of its settings were not carried over: {', '.join(left[:30])}.")
    if raw.get("command"):
        _read_command(raw, variables, result)
    elif url := next(filter(None, map(raw.get, _URL_KEYS)), None):
        result.url = variables.expand(url, "url").strip()
        _read_remote(raw, variables, result)
    else:
        raise Untakeable("it has neither a `command` nor a `url`. Give it one.")
    return result


def _read_command(raw: dict[str, Any], variables: Variables, result: Invocation) -> None:
    command = raw["command"] if isinstance(raw["command"], list) else [raw["command"]]
    for word in [*command, *_typed(raw, "args", list)]:
        previous = result.argv[-1] if result.argv else ""
        option = previous if previous.startswith("-") and "=" not in previous else ""
        if isinstance(word, str) and word.startswith("-"):
            option = word.partition("=")[0]
        result.argv.append(variables.expand(word, option))
    if raw.get("cwd"):
        result.cwd = result.locate(_plain(variables.expand(raw["cwd"], "cwd"), "cwd"))
    if raw.get("envFile"):
        file = result.locate(_plain(variables.expand(raw["envFile"], "envFile"), "envFile"))
        result.read_env_file(file)
    for item in _typed(raw, "env_vars", list):
        name = str(item.get("name") if isinstance(item, dict) else item)
        try:
            result.env[name] = variables.from_env(name, name)
        except Unset:
            result.notes.append(f"{name} is not set here, so it was left out of `env`.")
    for name, value in _typed(raw, "env", dict).items():
        try:
            if value is not None:
                result.env[name] = variables.expand(value, name)
        except Unset:
            result.notes.append(f"{name} comes from a variable that is not set. Add it to `env`.")


def _read_remote(raw: dict[str, Any], variables: Variables, result: Invocation) -> None:
    for name, value in (_typed(raw, "headers", dict) | _typed(raw, "http_headers", dict)).items():
        result.headers[name] = variables.expand(value, name)
    for name, variable in _typed(raw, "env_http_headers", dict).items():
        result.headers[name] = reference(str(variable))
    if variable := raw.get("bearer_token_env_var"):
        result.headers["Authorization"] = f"Bearer {reference(str(variable))}"
    elif token := raw.get("bearer_token"):
        result.headers["Authorization"] = f"Bearer {variables.expand(token, 'bearer_token')}"


def _typed(raw: dict[str, Any], key: str, kind: type) -> Any:
    value = raw.get(key) or kind()
    if not isinstance(value, kind):
        form = 'a list, like ["a", "b"]' if kind is list else "a table of names and values"
        raise Untakeable(f"its `{key}` has the wrong form. Write it as {form}.")
    return value


def _plain(text: str, key: str) -> str:
    if "\0" in text:
        raise Untakeable(f"its `{key}` uses a variable with no known path. Write the path in full.")
    return text
