"""Compiles one `[servers.NAME.programs.TOOL]` table into the settings of its adapter."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from flowseal.policy.compiling.shells import Word, code_fault
from flowseal.policy.reading.lines import Keys
from flowseal.policy.reading.problems import Place, did_you_mean, quoted
from flowseal.policy.reading.schema import ArgumentTable, ProgramTable
from flowseal.wire.json import JsonObject

_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_][\w-]*)\}\}|\{([A-Za-z_][\w-]*)\}", re.ASCII)
# These take what follows `--` as options: of their own, or of a program that they start.
_READ_PAST_DASHES = frozenset(
    {"find", "npm", "npx", "pnpm", "yarn", "bun", "deno", "cargo", "dotnet", "go", "uv", "uvx"}
)
_ONLY_FOR = {
    "choices": ("choice", "string"),
    "items": ("list",),
    "flag": ("boolean",),
    "minimum": ("integer", "number"),
    "maximum": ("integer", "number"),
}
_MUST_BE = {
    "type": "of type {}",
    "enum": "one of {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "minItems": "a list of {} or more items",
}


def split_word(text: str, arguments: Mapping[str, object]) -> Word:
    parts, end = [""], 0
    for match in _PLACEHOLDER.finditer(text):
        parts[-1] += text[end : match.start()]
        end = match.end()
        if match[1]:
            parts[-1] += f"{{{match[1]}}}"
        elif match[2] not in arguments and parts[-1].endswith("$"):
            parts[-1] += match[0]
        else:
            parts += [match[2], ""]
    parts[-1] += text[end:]
    return parts


def compile_program(place: Place, table: ProgramTable) -> JsonObject | None:
    """None if the table is at fault. The first group's one word is the program, as written."""
    arguments = table.arguments
    groups = [
        [
            split_word(os.path.expanduser(text), arguments)
            for text in ([item] if isinstance(item, str) else item)
        ]
        for item in table.command
    ]
    faults = [
        (place.at("arguments", name), fault)
        for name, argument in arguments.items()
        for fault in _argument_faults(name, argument)
    ]
    faults += [(place.at(*keys), fault) for keys, fault in _naming_faults(table, groups)]
    if not faults:
        faults = [(place.at("command"), fault) for fault in _command_faults(table, groups)]
    for here, fault in faults:
        here.error(fault)
    if faults:
        return None
    return {
        "description": table.description,
        "schema": {
            "type": "object",
            "properties": {name: _schema(one) for name, one in arguments.items()},
            "required": [name for name, one in arguments.items() if not _is_optional(one)],
            "additionalProperties": False,
        },
        "groups": groups,
        "operands_from": _operands_from(groups),
        "paths": [name for name, one in arguments.items() if "path" in (one.type, one.items)],
        "flags": {name: one.flag for name, one in arguments.items() if one.flag},
        "stdin": table.stdin,
        "exit_codes": table.exit_codes,
        "max_output": table.max_output,
    }


def _is_optional(argument: ArgumentTable) -> bool:
    return argument.optional or argument.default is not None or bool(argument.flag)


def _schema(argument: ArgumentTable) -> JsonObject:
    def scalar(kind: str) -> JsonObject:
        return {"type": "string" if kind in ("path", "choice") else kind}

    schema = scalar(argument.type)
    if argument.type == "list":
        schema = {"type": "array", "items": scalar(argument.items)}
        if not argument.optional:
            schema["minItems"] = 1
    stated = {
        "description": argument.description or None,
        "enum": argument.choices or None,
        "minimum": argument.minimum,
        "maximum": argument.maximum,
        "default": argument.default,
    }
    return schema | {key: value for key, value in stated.items() if value is not None}


def _argument_faults(name: str, argument: ArgumentTable) -> Iterator[str]:
    if not _PLACEHOLDER.fullmatch(f"{{{name}}}") or "{" in name:
        yield 'cannot name an argument. Use letters, digits, "_" and "-", starting with a letter.'
    for key, types in _ONLY_FOR.items():
        if key in argument.model_fields_set and argument.type not in types:
            yield f'has `{key}`, which needs type = "{types[0]}". Set that, or remove the key.'
    if argument.type == "choice" and not argument.choices:
        yield 'is a choice of nothing. Add choices = ["a", "b"].'
    least, most = argument.minimum, argument.maximum
    if least is not None and most is not None and least > most:
        yield "has a `minimum` above its `maximum`. Swap them."
    if argument.default is not None and (wanted := _unmet(argument.default, _schema(argument))):
        yield f"has a default that does not fit: it must be {wanted}."


