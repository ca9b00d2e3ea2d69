"""Finds where an entry names a database: in a connection string, or in a set such as PGHOST's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from flowseal.policy.connection_strings import ENGINES, SCHEME, setting_key
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.tokens import words_of

_MEMBER = re.compile(
    r"(?i)(.*?)[-_.]?(host(?:name|addr)?|server|port|user(?:[-_]?name)?|pass(?:word|wd)?|pwd"
    r"|(?:use[-_]?)?(?:ssl|tls)[\w-]*|channel[-_]?binding|require[-_]?auth"
    r"|type|engine|dialect|driver|connection|client)"
)
_KINDS = ("type", "engine", "dialect", "driver", "connection", "client")
_GENERAL = {"db", "database", "sql"}
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_INSIDE = re.compile(rf"{SCHEME.pattern}(?:(?![,;](?:jdbc:)?[\w+]{{1,50}}://)[^\s\"'<>\\])*+")
_BY_PORT = {str(port): name for name, (_, port) in reversed(ENGINES.items())} | {"6543": "postgres"}
del _BY_PORT["9000"]  # all sorts of servers listen there


@dataclass(frozen=True, slots=True)
class Slot:
    """A variable, or with `index` an argument, in which `lead` stands before the value."""

    name: str
    value: str
    index: int | None = None
    lead: str = ""


@dataclass
class Group:
    """Settings whose names start alike. `engine` is a key of ENGINES, if their names say which."""

    engine: str
    is_general: bool  # whether their names say that they are a database's
    slots: dict[str, Slot] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, str]:
        return {key: slot.value for key, slot in self.slots.items() if key not in _KINDS}

    def beside(self, engine: str) -> dict[str, str] | None:
        """What they add to a connection string, or None if they are another database's."""
        if self.engine and ENGINES[self.engine][0] != ENGINES.get(engine, ("",))[0]:
            return None
        if self.engine == "pg":  # libpq's own, which fill in whatever a string leaves out
            return self.settings
        if "host" in self.slots:
            return None
        return {key: value for key, value in self.settings.items() if key != "port"}


def slots_of(call: Invocation) -> Iterator[Slot]:
    yield from (Slot(name, value) for name, value in call.env.items() if value)
    for index, word in enumerate(call.argv):
        previous = call.argv[index - 1] if index else ""
        if pair := re.fullmatch(r"(?s)(--?[\w.-]+|[A-Z][A-Z_]*)=(.*)", word):
            yield Slot(pair[1], pair[2], index, f"{pair[1]}=")
        elif not _OPTION.fullmatch(word):
            yield Slot(previous if _OPTION.fullmatch(previous) else "", word, index)
        elif re.search("ssl|tls", word):
            yield Slot(word, "on", index)


def groups_of(slots: list[Slot]) -> list[Group]:
    groups: dict[tuple[str, ...], Group] = {}
    for slot in slots:
        found = _MEMBER.fullmatch(slot.name[-200:])
        if not found or SCHEME.match(slot.value):
            continue
        words = words_of(found[1])
        engine, is_general = engine_named(found[1]), bool(_GENERAL & set(words[-1:]))
        # In MYSQL_SSH_HOST and REDIS_MCP_PORT, the last word says whose host or port it is.
        is_other = bool({"ssh", "proxy", "http", "mcp", "api", "root"} & set(words[-1:]))
        if (engine and not is_other) or is_general or (not words and slot.index is not None):
            start = tuple(re.findall("[a-z0-9]+", found[1].lower()))
            group = groups.setdefault(start, Group(engine, is_general))
            group.slots[setting_key(found[2]).replace("hostname", "host")] = slot
    for group in groups.values():
        kinds = (group.slots[key].value for key in _KINDS if key in group.slots)
        group.engine = group.engine or engine_named(" ".join(kinds))
    return list(groups.values())


def engine_named(text: str) -> str:
    """The one kind of database that these words name."""
    named = [word for word in re.findall("[a-z]+", text.lower()) if word in ENGINES]
    return named[0] if len({ENGINES[word][0] for word in named}) == 1 else ""


def engine_at(port: str) -> str:
    return _BY_PORT.get(port, "")


def pieces_of(text: str) -> list[str]:
    """The text, divided so that a URL in a list or in JSON is a piece of its own."""
    starts = [found.start() for found in SCHEME.finditer(text.strip())]
    if starts in ([], [0]):
        return [text]
    cuts = [0, *(cut for found in _INSIDE.finditer(text) for cut in found.span()), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]
