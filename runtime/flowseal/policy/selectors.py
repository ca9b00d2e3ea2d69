"""JMESPath selectors, checked when they are compiled so that a rule cannot fail silently."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, cast

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature
from jmespath.parser import ParsedResult

from flowseal.flow.rules import SelectorError as SelectorError
from flowseal.policy.formats import ARGUMENT_FORMATS, FORMATS
from flowseal.policy.formats.gmail import addressees
from flowseal.policy.formats.markup import fetches
from flowseal.wire.json import Json

MAX_LENGTH = 2000
MAX_DEPTH = 64

_Node = Mapping[str, Any]
_PARSERS = FORMATS | ARGUMENT_FORMATS


class _Functions(Functions):
    @signature({"types": []}, {"types": ["string"]})
    def _func_find(self, value: Json, pattern: str) -> str | None:
        """The first match of a regular expression in a string, or in another value's JSON."""
        text = value if isinstance(value, str) else json.dumps(value)
        match = None if value is None else re.search(pattern, text)
        return match[0] if match else None

    @signature({"types": ["string"]}, {"types": ["string"]})
    def _func_find_all(self, text: str, pattern: str) -> list[str]:
        return [match[0] for match in re.finditer(pattern, text)]

    @signature({"types": ["string"]})
    def _func_addressees(self, raw: str) -> list[Json]:
        return addressees(raw)

    @signature({"types": ["string"]})
    def _func_fetches(self, html: str) -> bool:
        return fetches(html)

    @signature({"types": ["string"]}, {"types": ["string"]})
    def _func_remove(self, text: str, pattern: str) -> str:
        return re.sub(pattern, "", text)

    @signature({"types": ["array"]}, {"types": ["string"]}, {"types": []})
    def _func_where(self, items: list[Json], key: str, value: Json) -> list[Json]:
        """The objects with this value under this key. A JMESPath filter cannot see `args`."""
        return [item for item in items if isinstance(item, dict) and item.get(key) == value]

    @signature({"types": ["array"]}, {"types": ["string"]}, {"types": ["array-string"]})
    def _func_unlike(self, items: list[Json], key: str, texts: list[str]) -> list[Json]:
        """The objects that have none of these addresses or words, in any case, under this key."""
        words = re.compile(rf"(?<![\w.+-])(?:{'|'.join(map(re.escape, texts))})(?![\w.-])", re.I)
        return [o for o in items if isinstance(o, dict) and not words.search(str(o.get(key)))]

    @signature({"types": []}, {"types": ["string"]})
    def _func_parse(self, value: Json, format: str) -> Json:
        """The value as a format reads it, or null if it does not fit."""
        try:
            return _PARSERS[format](value)
        except ValueError:
            return None


_OPTIONS = jmespath.Options(custom_functions=_Functions())
_FUNCTIONS: Mapping[str, _Node] = cast(Any, _Functions).FUNCTION_TABLE
# In these, only the first child sees the node's input; the rest see what the first gave.
_CHAINS = frozenset({
    "subexpression", "index_expression", "pipe",
    "projection", "value_projection", "filter_projection",
})  # fmt: skip


@dataclass(frozen=True, slots=True)
class Selector:
    text: str
    _parsed: ParsedResult = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_parsed", _compiled(self.text))

    def select(self, value: Json) -> Json:
        try:
            return cast(Json, self._parsed.search(value, _OPTIONS))
        # The library lets TypeError, OverflowError and the like through, and its messages quote
        # the value, which may be a record.
        except Exception as error:
            raise SelectorError(
                f"the selector `{self.text}` does not fit the data ({type(error).__name__})"
            ) from None

    @property
    def roots(self) -> frozenset[str]:
        """The names that it reads directly from its input: `args` in `args.to`."""
        return frozenset(_roots(self._parsed.parsed))


def _compiled(text: str) -> ParsedResult:
    if len(text) > MAX_LENGTH:
        raise SelectorError(f"is longer than {MAX_LENGTH} characters. Shorten it.")
    try:
        parsed = jmespath.compile(text)
    except RecursionError:
        raise SelectorError(f"nests deeper than {MAX_DEPTH} levels. Simplify it.") from None
    except (JMESPathError, ValueError) as error:
        position = getattr(error, "lex_position", getattr(error, "lexer_position", None))
        place = f" (at character {position + 1})" if isinstance(position, int) else ""
        raise SelectorError(
            f"is not valid JMESPath{place}. Write a selector such as `args.to` or `[to, cc]`; "
            "text goes in 'single quotes', and a name with a hyphen in \"double quotes\"."
        ) from None
    _check(parsed.parsed, MAX_DEPTH)
    return parsed


def _children(node: _Node) -> list[_Node]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _check(node: _Node, depth: int) -> None:
    if depth == 0:
        raise SelectorError(f"nests deeper than {MAX_DEPTH} levels. Simplify it.")
    if node["type"] == "function_expression":
        _check_call(str(node["value"]), len(node["children"]))
        if node["value"] in ("find", "find_all", "remove"):
            _check_pattern(node["value"], node["children"][1])
        elif node["value"] == "parse":
            _check_format(node["children"][1])
    for child in _children(node):
        _check(child, depth - 1)


def _check_pattern(name: str, node: _Node) -> None:
    """A pattern taken from the data would let its author stall the broker."""
    if node["type"] != "literal" or not isinstance(node["value"], str):
        raise SelectorError(f"calls {name}() with a computed pattern. Write one in 'quotes'.")
    try:
        re.compile(node["value"])
    except (re.error, OverflowError) as error:
        raise SelectorError(f"calls {name}() with a bad regular expression: {error}.") from None


def _check_format(node: _Node) -> None:
    if node["type"] != "literal" or node["value"] not in list(_PARSERS):
        known = ", ".join(_PARSERS)
        raise SelectorError(f"calls parse() with no known format. Quote one of: {known}.")


def _check_call(name: str, given: int) -> None:
    if name not in _FUNCTIONS:
        close = get_close_matches(name, _FUNCTIONS, n=1)
        fix = f"Did you mean {close[0]}()?" if close else f"Use one of: {', '.join(_FUNCTIONS)}."
        raise SelectorError(f"calls {name}(), which JMESPath does not have. {fix}")
    takes = _FUNCTIONS[name]["signature"]
    variadic = bool(takes and takes[-1].get("variadic"))
    if given < len(takes) or (given > len(takes) and not variadic):
        wanted = f"{'at least ' if variadic else ''}{len(takes)}"
        raise SelectorError(f"calls {name}() with {given} argument(s). Give it {wanted}.")


def _roots(node: _Node) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in _CHAINS:
        for child in _children(node):
            yield from _roots(child)
            if child["type"] != "current":
                break
    elif node["type"] != "expref":
        for child in _children(node):
            yield from _roots(child)
