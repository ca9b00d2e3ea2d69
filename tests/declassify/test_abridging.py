"""A call that is cut down stays within its room, and keeps what may be a slice."""

from hypothesis import given
from hypothesis import strategies as st

from flowseal.declassify.shared.abridging import abridged, shortened

TEXTS = st.lists(st.text("ab \n", max_size=200), max_size=8)


@given(TEXTS, st.integers(0, 300))
def test_it_fits_and_each_text_keeps_its_place(texts, room):
    kept = abridged(texts, room)
    assert len(kept) == len(texts)
    assert sum(map(len, kept)) <= room


@given(TEXTS)
def test_a_short_call_is_unchanged(texts):
    assert abridged(texts, 2 * sum(map(len, texts))) == tuple(texts)


def test_a_short_line_and_a_short_field_outlast_prose():
    prose = [f"This is sentence number {number} of the padding." for number in range(5000)]
    page = "\n".join([*prose[:2500], "Xk2", *prose[2500:]])
    assert "Xk2" in shortened(page, 1000).splitlines()
    assert abridged([page, page, page, "9vQ"], 1000)[3] == "9vQ"