def _unmet(value: object, schema: JsonObject) -> str | None:
    """What a TOML value should have been. The library's own messages would quote the value."""
    from jsonschema import Draft202012Validator  # slow to import, and few policies need it

    for error in Draft202012Validator(schema).iter_errors(value):
        bound = json.dumps(error.validator_value, ensure_ascii=False)
        return _MUST_BE[error.validator].format(bound)
    items = value if isinstance(value, list) else [value]
    return "finite" if any(type(one) is float and not math.isfinite(one) for one in items) else None


def _naming_faults(
    table: ProgramTable, groups: Sequence[Sequence[Word]]
) -> Iterator[tuple[Keys, str]]:
    first = table.command[0] if table.command else ""
    if not isinstance(first, str) or not first.strip() or len(groups[0][0]) > 1:
        yield ("command",), 'must start with a fixed program, like ["wc", "--", "{file}"].'
    used = {name for group in groups for word in group for name in word[1::2]}
    for name in sorted(used - table.arguments.keys()):
        fix = did_you_mean(name, table.arguments) or (
            f'Add arguments.{name} = "string", or write {{{{{name}}}}} for the braces themselves.'
        )
        yield ("command",), f"uses {{{name}}}, which is not an argument. {fix}"
    if table.stdin is not None:
        source = table.arguments.get(table.stdin)
        if source is None or source.type != "string":
            yield ("stdin",), 'must name an argument of type "string". Add one, or correct it.'
    for name in table.arguments:
        if name not in used and name != table.stdin:
            yield ("arguments", name), f'is never used. Put "{{{name}}}" in `command`.'


def _command_faults(table: ProgramTable, groups: Sequence[Sequence[Word]]) -> Iterator[str]:
    arguments = table.arguments
    words = [word for group in groups for word in group]
    if fault := code_fault(words, fed=table.stdin is not None):
        yield fault
    for word in words:
        for name in word[1::2]:
            argument = arguments[name]
            if argument.flag and word != ["", name, ""]:
                yield f"has the flag {{{name}}} inside other text. Make it an item of its own."
            free = not argument.choices and argument.type not in ("integer", "number")
            if free and word[0] in ("-", "--"):
                yield f"lets {{{name}}} name an option. Make it a choice, or a boolean with `flag`."
    for index, group in enumerate(groups):
        names = {name for word in group for name in word[1::2]}
        if sum(arguments[name].type == "list" for name in names) > 1:
            yield "has two lists in one item, which is repeated for each value. Separate them."
        if isinstance(table.command[index], str) and _shifts(index, groups, arguments):
            text = quoted(str(table.command[index]))
            yield (
                f"has the optional {text}, whose place the next item would take. Give it a "
                f'default, group it with its option, like ["-n", {text}], or write [{text}] '
                "if that is what you mean."
            )


def _shifts(
    index: int, groups: Sequence[Sequence[Word]], arguments: Mapping[str, ArgumentTable]
) -> bool:
    """Whether leaving this word out would give a later one another meaning."""

    def is_operand(word: Word) -> bool:
        return not (word[0].startswith("-") or any(arguments[name].flag for name in word[1::2]))

    word = groups[index][0]
    used = [arguments[name] for name in word[1::2]]
    vanishes = any(a.optional and (a.default is None or a.type == "list") for a in used)
    if not (vanishes and is_operand(word)):
        return False
    later = [group[0] for group in groups[index + 1 :] if group]
    before = groups[index - 1][-1] if groups[index - 1] else [""]
    if later and len(before) == 1 and before[0].startswith("-") and before[0] != "--":
        return True
    return any(map(is_operand, later[: later.index(["--"])] if ["--"] in later else later))


def _operands_from(groups: Sequence[Sequence[Word]]) -> int:
    """The first group in which a value may start with a dash: after a `--` that only values follow.

    A fixed word after `--` may be another program, as in `env -- grep {pattern}`.
    """
    if os.path.basename(groups[0][0][0]) not in _READ_PAST_DASHES:
        for index in reversed(range(len(groups))):
            if groups[index] == [["--"]]:
                return index
            if any(len(word) == 1 for word in groups[index]):
                break
    return len(groups)
