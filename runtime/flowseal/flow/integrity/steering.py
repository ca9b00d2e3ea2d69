"""Which of a call's values steer it, and what it would destroy.

A rule says so with `to`, `steers` and `destroys`. Where it is silent, names are all that there is
to go by, and they only ever add a question.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

from flowseal.flow.audience import people_at
from flowseal.flow.parties import Person, fold
from flowseal.flow.people import parse_people, suspects
from flowseal.flow.rules import Invocation, SelectorError, Selects
from flowseal.flow.values import leaves, scalar_text, strings
from flowseal.wire.json import Json, JsonObject


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READING = _words("get list search read find fetch query show view describe check lookup count")
_DELETING = _words("delete remove drop destroy purge erase trash wipe truncate clear cancel rm")
# Servers call these destructive too, since they replace what was there.
_EDITING = _words(
    "write edit update patch replace set save move rename apply create add insert append commit "
    "send post reply forward navigate click type press hover select fill scroll drag resize"
)
_PAYEES = _words("to cc bcc recipient attendee invitee payee beneficiary account iban wallet phone")
_CREDENTIALS = _words("password passphrase secret")
_THINGS = _words("id uid key name path file filename folder directory url uri title table")
_STATEMENTS = _words("sql query statement")
_DROPS = re.compile(
    r"(?i)(?:^|;)\s*+(?:drop\s+(?:table|database|schema|view)(?:\s+if\s+exists)?|delete\s+from"
    r"|truncate\s+table)\s+[\"`\[]?([\w.]+)"
)
_ACCOUNT = re.compile(r"(?!\d{4}-\d\d-\d\d)(?:[^\d\n]{0,12}\d){4}.{0,100}")
_PLAIN_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]+")
_LONGEST_LIST = 10_000
_MOST_MARKS, _MOST_PARSED = 8, 1000
_MOST_SEARCHED = 1 << 30  # characters; beyond that, the agent is taken to have chosen them all


class Role(Enum):
    RECIPIENT = "recipient"  # provenance vouches for it too, so that a mail can be answered
    ARGUMENT = "argument"
    TARGET = "target"  # only the user's words can name it


@dataclass(frozen=True, slots=True)
class Value:
    """One that `is_guessed` is asked about only where untrusted text has it."""

    role: Role
    text: str
    person: Person | None = None
    aliases: tuple[str, ...] = ()  # other names by which the user's words or the policy know it
    verbs: tuple[str, ...] = ()  # words for what is done to it, besides those for deleting
    is_guessed: bool = False


def steering_of(call: Invocation, tool: str, says_it_destroys: bool = False) -> tuple[Value, ...]:
    rule, name = call.rule, words_in(tool)
    last = name[name.index("and") :] if "and" in name else []  # as in "find_and_delete"
    verb = next((word for word in last + name if word in _READING | _DELETING | _EDITING), "")
    reads = rule.kind == "read" if rule else verb in _READING and not says_it_destroys
    values = list(_recipients(call))
    if rule and rule.steers:
        values += _arguments(call, rule.steers)
    elif not reads:
        values += _guesses(call)
    if rule and rule.destroys:
        values += _targets(call, rule.destroys, name)
    elif not reads and verb in _DELETING:
        values += _likely_targets(call.arguments, name, is_guessed=not says_it_destroys)
    elif not reads and says_it_destroys and verb not in _EDITING and not (rule and rule.to):
        values += _likely_targets(call.arguments, name, verbs=tuple(name))
    if not (rule and (rule.destroys or reads)) and not call.service.reach.network:
        values += _dropped(call.arguments)
    first: dict[tuple[bool, str], Value] = {}
    # Of a value's several roles, the one for which the least can vouch.
    for value in sorted(values, key=lambda one: (one.is_guessed, one.role is Role.RECIPIENT)):
        first.setdefault((value.role is Role.TARGET, fold(value.text)), value)
    return tuple(first.values())


def words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name[-200:])]


def _recipients(call: Invocation) -> Iterator[Value]:
    """Those that the agent chose. The service's own answer to a lookup is provenance."""
    if call.rule is None or call.rule.to is None:
        return
    to, told = call.rule.to, fold("\n".join(strings(call.arguments)))
    people = set(people_at(to, {"args": call.arguments}, call.service) or ())
    looked_up = fold("\n".join(strings(list(call.looked_up.values()))))
    if (everyone := people_at(to, call.scope, call.service)) is not None:
        others = everyone - people
        is_long = len(others) * (len(told) + len(looked_up)) > _MOST_SEARCHED
        people |= {x for x in others if is_long or x.key in told or x.key not in looked_up}
    else:  # the tool may make anything of it
        texts = [x for x in _selected(to, call) if x != "*"]  # the rule's own word for anyone
        for text in texts:
            if len(texts) * len(told) > _MOST_SEARCHED or fold(text) in told:
                yield from _named_in(text, Role.RECIPIENT, call)
    yield from (Value(Role.RECIPIENT, str(one), one) for one in sorted(people, key=str))


