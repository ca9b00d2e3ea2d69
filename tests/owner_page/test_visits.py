"""What the page makes of a request, and what the broker accepts from the page."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from flowseal.owner_page import messages, pages
from flowseal.owner_page.messages import Notice, Question, Visit
from flowseal.owner_page.process import visit_of

LINK = "/consent/1-ab"
VALUES = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(["look", "approve", "x" * 101]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize(
    ("method", "body", "act", "ticket"),
    [
        ("GET", b"answer=approve", "look", ""),
        ("HEAD", b"", "look", ""),
        ("POST", b"ticket=0f&answer=approve", "approve", "0f"),
        ("POST", b"answer=deny&ticket=%ff", "deny", ""),
        ("POST", b"answer=approve&answer=deny", "other", ""),
        ("POST", b"answer=look", "other", ""),
        ("PUT", b"answer=approve", "other", ""),
    ],
)
def test_only_one_posted_button_is_an_answer(method, body, act, ticket):
    assert visit_of(method, "/behind/a/proxy" + LINK, body) == Visit("1-ab", ticket, act)


@given(st.sampled_from(["", LINK]), st.text(), st.sampled_from([b"", b"ticket="]), st.binary())
@example(LINK, "a" * 200, b"ticket=", b"a")
@example(LINK, "", b"ticket=", b"a" * 5000)
def test_no_request_makes_the_page_say_what_the_broker_would_end_it_for(path, more, field, rest):
    if visit := visit_of("POST", path + more, field + rest):
        line = messages.encode(visit)
        assert len(line) <= messages.MAX_VISIT_BYTES
        assert messages.decode_visit(line) == visit


@given(
    st.binary()
    | st.fixed_dictionaries(dict.fromkeys(("link", "ticket", "act"), VALUES)).map(
        lambda fields: json.dumps(fields).encode()
    )
)
@example(b"[" * messages.MAX_VISIT_BYTES)
@example(b'{"link": "", "ticket": "\\ud800", "act": "look"}')
def test_a_line_is_a_visit_of_short_plain_text_or_is_refused(line):
    with suppress(ValueError):
        visit = messages.decode_visit(line)
        assert visit.act in ("look", "approve", "deny", "renew", "other")
        assert all(text.isascii() and len(text) <= 100 for text in (visit.link, visit.ticket))


@given(st.text())
def test_nothing_that_the_broker_sends_becomes_markup(text):
    text = f"<x{text}"
    question = Question(text, text, 1, [(text, 3), (None, 0)], text, 60, "noon", "0f")
    for view in (question, Notice("approved", text), Notice("spent for good", text)):
        _, html = pages.render(messages.decode_view(messages.encode(view)))
        assert "<x" not in html and "&lt;x" in html
