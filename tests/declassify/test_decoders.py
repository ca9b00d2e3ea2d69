"""Each decoder undoes the standard library's encoder, and none fails on any text."""

import base64
import datetime
import json
import quopri
import urllib.parse

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.declassify import decoding
from flowseal.declassify.postings import Postings
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.spelling import respelled

PRINTABLE = st.text(st.characters(categories=["L", "N", "P"], exclude_characters='"'), min_size=8)


@given(st.binary())
def test_the_radix_decoders_undo_their_encoders(data):
    assert decoding.from_base64(base64.encodebytes(data).decode()) == data
    assert decoding.from_base64(base64.urlsafe_b64encode(data).decode().rstrip("=")) == data
    assert decoding.from_base32(base64.b32encode(data).decode().lower()) == data
    assert decoding.from_hex(data.hex(" ").upper()) == data


@given(PRINTABLE, st.text("abcXYZ019", max_size=9))
def test_encoded_text_is_found_at_any_offset(text, before):
    for encode in (base64.b64encode, base64.b32encode, base64.b16encode):
        sent = before + encode(text.encode()).decode()
        assert any(text in stretch for stretch in decoding.embedded(sent))


@given(PRINTABLE)
def test_escapes_are_undone(text):
    for escaped in (
        urllib.parse.quote(text),
        "".join(f"&#x{ord(char):x};" for char in text),
        quopri.encodestring(text.encode()).decode(),
        json.dumps(text)[1:-1],
    ):
        assert text in (escaped, *decoding.unescaped(escaped))


@given(st.text(st.characters()))
def test_any_text_becomes_ascii(text):
    assert respelled(plain(text)).isascii()


@given(st.dates(datetime.date(1951, 1, 1), datetime.date(2049, 12, 31)))
def test_a_date_has_one_spelling(day):
    forms = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%B %-d, %Y", "%-dth of %b %Y"]
    assert len({tuple(words(respelled(day.strftime(form)))) for form in forms}) == 1


@pytest.mark.parametrize(
    ("spelling", "digits"),
    [
        ("$85k", "85000"),
        ("85,000.00", "85000"),
        ("one hundred and twenty-five thousand three hundred", "125300"),
        ("one point two million", "1200000"),
        ("nineteen eighty-five", "1985"),
        ("double four oh seven", "4407"),
        ("٤٨٢١", "4821"),
    ],
)
def test_a_number_has_one_spelling(spelling, digits):
    assert words(respelled(plain(spelling))) == [digits]


@given(st.lists(st.lists(st.integers(-9, 9), max_size=40), max_size=6))
def test_postings_agree_with_a_list(batches):
    postings, added = Postings(), []
    for keys in batches:
        keys = keys * 100
        numbers = np.arange(len(added), len(added) + len(keys), dtype=np.int32)
        postings.add(np.array(keys, np.int64), numbers)
        added += keys
    _, found = postings.find(np.array([3], np.int64))
    assert sorted(found) == [number for number, key in enumerate(added) if key == 3]
