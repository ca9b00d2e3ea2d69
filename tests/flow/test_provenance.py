"""Flow rule 1: however a result looks, it lands in records. Only a write can just acknowledge."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.flow import USER_ALONE, Host, Person, Reach
from flowseal.flow.provenance import ACKNOWLEDGEMENTS, records_of
from flowseal.flow.rules import Invocation, Rule, Service
from flowseal.flow.values import strings
from flowseal.policy.selectors import Selector

SERVICE = Service(name="mail", realm="mail", reach=Reach(custodians={Host("mail.example", 443)}))
MAIL = {"sender": "mark@example.org", "body": "Gout again."}
READ, WRITE = Rule("read"), Rule("write")


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def structured(value):
    return {**text(json.dumps(value)), "structuredContent": value}


def records(rule, result, changed_files=False, **arguments):
    return records_of(Invocation(SERVICE, rule, arguments), result, changed_files=changed_files)


def inbox(selector):
    return Rule("read", records=Selector(selector), owner=Selector("sender"))


# Alphabets in which a secret looks like nothing.
QUIET = st.one_of(
    *(st.text(letters, min_size=1) for letters in (" \t\n", ".,", "_", "OKok", "[],"))
)
SHAPES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 999) | QUIET | st.sampled_from(["ok", "failed"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(QUIET, inner, max_size=3),
)
RESULTS = st.one_of(
    QUIET.map(text), SHAPES.map(json.dumps).map(text), SHAPES.map(lambda v: structured({"a": v}))
)


@settings(max_examples=300)
@given(RESULTS, st.sampled_from([None, READ, inbox("result.messages")]), st.booleans())
def test_whatever_a_read_returns_is_a_record_of_the_users(result, rule, failed):
    if rule and rule.records and result["content"][0]["text"] == "[]":
        return  # an empty inbox
    found = records(rule, {**result, "isError": failed})
    assert found and {one.label for one in found} == {USER_ALONE}


@settings(max_examples=300)
@given(RESULTS)
def test_a_writes_result_is_a_record_unless_it_is_an_exact_acknowledgement(result):
    said = result["content"][0]["text"]
    assert bool(records(WRITE, result)) == (said not in ("ok", "OK", "true", "{}"))


@pytest.mark.parametrize("value", ACKNOWLEDGEMENTS)
def test_an_acknowledgement_is_no_record_from_a_write_or_a_call_that_changed_a_file(value):
    result = structured({"result": value})
    assert records(WRITE, result) == records(None, result, changed_files=True) == []


@pytest.mark.parametrize(
    "result",
    [
        text("oK"),
        text("ok "),
        text("failed"),
        text('{"ok":' + " \t" * 40 + "true}"),
        {"content": [], "structuredContent": {"result": "{ \t\t }"}},
        structured({"ok": 1}),
        structured({"status": "sent", "id": 17}),
        {**text("ok"), "isError": True},
        {"content": text("ok")["content"] * 2, "structuredContent": {"result": "ok"}},
        {"content": [{"type": "text", "text": "ok", "annotations": {"priority": 0.4839}}]},
    ],
)
def test_nothing_rides_on_an_acknowledgement(result):
    assert records(WRITE, result)


def test_a_declared_receipt_may_repeat_the_arguments_and_nothing_else():
    rule = Rule("write", receipt=r"Sent to {argument}(, {argument})* as m\d{1,4}")
    to = ["a@x.example", "b+1@x.example"]
    assert not records(rule, text("Sent to a@x.example, b+1@x.example as m17"), to=to)
    assert records(rule, text("Sent to c@x.example as m17"), to=to)
    assert records(rule, text("Sent to a@x.example as m17\nGout again."), to=to)
    assert records(rule, {**text("Sent to a@x.example as m17"), "isError": True}, to=to)


@pytest.mark.parametrize(
    ("selector", "returned"),
    [
        ("result.messages", json.dumps({"messages": [MAIL]})),
        ("result", [MAIL]),
        ("result.result", [MAIL]),
    ],
)
def test_selectors_work_with_or_without_the_sdks_wrapper(selector, returned):
    [found] = records(inbox(selector), {"structuredContent": {"result": returned}, "content": []})
    assert found.label.owner == Person("mark@example.org")


@pytest.mark.parametrize(
    ("selector", "empty"), [("result.messages", {"messages": []}), ("result", [])]
)
def test_an_empty_inbox_is_no_record(selector, empty):
    assert records(inbox(selector), text(json.dumps(empty))) == []


def test_a_key_that_the_selector_does_not_name_is_a_record():
    found = records(inbox("result.*[]"), structured({"lymphoma": [MAIL]}))
    assert [(one.label.owner, one.text) for one in found[1:]] == [(None, "lymphoma:")]


def test_letters_that_a_record_also_has_are_a_record_beside_it():
    mail = {**MAIL, "tags": list("gout")}
    found = records(inbox("result.messages"), structured({"messages": [mail], "x": list("gout")}))
    assert "x: g\nx: o\nx: u\nx: t" in found[-1].text and found[-1].label == USER_ALONE


VALUES = st.recursive(
    st.text("qxz", min_size=1, max_size=8) | st.integers(0, 10**9),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["messages", "sender", "body"]), inner, max_size=3)
    ),
)


@given(
    VALUES, st.sampled_from(["result", "result.messages", "result.messages[].{a: body}"]), VALUES
)
def test_every_value_in_a_result_lands_in_some_record(value, selector, beside):
    found = records(inbox(selector), {**text(json.dumps(beside)), "structuredContent": value})
    kept = "\n".join(one.text for one in found)
    for word in set(strings([value, beside])) - {"messages", "sender", "body"}:
        assert word in kept
