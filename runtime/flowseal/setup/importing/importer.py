"""Imports a config's entries. One that cannot be taken stops no other."""

import asyncio
import fcntl
import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from flowseal.messages.errors import SandboxError
from flowseal.places.folders import StateFolder
from flowseal.places.locks import lock_path, read_locks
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
from flowseal.setup.importing.wrappers import unwrap
from flowseal.setup.install.images.volumes import fill_volumes
from flowseal.setup.install.installer import Installer, InstallError, Progress
from flowseal.setup.install.lacks import Trial
from flowseal.setup.install.locking import save_locks

Status = Literal["imported", "present", "changed", "disabled", "gateway", "skipped"]
Trying = Callable[[Policy, list[str]], dict[str, Trial]]

_FAULTS = (Untakeable, InstallError, SandboxError, PolicyError, OSError)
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
    trials: dict[str, Trial]


def import_config(
    config: Config, path: Path, state: StateFolder, progress: Progress, try_servers: Trying
) -> Imported:
    with _alone(path, progress):
        file = PolicyFile(path, state)
        run = _Run(config, file, state, progress)
        outcomes = asyncio.run(run.take_all(config.entries))
        trials = run.try_out(outcomes, try_servers)
        changed = file.save()
        servers = load_policy(path, state).servers.values()
        save_locks(path, (server.package for server in servers if server.package), progress)
    return Imported(outcomes, load_policy(path, state), changed, trials)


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
        self._locks = read_locks(lock_path(file.path))

    async def take_all(self, entries: Sequence[Entry]) -> list[Outcome]:
        """They are installed side by side, and added in their own order."""
        async with Installer(self._before.layers, self._progress) as installer:
            ready = await asyncio.gather(*(self._prepare(entry, installer) for entry in entries))
        return [one if isinstance(one, Outcome) else self._add(*one) for one in ready]

    async def _prepare(
        self, entry: Entry, installer: Installer
    ) -> Outcome | tuple[Entry, Draft, Origin]:
        try:
            if is_switched_off(entry):
                return Outcome(entry, "disabled", reason="it is disabled.")
            if is_gateway(entry):
                return Outcome(entry, "gateway", reason="it is flowseal itself.")
            draft = self._draft(entry)
            origin = self._origin(entry, draft)
            if (found := self._file.find(origin, draft)) is None:
                await pin(draft, installer, self._locks)
            elif not found[1] and (package := self._before.servers[found[0]].package):
                await installer.install(package)
        except _FAULTS as error:
            return _skipped(entry, error)
        return entry, draft, origin

    def _draft(self, entry: Entry) -> Draft:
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
        return draft

    def _add(self, entry: Entry, draft: Draft, origin: Origin) -> Outcome:
        if found := self._file.find(origin, draft):
            return self._again(entry, draft, *found)
        if self._file.has_equal(entry.name, draft):
            return self._again(entry, draft, entry.name, changed=False)
        try:
            with ExitStack() as undo:
                _make_paths(draft, undo)
                name = self._file.add(entry.name, draft, origin)
                undo.pop_all()
        except _FAULTS as error:
            return _skipped(entry, error)
        settled = {key for key in ("read", "write", "custodians") if draft.table.get(key)}
        settled |= {"args"} if draft.table.get("args") else set()
        needs = open_needs(profiles().get(draft.table.get("profile", ""), {}), settled)
        if draft.table.get("oauth") or (draft.table.get("url") and not draft.secrets):
            needs.append(f"If it needs a login, run `flowseal login {shlex.quote(name)}`.")
        return Outcome(entry, "imported", name, "", draft.notes + needs, draft.passed_on)

    def _origin(self, entry: Entry, draft: Draft) -> Origin:
        # Not `program`, `read` or `write`, which depend on what exists at the time.
        keys = ("profile", "url", "headers", "command", "args", "env", "secrets", "cwd")
        settings = [draft.table.get(key) or None for key in keys]
        settings += filter(None, map(draft.table.get, ("oauth", "mounts")))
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
        notes = [
            f"{file} holds another token than this entry. If the entry's is newer, copy it there."
            for file in self._file.stale_tokens(name, draft)
        ]
        notes += self._file.differences(name, draft)
        return Outcome(entry, "present", name, "", notes, draft.passed_on)

    def try_out(self, outcomes: list[Outcome], try_servers: Trying) -> dict[str, Trial]:
        """Gives the trials of these entries' servers, and a prefix to each that needs one."""
        taken = {one.server: one for one in reversed(outcomes) if one.taken and one.server}
        if not taken:
            return {}
        policy = self._file.load()
        for name, outcome in taken.items():
            try:
                fill_volumes(policy.servers[name])
            except InstallError as error:
                outcome.notes.append(f"flowseal {error}. Run `flowseal install` to try again.")
        self._file.save_tokens()
        self._progress("Starting each server in a sandbox, to see what it lacks ...")
        trials = try_servers(policy, list(policy.servers if self._file.added else taken))
        tools = {name: trial.tools for name, trial in trials.items()}
        for name, prefix in prefixes(policy, self._file.added, tools).items():
            self._file.added[name].table["prefix"] = prefix
            taken[name].notes.append(f"Its tools' names were taken, so they start {prefix}.")
        return {name: trials[name] for name in policy.servers if name in taken}


def _skipped(entry: Entry, error: Exception) -> Outcome:
    reason = str(error)
    if isinstance(error, PolicyError):
        causes = " ".join(problem.message for problem in error.problems[:3])
        reason = f"the policy would be refused: {causes}"
    elif isinstance(error, OSError):
        reason = f"{error.filename}: {error.strerror}. Correct that, and import again."
    return Outcome(entry, "skipped", reason=reason)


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
    for folder, source in draft.copies.items():
        if not folder.exists():
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            shutil.copytree(source, folder, symlinks=True)
    for file in draft.new_files:
        with suppress(FileExistsError):
            file.touch(mode=0o600, exist_ok=False)
            undo.callback(file.unlink)
