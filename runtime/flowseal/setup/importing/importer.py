"""Imports a config's entries one by one, so that one that cannot be taken stops no other."""

import fcntl
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from flowseal.messages.errors import SandboxError
from flowseal.places.folders import StateFolder
from flowseal.places.packages import servers_folder
from flowseal.policy.load import PolicyError, load_policy
from flowseal.policy.model import Policy
from flowseal.policy.reading.profiles import profiles
from flowseal.setup.importing.clashes import prefixes
from flowseal.setup.importing.configs import Config, Entry, Untakeable, at
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.drafting import draft_server
from flowseal.setup.importing.filters import is_switched_off
from flowseal.setup.importing.invocation import read_invocation
from flowseal.setup.importing.oauth import read_oauth
from flowseal.setup.importing.pinning import pin
from flowseal.setup.importing.policy_file import Origin, PolicyFile, digest
from flowseal.setup.importing.profiled import open_needs
from flowseal.setup.importing.runners import is_flowseal
from flowseal.setup.importing.trial import tool_names
from flowseal.setup.importing.wrappers import unwrap
from flowseal.setup.install.installer import InstallError, Progress, install

Status = Literal["imported", "present", "changed", "disabled", "gateway", "skipped"]

_LOOPBACK = ("http://127.0.0.1:", "http://localhost:", "http://[::1]:")


@dataclass
class Outcome:
    """`changed`: the entry was imported once, and has other settings now."""

    entry: Entry
    status: Status
    server: str | None = None
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    passed_on: dict[str, str] = field(default_factory=dict)

    @property
    def taken(self) -> bool:
        return self.status in ("imported", "present")


@dataclass(frozen=True)
class Imported:
    outcomes: list[Outcome]
    policy: Policy
    changed: bool


def import_config(config: Config, path: Path, state: StateFolder, progress: Progress) -> Imported:
    with _alone(path, progress):
        file = PolicyFile(path, state)
        run = _Run(config, file, state, progress)
        outcomes = [run.take(entry) for entry in config.entries]
        run.settle_names(outcomes)
        changed = file.save()
    return Imported(outcomes, load_policy(path, state), changed)


