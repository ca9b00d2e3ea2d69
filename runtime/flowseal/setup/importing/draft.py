"""A server's table on its way into the policy, with what must exist before it can start."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowseal.setup.importing.runners import Wanted
from flowseal.setup.importing.variables import REFERENCE, reference, variable_for


class Settled(str):
    """An argument or a variable's value that holds no token, and no path that is still to list."""


@dataclass
class Draft:
    """`table` holds no token. Its command and `env` may hold references to its `secrets`."""

    table: dict[str, Any] = field(default_factory=dict)
    wanted: Wanted | None = None
    """The package, while its version or command is still to be settled."""
    tokens: dict[str, str] = field(default_factory=dict, repr=False)
    """Literal values by secret, each bound for a file of its own."""
    passed_on: dict[str, str] = field(default_factory=dict)
    """The variables that the gateway needs, as this client's config asks for them."""
    bound: set[str] = field(default_factory=set)
    """The secrets of which it is already settled who gets them."""
    new_folders: list[Path] = field(default_factory=list)
    new_files: list[Path] = field(default_factory=list)
    copies: dict[Path, Path] = field(default_factory=dict)
    """New folders, each with the one that it starts as a copy of."""
    notes: list[str] = field(default_factory=list)

    @property
    def secrets(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = self.table.setdefault("secrets", {})
        return found

    def keep(self, name: str, value: str) -> None:
        """Makes a secret of a literal token, or of one whole reference."""
        if found := REFERENCE.fullmatch(value):
            self.secrets[name] = {"env": found[1]}
        else:
            self.secrets[name], self.tokens[name] = {}, value

    def hide(self, hint: str, value: str) -> str:
        """A reference to a new secret, to stand in the value's place."""
        base = variable_for(hint)
        taken = {*self.secrets, *self.table.get("env", ())}
        names = (base if n == 1 else f"{base}_{n}" for n in range(1, len(taken) + 2))
        name = next(name for name in names if name not in taken)
        self.keep(name, value)
        return reference(name)

    def hide_parts(self, hint: str, text: str, literals: bool) -> str:
        """Gives each reference in the text a secret, and with `literals` the text between too."""
        parts = re.split("(\0[^\0]+\0)", text)
        for index, part in enumerate(parts):
            if index % 2:
                parts[index] = self.hide(part, part)
            elif literals and part.strip():
                parts[index] = self.hide(hint, part)
        return "".join(parts)
