"""Which results are bare acknowledgements, and that splitting a result loses nothing."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.broker.bare import is_bare
from flowseal.broker.channels import Call, Method
from flowseal.broker.leaves import strings
from flowseal.broker.provenance import contents_of
from flowseal.flow import Host, Reach
from flowseal.policy.model import ToolRule
from flowseal.policy.selectors import Selector

ARGUMENTS = {"to": "mark@example.org", "path": "/notes/a b.txt", "query": "Mark has gout"}


@pytest.mark.parametrize(
    "value",
    [
        *("", "ok", "Done.", "No results found", [], {}, None),
        "Email sent successfully to mark@example.org",
        "Successfully wrote 12 bytes to /notes/a b.txt",
        *("No messages", "Inbox is empty", "Sent ✓", "Sent to 1 recipient(s)", "Event created"),
        {"folder": "INBOX", "unread": 3, "nextPageToken": None},
        {"ok": True},
        {"status": "sent", "id": 17, "to": ["mark@example.org"]},
        {"total": 0, "nextCursor": None, "has_more": False},
        {"retrieved_count": 1, "content_omitted": False, "output_sha256": None},
        "Successfully marked 1 email(s) as read",
    ],
)
def test_an_acknowledgement_is_bare(value):
    assert is_bare(value, ARGUMENTS)


@pytest.mark.parametrize(
    "value",
    [
        *("no", "42", "4711", "positive", "Mark has gout", "ok 4711", "ok 12 34", "ok 好", True),
        "sent to someone@else.example",
        {"result": True},
        {"balance": 500},
        {"number": [415, 555, 123]},
        ["ok 68", "ok 101"],
        ["ok", "done"] * 10,
        {"pregnant": True},
        {"id": 123456789},
        {"status": "terminal"},
        {"content_omitted": True},
        {"output_file_path": "ok"},
    ],
)
def test_a_short_fact_is_not_bare(value):
    assert not is_bare(value, ARGUMENTS)


@pytest.mark.parametrize(
    "receipt",
    [
        {"status": "sent", "id": "m-17"},
        {"message_id": "<a1@x.example>", "sentAt": "2026-01-02T03:04:05Z"},
        {"result": True},
        "Message sent with ID: 18c2f9a",
        "Cancelled",
        "Email sent to mark@example.org with 1 attachment(s). Message-Id: <17.9@x.example>",
        "Draft save [succeeded: Drafts; Message-Id: <17.9@x.example>]",
    ],
)
def test_a_receipt_is_bare_from_a_write_but_not_from_a_read(receipt):
    assert is_bare(receipt, ARGUMENTS, "write")
    assert not is_bare(receipt, ARGUMENTS, "read")


def contents(records, result):
    rule = ToolRule("read", records=Selector(records), owner=Selector("sender"))
    reach = Reach(custodians=frozenset({Host("mail.example", 443)}))
    server = SimpleNamespace(public=False, reach=reach, tools={"read": rule})
    return contents_of(Call(None, server, Method.CALL_TOOL, "read"), result, {})


MAIL = {"sender": "mark@example.org", "body": "Gout again."}


@pytest.mark.parametrize(
    ("records", "returned"),
    [
        ("result.messages", json.dumps({"messages": [MAIL]})),
        ("result", [MAIL]),
        ("result.result", [MAIL]),
    ],
)
def test_selectors_work_with_or_without_the_sdks_wrapper(records, returned):
    [found] = contents(records, {"structuredContent": {"result": returned}, "content": []})
    assert str(found.label.owner) == "mark@example.org"


def test_a_key_that_the_selector_does_not_name_is_a_record():
    found = contents("result.*[]", {"structuredContent": {"lymphoma": [MAIL]}, "content": []})
    assert [(one.label.owner, one.text) for one in found[1:]] == [(None, "lymphoma:")]


WORDS = st.text("qxz", min_size=4, max_size=8)
VALUES = st.recursive(
    WORDS | st.integers(1000, 10**9),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["messages", "sender", "body"]), inner, max_size=3)
    ),
)


@given(
    VALUES, st.sampled_from(["result", "result.messages", "result.messages[].{a: body}"]), VALUES
)
def test_every_value_in_a_result_lands_in_some_record(value, records, beside):
    content = [{"type": "text", "text": json.dumps(beside)}]
    result = {"structuredContent": value, "content": content}
    found = contents(records, result)
    kept = "\n".join(one.text for one in found)
    for word in set(strings([value, beside])) - {"messages", "sender", "body"}:
        assert word in kept
