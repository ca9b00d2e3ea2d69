"""Compiles a server's tool rules, and catches those that cannot mean what they say."""

from collections.abc import Collection
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from flowseal.flow.rules import Kind
from flowseal.policy.compiling.custody import compile_requests
from flowseal.policy.compiling.writers import check_steering, in_realm, writers_selector
from flowseal.policy.formats import FORMATS
from flowseal.policy.model import Lookup, ToolRule
from flowseal.policy.reading.problems import Place, did_you_mean
from flowseal.policy.reading.schema import RuleTable, ServerTable, ToolTable
from flowseal.policy.selectors import Selector

_BUILT_IN = ("args", "result")


def compile_rules(server: ServerTable, realm: str) -> dict[str, ToolRule]:
    return {
        name: replace(
            _compiled(tool, server, realm),
            operation=tool.operation,
            cases={value: _compiled(case, server, realm) for value, case in tool.cases.items()},
        )
        for name, tool in server.tools.items()
    }


def _compiled(tool: RuleTable, server: ServerTable, realm: str) -> ToolRule:
    return ToolRule(
        kind=_kind(tool),
        public=_is_public(tool, server),
        public_if=tool.public_if,
        records=tool.records,
        owner=tool.owner,
        readers=tool.readers,
        to=tool.to,
        before=tool.before,
        carries=tuple(tool.carries),
        lookups={
            k: Lookup(one.tool, one.arguments, one.optional) for k, one in tool.lookup.items()
        },
        requests=compile_requests(tool.requests),
        format=FORMATS[tool.format] if tool.format else None,
        receipt=tool.receipt,
        item=tool.item,
        place=tool.place,
        attaches=tool.attaches,
        writers=writers_selector(tool),
        written_by=None if tool.written_by is None else in_realm(realm, tool.written_by),
        forgeable=tool.forgeable,
        steers=tool.steers,
        destroys=tool.destroys,
    )


def _kind(tool: RuleTable) -> Kind:
    acts = tool.to, tool.before, tool.carries, tool.attaches, tool.steers, tool.destroys
    return tool.kind or ("write" if any(acts) else "read")


def _is_public(tool: RuleTable, server: ServerTable) -> bool:
    if tool.public is not None:
        return tool.public
    return server.public and not (tool.owner or tool.readers or tool.writers or tool.public_if)


def check_rule(place: Place, tool: ToolTable, server: ServerTable) -> None:
    """The checks that need only this rule."""
    if not (tool.operation or tool.cases):
        _check_case(place, tool, server)
        return
    if not (tool.operation and tool.cases):
        place.error("needs both `operation` and `cases`, or neither.")
    for key in sorted(tool.model_fields_set - {"operation", "cases"}):
        place.at(key).error("has no effect beside `cases`. Move it into each case.")
    _check_scope(place.at("operation"), tool.operation, ["args", "lookup"])
    for value, case in tool.cases.items():
        _check_case(place.at("cases", value), case, server)


def _check_case(place: Place, tool: RuleTable, server: ServerTable) -> None:
    if tool.kind is None and server.custodians:
        place.at("kind").error(
            'is missing. Add kind = "read" if the tool sends nothing to anybody, else "write".'
        )
    for key in ("to", "before", "carries", "attaches"):
        if tool.kind == "read" and getattr(tool, key):
            place.at(key).error('is only for a write. Remove it, or set kind = "write".')
    for key in ("owner", "readers", "writers"):
        selector: Selector | None = getattr(tool, key)
        if selector and tool.public:
            place.at(key).error("has no effect beside public = true. Remove one of them.")
        elif selector and tool.records and (stray := selector.roots.intersection(_BUILT_IN)):
            place.at(key).warn(
                f"is relative to one record, so `{min(stray)}` means a field of that record. "
                "If there is none, the record is the user's alone."
            )
    if tool.public and tool.public_if:
        place.at("public_if").error("has no effect beside public = true. Remove one of them.")
    check_steering(place, tool)
    for index, name in enumerate(tool.carries):
        if name not in tool.lookup:
            fix = did_you_mean(name, tool.lookup) or f"Add lookup.{name} to the rule."
            place.at("carries", index).error(f"names no lookup: `{name}`. {fix}")

    known = ["args"]
    for name, lookup in tool.lookup.items():
        if name in _BUILT_IN:
            place.at("lookup", name).error(f"hides the call's own `{name}`. Rename it.")
        _check_scope(place.at("lookup", name, "arguments"), lookup.arguments, known)
        known.append(name)
    _check_scope(place.at("to"), tool.to, known)
    _check_scope(place.at("steers"), tool.steers, known)
    _check_scope(place.at("destroys"), tool.destroys, known)
    _check_scope(place.at("forgeable"), tool.forgeable, [*known, "record"])
    _check_scope(place.at("public_if"), tool.public_if, [*known, "record"])
    _check_scope(place.at("item"), tool.item, known)
    _check_scope(place.at("attaches"), tool.attaches, known)
    in_scope = ["record", *known] if _kind(tool) == "read" else known
    _check_scope(place.at("place"), tool.place, in_scope)
    _check_scope(place.at("before"), tool.before, known)
    _check_scope(place.at("records"), tool.records, ["result", *known])


def _check_scope(place: Place, selector: Selector | None, known: Collection[str]) -> None:
    for root in sorted(selector.roots.difference(known) if selector else ()):
        guess = did_you_mean(root, known)
        if root in ("true", "false") and selector and selector.text.strip() == root:
            guess = f"Or write {root} with no quotes, where the key takes it."
        elif not guess and root != "result":
            guess = f"Did you mean `{next(iter(known))}.{root}`?"
        names = " or ".join(f"`{name}`" for name in known)
        place.error(
            f"starts from `{root}`, which is not known there. Start from {names}. {guess}".strip()
        )


def check_lookups(place: Place, server: ServerTable) -> None:
    """The checks between a server's rules."""
    tools = server.tools
    uses: dict[str, list[str]] = {name: [] for name in tools}
    for name, within, tool in server.each_rule():
        for key, lookup in tool.lookup.items():
            if lookup.tool != name:  # the broker lets a tool look itself up once
                uses[name].append(lookup.tool)
            here = place.at(*within, "lookup", key, "tool")
            if lookup.tool not in tools:
                here.warn(
                    f"names `{lookup.tool}`, which has no rule, so the lookup's result is the "
                    "user's alone. Give it a rule with `owner` and `readers`."
                )
            elif _kind(tools[lookup.tool]) != "read":
                here.error(f"names `{lookup.tool}`, which is a write. Name a read.")
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        place.at("tools", cycle[0], "lookup").error(
            f"would never end: {' looks up '.join(cycle)}. Remove one of these lookups."
        )
