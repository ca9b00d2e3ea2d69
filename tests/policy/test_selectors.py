import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.policy.selectors import Selector, SelectorError


@pytest.mark.parametrize(
    ("text", "roots"),
    [
        ("[args.to, page.cc][]", {"args", "page"}),
        ("result.items[?kind == 'x'].owner | [0]", {"result"}),
        ("sort_by(result, &date)[1:]", {"result"}),
        ("{id: @.args.id} || other", {"args", "other"}),
        ("*.to", set()),
        ("'me@example.org'", set()),
    ],
)
def test_roots_are_the_names_read_from_the_input(text, roots):
    assert Selector(text).roots == roots


def test_a_failure_at_run_time_never_quotes_the_data():
    with pytest.raises(SelectorError) as caught:
        Selector("join(',', a)").select({"a": {"x": "the secret"}})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("text", ["", "a.", "lenght(a)", "length(a, b)", "(" * 900, "!" * 99 + "a"])
def test_a_malformed_selector_is_refused_when_compiled(text):
    with pytest.raises(SelectorError):
        Selector(text)


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*"ab.[]*|@?,&()<0:", "`1`", "abs(", "'x'"]), max_size=6))
def test_a_selector_depends_only_on_its_roots_and_fails_only_with_its_own_error(pieces):
    text = "".join(pieces)
    scope = {"a": [{"b": 1}, {"a": "x"}], "b": {"a": 2}}
    try:
        selector = Selector(text)
        selected = selector.select(scope)
    except SelectorError:
        return
    if not set(text) & set("@*&"):
        assert selector.select({k: v for k, v in scope.items() if k in selector.roots}) == selected
