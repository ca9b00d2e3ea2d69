import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.wire import rpc
from flowseal.wire.json import (
    MAX_DEPTH,
    MAX_MESSAGE_BYTES,
    MAX_PARTS,
    OverLimit,
    dumps,
    loads,
)
from flowseal.wire.lines import Lines, LongLine

TEXT = st.text() | st.text('[]{}"\\,u')
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(-(10**40), 10**40)
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=12,
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@given(VALUES)
def test_values_agree_with_the_standard_library_in_both_directions(value):
    assert repr(loads(json.dumps(value))) == repr(value)
    assert repr(json.loads(dumps(value))) == repr(value)
    assert b"\n" not in dumps(value)


@given(VALUES, st.integers(MAX_DEPTH - 5, MAX_DEPTH + 1))
def test_only_real_nesting_counts_against_the_limit(value, layers):
    for layer in range(layers):
        value = [value, "]]\\"] if layer % 2 else {'"[': value}
    if depth(value) > MAX_DEPTH:
        with pytest.raises(OverLimit, match="100 levels"):
            loads(json.dumps(value))
    else:
        assert loads(json.dumps(value)) == value


@given(st.binary() | st.text('[]{}"\\,:ud80 1e').map(str.encode), st.booleans())
def test_any_bytes_give_a_value_that_can_be_written_or_a_value_error(data, lenient):
    try:
        value = loads(data, lenient=lenient)
    except ValueError as error:
        assert str(error).startswith("not ")
    else:
        assert loads(dumps(value)) == value


@pytest.mark.parametrize("number", [2**63, 2**64, -(2**63) - 1, 10**400])
def test_big_integers_survive_exactly(number):
    assert dumps(loads(f"[{number}]")) == f"[{number}]".encode()


def test_lone_surrogates_are_replaced_and_pairs_are_kept():
    assert loads(rb'{"\ud800": "\udc00 \ud83d\ude00"}') == {"\ufffd": "\ufffd \U0001f600"}
    assert loads('"\ud800"') == loads(dumps("\ud800")) == "\ufffd"


@pytest.mark.parametrize(
    ("data", "repaired"),
    [(b'"a\xff"', "a\ufffd"), (b"[NaN, 1e999]", [None, None]), (b'"a\tb"', "a\tb")],
)
def test_careless_json_is_taken_only_when_asked(data, repaired):
    assert loads(data, lenient=True) == repaired
    with pytest.raises(ValueError, match="not "):
        loads(data)


@pytest.mark.parametrize(
    "make",
    [
        lambda: b" " * (MAX_MESSAGE_BYTES + 1),
        lambda: b"[" * 100_000,
        lambda: b"[" + b"0," * MAX_PARTS + b"0]",
        lambda: b"9" * 5000,
    ],
)
def test_bombs_are_refused(make):
    with pytest.raises(OverLimit):
        loads(make())


def test_what_is_not_json_cannot_be_written():
    circle = []
    circle.append(circle)
    for value in (circle, {"a": object()}, b"bytes"):
        with pytest.raises(ValueError, match="not JSON"):
            dumps(value)


@given(st.lists(st.text("ab\n", max_size=12).map(str.encode)))
def test_lines_do_not_depend_on_how_the_stream_was_cut(chunks):
    lines = Lines(limit=5)
    found = [line for chunk in chunks for line in lines.feed(chunk)] + [lines.rest()]
    for line, whole in zip(found, b"".join(chunks).split(b"\n"), strict=True):
        if len(whole) <= 5:
            assert line == whole
        else:
            assert isinstance(line, LongLine)
            assert whole.startswith(line.head) and whole.endswith(line.tail)


def test_peers_are_told_the_package_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["project"]["version"] == rpc.IMPLEMENTATION["version"]