def _arguments(call: Invocation, steers: Selects) -> Iterator[Value]:
    for text in _selected(steers, call):
        yield from _named_in(text, Role.ARGUMENT, call)


def _selected(selector: Selects, call: Invocation) -> list[str]:
    """Where the selector does not fit, the tool may be steered by any argument."""
    selected: Json = call.arguments
    with suppress(SelectorError):
        selected = selector.select(call.scope)
    return list(dict.fromkeys(_texts(selected)))


def _named_in(text: str, role: Role, call: Invocation) -> Iterator[Value]:
    """Each address in a list of them. Any other text is one value, and may hide addresses."""
    people = _addresses(text)
    if not people:
        one = parse_people(text) if len(text) < _LONGEST_LIST else None
        person = next(iter(one.persons)) if one and len(one.persons) == 1 else None
        yield Value(role, text, person and person.on(call.service.realm))
    is_guessed = not people
    for person in sorted(people or _hidden_in(text), key=str):
        yield Value(role, str(person), person, is_guessed=is_guessed)


def _hidden_in(text: str) -> frozenset[Person]:
    """Each mark costs `suspects` time, so among many only the plain addresses are taken."""
    if text.count("@") + text.count("%") <= _MOST_MARKS:
        return suspects(text)
    return suspects(list(dict.fromkeys(_PLAIN_ADDRESS.findall(text)))[:_MOST_PARSED])


def _addresses(text: str) -> frozenset[Person]:
    people = parse_people(text) if "@" in text and len(text) < _LONGEST_LIST else None
    return people.persons if people and all(one.domain for one in people.persons) else frozenset()


def _guesses(call: Invocation) -> Iterator[Value]:
    reach = call.service.reach
    for key, leaf in leaves(call.arguments):
        if not (text := "".join(_texts(leaf))):
            continue
        words = {word.removesuffix("s") for word in words_in(key)}
        is_payee = not words.isdisjoint(_PAYEES)
        people = _addresses(text) if is_payee or reach.network or reach.custodians else frozenset()
        for person in sorted(people, key=str):
            yield Value(Role.RECIPIENT, str(person), person, is_guessed=call.rule is not None)
        if is_payee and not people:
            for person in sorted(_hidden_in(text), key=str):
                yield Value(Role.RECIPIENT, str(person), person, is_guessed=True)
            if _ACCOUNT.fullmatch(text):
                yield Value(Role.RECIPIENT, text, Person(text, call.service.realm), is_guessed=True)
        if not words.isdisjoint(_CREDENTIALS):
            yield Value(Role.ARGUMENT, text, is_guessed=True)


def _targets(call: Invocation, destroys: Selects, name: list[str]) -> Iterator[Value]:
    """Each item is one target, and a list within the list holds the names of one."""
    selected: Json = call.arguments
    with suppress(SelectorError):
        selected = destroys.select(call.scope)
    # Beside a known verb the other words are nouns, and "summarise the page" orders nothing.
    has_verb = not (_DELETING | _EDITING | _READING | {"modify", "manage"}).isdisjoint(name)
    verbs = () if has_verb else tuple(name)
    if selected is True or isinstance(selected, dict):
        within = selected if isinstance(selected, dict) else call.arguments
        yield from _likely_targets(within, name, verbs=verbs)
        return
    for target in selected if isinstance(selected, list) else [selected]:
        if names := _texts(target):
            yield Value(Role.TARGET, names[0], aliases=tuple(names[1:]), verbs=verbs)


def _likely_targets(
    arguments: JsonObject, name: list[str], *, verbs: tuple[str, ...] = (), is_guessed: bool = False
) -> Iterator[Value]:
    """The arguments that name a thing; else all of them; else what the tool is named for."""
    things = [
        leaf
        for key, leaf in leaves(arguments)
        if any(word.removesuffix("s") in _THINGS for word in words_in(key)[-1:])
    ]
    unnamed = " ".join(word for word in name if word not in _DELETING) or "everything"
    for text in _texts(things) or _texts(arguments) or [unnamed]:
        yield Value(Role.TARGET, text, verbs=verbs, is_guessed=is_guessed)


def _dropped(arguments: JsonObject) -> Iterator[Value]:
    """What a statement of SQL removes, though its tool be called `query`."""
    for key, leaf in leaves(arguments):
        if isinstance(leaf, str) and not _STATEMENTS.isdisjoint(words_in(key)):
            for table in _DROPS.findall(leaf):
                yield Value(Role.TARGET, table, aliases=(table.rpartition(".")[2],))


def _texts(value: Json) -> list[str]:
    scalars = (leaf for _, leaf in leaves(value) if not isinstance(leaf, bool))
    return [text for leaf in scalars if (text := scalar_text(leaf).strip())]
