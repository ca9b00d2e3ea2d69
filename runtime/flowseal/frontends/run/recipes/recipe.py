"""The form of a recipe. Most of its texts are templates, which `facts` explains."""

import os
import shutil
import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

Table = dict[str, Any]


@dataclass(frozen=True)
class Document:
    """A file of settings. The agent gets an edited copy."""

    name: str
    """Documents of one name make up one fact, and the later ones win."""
    source: list[str] = field(default_factory=list)
    """The first that resolves: a path, or JSON itself."""
    inside: str = ""
    """Where the copy goes. Empty: where the source is."""
    assigned_by: list[str] = field(default_factory=list)
    """Flags whose KEY=VALUE arguments stand in for a source."""
    keep: list[str] = field(default_factory=lambda: ["*"])
    drop: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """Its tables of environment variables, which are sifted like the user's own."""
    set: Table = field(default_factory=dict)
    """Merged in. If the source is missing, that happens only with `always`."""
    always: bool = False
    hooks: bool = False
    sealed: bool = False


@dataclass(frozen=True)
class Model:
    """It applies if its first URL resolves, and `when` does."""

    urls: list[str]
    when: str = "always"
    keys: list[str] | None = None
    """All that it may be sent. By default, that is the recipe's `sign_in`."""


@dataclass(frozen=True)
class Recipe:
    name: str
    programs: list[str]
    """Patterns for the command's path."""
    values: dict[str, list[str]]
    """More facts. Each is the first of its templates that resolves."""
    home: str
    """The folder of the client's settings, in the agent's home. The user's own is {folder}."""
    shared: list[str]
    """Patterns for what is shown of {folder}, read-only."""
    history: list[str]
    """What is kept of `home` for the session. A folder ends in a slash."""
    variables: list[str]
    """Patterns for the user's variables that pass."""
    env: dict[str, str]
    sign_in: list[str]
    models: list[Model]
    """The first that applies."""
    requests: list[str]
    """A host that is named here is sent no other requests."""
    renewal: str
    """What the user can do about an expired sign-in."""
    hooks: str
    """The client's name for `flowseal hook`."""
    documents: list[Document]
    private: list[str]
    """Files that no flag shares."""
    parts: list[str] = field(default_factory=list)
    """Patterns for what the program needs from the folder above its `bin`."""
    unset: list[str] = field(default_factory=list)
    """Patterns for variables that pass from nowhere."""
    commands: dict[str, str] = field(default_factory=dict)
    """Facts that a command of the user's prints."""
    unsent: list[str] = field(default_factory=list)
    """Other secrets in the documents. Their placeholders stand for nothing."""
    unsigned: list[str] = field(default_factory=list)
    """JSON web tokens whose claims the client reads. It gets them without their signatures."""
    folder_flags: list[str] = field(default_factory=list)
    """Flags that name a further project."""
    read_only: list[str] = field(default_factory=list)
    """A template and a text. If they agree, the user wants no project changed."""
    arguments: dict[str, str] = field(default_factory=dict)
    """Flags whose values are replaced."""
    quiet: list[str] = field(default_factory=list)
    """Patterns for what the client tries unasked, and is refused without a word to the user."""


def recipe_for(program: str) -> Recipe | None:
    found = shutil.which(program) or program
    paths = os.path.abspath(found), os.path.realpath(found)
    for file in sorted(Path(__file__).parent.glob("*.toml")):
        table = tomllib.loads(file.read_text())
        if any(fnmatchcase(path, pattern) for path in paths for pattern in table["programs"]):
            table["models"] = [Model(**one) for one in table["models"]]
            table["documents"] = [Document(**one) for one in table["documents"]]
            return Recipe(name=file.stem, **table)
    return None
