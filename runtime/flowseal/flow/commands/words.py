"""What is known of a word, or of a program's input or output, before anything runs."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

# Stands for text that only running would show. No real argument holds a NUL.
HOLE = "\0"


@dataclass(frozen=True, slots=True)
class Value:
    """A text, and what its holes are made from."""

    text: str = ""
    said: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    # Paths that gave their names, or the names below them, but no content.
    listed: frozenset[str] = frozenset()
    unseen: frozenset[str] = frozenset()
    links: frozenset[str] = frozenset()  # that were fetched for it
    only: frozenset[str] = frozenset()  # globs, if each name from `listed` fits one of them

    def spelled(self, text: str) -> "Value":
        return replace(self, text=text) if HOLE in text else Value(text)

    def size(self) -> int:
        parts = len(self.said) + len(self.files) + len(self.listed) + len(self.unseen)
        return len(self.text) // 16 + parts + len(self.links) + len(self.only) + 1


NOTHING = Value()
# Such as the date: unknown, but made from nothing private.
HARMLESS = Value(HOLE)


def unseen(what: str) -> Value:
    return Value(HOLE, unseen=frozenset({what.replace(HOLE, "…")}))


def joined(values: Collection[Value], between: str = "") -> Value:
    empty: frozenset[str] = frozenset()
    globs = [value.only for value in values if HOLE in value.text]
    return Value(
        between.join(value.text for value in values),
        empty.union(*(value.said for value in values)),
        empty.union(*(value.files for value in values)),
        empty.union(*(value.listed for value in values)),
        empty.union(*(value.unseen for value in values)),
        empty.union(*(value.links for value in values)),
        empty.union(*globs) if all(globs) else empty,
    )


def made_from(*values: Value) -> Value:
    """Some unknown function of these."""
    whole = joined(values)
    said = whole.said | {value.text for value in values if value.text}
    return replace(whole, text=HOLE, said=said, only=frozenset())


@dataclass(frozen=True, slots=True)
class Call:
    """One program, as the shell would start it in one of `folders`."""

    name: str
    arguments: list[Value]
    input: Value
    folders: frozenset[str]

    def words(self) -> Value:
        return joined([Value(self.name), *self.arguments], " ")


@dataclass(frozen=True, slots=True)
class Options:
    given: list[tuple[str, Value]]
    operands: list[Value]

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[Value]:
        wanted = names.split()
        return [value for name, value in self.given if name in wanted]

    def others(self, names: str) -> list[Value]:
        unwanted = names.split()
        return [value for name, value in self.given if name not in unwanted and value.text]


def options_of(arguments: Iterable[Value], valued: str, leading: bool = False) -> Options:
    """Split as getopt does. `valued` names the options that take a value; with `leading`, the
    first operand ends the options."""
    takes = valued.split()
    given: list[tuple[str, Value]] = []
    operands: list[Value] = []
    rest = iter(arguments)
    for word in rest:
        text = word.text
        if text == "--":
            operands += rest
        elif not re.match(r"-[-\w#]", text):
            operands += [word, *rest] if leading else [word]
        elif text.startswith("--") or text in takes:
            name, equals, value = text.partition("=")
            follows = name in takes and not equals
            given.append((name, next(rest, NOTHING) if follows else word.spelled(value)))
        else:
            for at, letter in enumerate(text[1:32], 2):
                if f"-{letter}" in takes:
                    attached = word.spelled(text[at:])
                    given.append((f"-{letter}", attached if text[at:] else next(rest, NOTHING)))
                    break
                given.append((f"-{letter}", NOTHING))
    return Options(given, operands)
