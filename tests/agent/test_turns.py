"""Reading a turn from the bytes that endpoints send."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.frontends.agent.toolbox import api_name
from flowseal.frontends.agent.turns import BadTurn, TurnReader
from support.openai_server import calls, events_of

KEYS = "choices delta message content tool_calls function name arguments id index finish_reason"
ANY_JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
)


def read(data, size=1 << 20):
    reader = TurnReader()
    pieces = [reader.feed(data[start : start + size]) for start in range(0, len(data), size)]
    last, turn = reader.finish()
    assert "".join(pieces) + last == turn.text
    return turn


@given(
    st.text(), st.lists(st.text(), max_size=3), st.integers(1, 99), st.sampled_from(["\n", "\r\n"])
)
def test_a_stream_split_anywhere_reads_like_the_whole_reply(text, arguments, size, ending):
    completion = calls(*(("tool", one) for one in arguments)).body
    completion["choices"][0]["message"]["content"] = text
    stream = b": ping\n\n" + b"".join(events_of(completion))
    turn = read(stream.replace(b"\n", ending.encode()), size)
    assert turn == read(json.dumps(completion, ensure_ascii=False).encode(), size)
    assert (turn.text, [call.arguments for call in turn.calls]) == (text, arguments)


@given(st.data())
def test_a_stream_cut_before_its_finish_is_no_turn(data):
    unfinished = b"".join(events_of(calls(("send", {"to": "a"})).body)[:-1]).rstrip()
    with pytest.raises(BadTurn):
        read(unfinished[: data.draw(st.integers(0, len(unfinished) - 1))])


@given(st.lists(ANY_JSON, max_size=3))
def test_any_events_give_a_turn_or_a_clear_failure(values):
    events = [{"choices": [{"delta": {"content": v, "tool_calls": [v]}}]} for v in values] + values
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    with suppress(BadTurn):
        assert all(isinstance(call.arguments, str) for call in read(stream.encode()).calls)


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_calls_that_are_not_numbered_apart_stay_apart(index):
    listed = [{"id": n, "function": {"name": "f", "arguments": {"n": n}}, **index} for n in "ab"]
    event = {"choices": [{"delta": {"tool_calls": listed}, "finish_reason": "stop"}]}
    turn = read(f"data: {json.dumps(event)}".encode())
    assert [call.arguments for call in turn.calls] == ['{"n":"a"}', '{"n":"b"}']


@given(st.lists(st.text(), unique=True))
def test_tool_names_become_acceptable_and_stay_distinct(names):
    mapped = {api_name(name) for name in names}
    assert len(mapped) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in mapped)