@contextmanager
def _alone(policy: Path, progress: Progress) -> Iterator[None]:
    policy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(policy.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("Waiting for another import into this policy ...")
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


class _Run:
    def __init__(
        self, config: Config, file: PolicyFile, state: StateFolder, progress: Progress
    ) -> None:
        self._source = config.saved.path
        self._file, self._state, self._progress = file, state, progress
        self._before = file.load()

    def take(self, entry: Entry) -> Outcome:
        try:
            if is_switched_off(entry):
                return Outcome(entry, "disabled", reason="it is disabled.")
            return self._take(entry)
        except (Untakeable, InstallError, SandboxError) as error:
            reason = str(error)
        except PolicyError as error:
            causes = " ".join(problem.message for problem in error.problems[:3])
            reason = f"the policy would be refused: {causes}"
        except OSError as error:
            reason = f"{error.filename}: {error.strerror}. Correct that, and import again."
        return Outcome(entry, "skipped", reason=reason)

    def _take(self, entry: Entry) -> Outcome:
        if is_gateway(entry):
            return Outcome(entry, "gateway", reason="it is flowseal itself.")
        call = read_invocation(entry)
        if call.url:
            read_oauth(entry, call)
        else:
            unwrap(call)
        draft = draft_server(entry.name, call, [self._source, self._file.path, self._state.path])
        if draft.wanted and servers_folder().resolve().is_relative_to(self._state.path):
            raise Untakeable(
                f"it would be installed in the state folder, {self._state.path}, which no tool "
                "may see. Name another folder with --state or in FLOWSEAL_SERVERS."
            )
        origin = self._origin(entry, draft)
        if found := self._file.find(origin, draft):
            return self._again(entry, draft, *found)
        pin(draft, self._before.layers, self._progress)
        if self._file.has_equal(entry.name, draft):
            return self._again(entry, draft, entry.name, changed=False)
        with ExitStack() as undo:
            _make_paths(draft, undo)
            name = self._file.add(entry.name, draft, origin)
            undo.pop_all()
        settled = {key for key in ("read", "write", "custodians") if draft.table.get(key)}
        settled |= {"args"} if draft.table.get("args") else set()
        needs = open_needs(profiles().get(draft.table.get("profile", ""), {}), settled)
        if draft.table.get("oauth") or (call.url and not draft.secrets):
            needs.append(f"If it needs a login, run `flowseal login {shlex.quote(name)}`.")
        return Outcome(entry, "imported", name, "", draft.notes + needs, draft.passed_on)

    def _origin(self, entry: Entry, draft: Draft) -> Origin:
        # Not `program`, `read` or `write`, which depend on what exists at the time.
        keys = ("profile", "url", "headers", "command", "args", "env", "secrets", "cwd")
        settings = [draft.table.get(key) or None for key in keys]
        settings += filter(None, [draft.table.get("oauth")])
        folders = draft.table["write"] if not draft.table.get("args", True) else None
        place = digest(self._source.resolve(), entry.section, entry.name)
        return Origin(self._source, place, digest(entry.name, draft.wanted, settings, folders))

    def _again(self, entry: Entry, draft: Draft, name: str, changed: bool) -> Outcome:
        if changed:
            reason = (
                f"it has changed since it became the server {name}. Edit that in the policy, or "
                "remove it there and import again."
            )
            return Outcome(entry, "changed", name, reason)
        if (server := self._before.servers.get(name)) and server.package:
            install(server.package, self._before.layers, self._progress)
        notes = [
            f"{file} holds another token than this entry. If the entry's is newer, copy it there."
            for file in self._file.stale_tokens(name, draft)
        ]
        notes += self._file.differences(name, draft)
        return Outcome(entry, "present", name, "", notes, draft.passed_on)

    def settle_names(self, outcomes: list[Outcome]) -> None:
        if not self._file.added:
            return
        self._progress("Starting each server in a sandbox, to learn its tools' names ...")
        policy = self._file.load()
        secrets = (secret.file for one in policy.servers.values() for secret in one.secrets)
        hidden = [self._state.path, self._file.path, self._source, *filter(None, secrets)]
        tools = tool_names(policy, hidden)
        given = prefixes(policy, self._file.added, tools)
        for outcome in outcomes:
            if outcome.status != "imported" or (name := outcome.server) is None:
                continue
            server = policy.servers[name]
            if name in given:
                self._file.added[name].table["prefix"] = given[name]
                outcome.notes.append(f"Its tools' names were taken, so they start {given[name]}.")
            # A trial denies these, so a server that has them may fail for that reason alone.
            if tools[name] is None and not (
                server.write or server.secrets or server.routes.allowed
            ):
                outcome.notes.append(
                    "It did not start in a trial. `flowseal call --list` says why."
                )


def is_gateway(entry: Entry) -> bool:
    if not isinstance(entry.value, dict):
        return False
    if "command" not in entry.value:  # as for `flowseal mcp --http`
        url = str(entry.value.get("url"))
        return "flowseal" in entry.name.lower() and url.startswith(_LOOPBACK)
    return bool(gateway_words(entry))


def gateway_words(entry: Entry) -> list[str]:
    """The entry's command line, if that runs `flowseal mcp`."""
    parts = (at(entry.value, (key,)) for key in ("command", "args"))
    words = (word for part in parts for word in (part if isinstance(part, list) else [part]))
    texts = [word for word in words if isinstance(word, str)]
    return next(filter(is_flowseal, (texts, " ".join(texts).split())), [])


def _make_paths(draft: Draft, undo: ExitStack) -> None:
    for folder in draft.new_folders:
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700, parents=True)
            undo.callback(folder.rmdir)
    for file in draft.new_files:
        with suppress(FileExistsError):
            file.touch(mode=0o600, exist_ok=False)
            undo.callback(file.unlink)
