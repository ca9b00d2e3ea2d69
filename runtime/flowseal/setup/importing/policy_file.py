"""The policy while servers are added to it. Nothing is saved that `policy check` would refuse."""

import hashlib
import json
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.places.locks import lock_path
from flowseal.policy.load import PolicyError, load_policy
from flowseal.policy.model import Policy
from flowseal.setup.importing import toml_edits
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.saved import Saved, write_whole

_NEW_POLICY = """\
# `flowseal policy check` says who can learn what under this policy.
version = 1
user = []  # your own addresses, like ["me@example.org"]
"""
_ORDER = (
    *("profile", "package", "companions", "url", "command", "args", "prefix", "cwd", "program"),
    *("read", "write", "network", "custodians", "ca_file", "limits", "headers", "env", "secrets"),
    *("home", "hide", "only", "env_from"),
    *("oauth", "allow_private", "mounts"),
)
_MARK = re.compile(r'(?m)^# (".*") is imported from ".*" \((\w+)\.(\w+)\)\.\s*$')


@dataclass(frozen=True, slots=True)
class Origin:
    """Kept in a comment, so that a server that the user has since edited is still known."""

    file: Path
    place: str
    """A digest of the entry's file, section and name."""
    content: str
    """A digest of its name and its settings, tokens left out."""


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:10]


class PolicyFile:
    def __init__(self, path: Path, state: StateFolder) -> None:
        """Raises PolicyError if the policy is refused as it stands."""
        self.path, self._state = path, state
        self._existed = os.path.lexists(path)
        if self._existed:
            load_policy(path, state)
        self._saved = Saved.read(path) if self._existed else Saved(path, _NEW_POLICY)
        self._tables: dict[str, Any] = toml_edits.loads(self._saved.text).get("servers", {})
        self._marks = {
            name: Origin(path, place, content)
            for quoted, place, content in _MARK.findall(self._saved.text)
            for name in self._tables
            if json.dumps(name) == quoted
        }
        self.added: dict[str, Draft] = {}
        self._tokens: dict[Path, str] = {}

    def find(self, origin: Origin, draft: Draft) -> tuple[str, bool] | None:
        """The server that this entry already is, and whether the entry has changed since."""
        for name, mark in self._marks.items():
            if mark.place == origin.place:
                return name, mark.content != origin.content
        for name, mark in self._marks.items():
            if mark.content == origin.content and not self.stale_tokens(name, draft):
                return name, False
        return None

    def has_equal(self, name: str, draft: Draft) -> bool:
        def essence(table: dict[str, Any]) -> dict[str, Any]:
            kept = {
                key: value
                for key, value in table.items()
                if value and key not in ("prefix", "home")
            }
            return kept | {"secrets": sorted(table.get("secrets", ()))}

        same = name in self._tables and essence(self._tables[name]) == essence(draft.table)
        return same and not self.stale_tokens(name, draft)

    def differences(self, name: str, draft: Draft) -> list[str]:
        """The entry's settings that a server which is already in the policy lacks."""
        table = self.added[name].table if name in self.added else self._tables[name]
        return [
            f"The entry has {key} = {json.dumps(value)}. To keep that, copy it to the policy."
            for key in ("hide", "only", "limits")
            if (value := draft.table.get(key)) and value != table.get(key)
        ]

    def stale_tokens(self, name: str, draft: Draft) -> dict[Path, str]:
        """The server's secret files that hold something else than the entry does."""
        table = self.added[name].table if name in self.added else self._tables[name]
        stale = {}
        for secret, value in draft.tokens.items():
            if written := table.get("secrets", {}).get(secret, {}).get("file"):
                file = self.path.parent / os.path.expanduser(written)
                held = self._tokens.get(file) or (file.is_file() and Saved.read(file).text) or ""
                if held.rstrip("\r\n") != value.rstrip("\r\n"):
                    stale[file] = value
        return stale

    def add(self, wanted_name: str, draft: Draft, origin: Origin) -> str:
        """Gives the server's name. Raises PolicyError, and then adds nothing."""
        visible = "".join(c for c in wanted_name if c.isprintable()).strip()
        base = visible.encode()[:100].decode(errors="ignore") or "server"
        name, number = base, 1
        while name in self._tables or name in self.added:
            number += 1
            name = f"{base}-{number}"
        tokens: dict[Path, str] = {}
        for secret, value in draft.tokens.items():
            file = self._free_file(f"{name}.{secret}", value, tokens)
            tokens[file] = value
            draft.secrets[secret] = {"file": f"secrets/{file.name}", **draft.secrets[secret]}
        self.added[name], self._marks[name] = draft, origin
        try:
            self.load()
        except PolicyError:
            del self.added[name], self._marks[name]
            raise
        self._tokens |= tokens
        return name

    def load(self) -> Policy:
        # Beside the policy, since its relative paths start there.
        with tempfile.NamedTemporaryFile(dir=self.path.parent, prefix=".importing-") as trial:
            trial.write(self._saved.encoded(self._text()))
            trial.flush()
            policy = load_policy(Path(trial.name), self._state, lock=lock_path(self.path))
            return replace(policy, path=self.path)

    def save(self) -> bool:
        """Whether anything was written."""
        if self._existed and not self.added:
            return False
        self.load()
        if self._existed and Saved.read(self.path) != self._saved:
            raise FlowsealError(f"{self.path} was edited meanwhile. Run the import again.")
        self.save_tokens()
        write_whole(self.path, self._saved.encoded(self._text()))
        return True

    def save_tokens(self) -> None:
        for file, value in self._tokens.items():
            file.parent.mkdir(mode=0o700, exist_ok=True)
            write_whole(file, value.encode())

    def _free_file(self, label: str, value: str, chosen: dict[Path, str]) -> Path:
        base, number = re.sub(r"[^A-Za-z0-9_.-]+", "-", label).strip(".-")[:200], 1
        while True:
            file = self.path.parent / "secrets" / (base if number == 1 else f"{base}-{number}")
            is_reusable = file.is_file() and file.read_bytes() == value.encode()
            if file not in self._tokens | chosen and (is_reusable or not os.path.lexists(file)):
                return file
            number += 1

    def _text(self) -> str:
        text = self._saved.text
        for name, draft in self.added.items():
            mark = self._marks[name]
            source = json.dumps(str(mark.file))
            comment = f"{json.dumps(name)} is imported from {source} ({mark.place}.{mark.content})."
            table = {key: draft.table[key] for key in _ORDER if draft.table.get(key)}
            text = toml_edits.put(text, ("servers",), name, table, comment)
        return text
