from email.utils import formataddr, getaddresses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.flow import Person
from flowseal.flow.people import parse_people, suspects


@pytest.mark.parametrize(
    ("value", "names", "bare"),
    [
        (" Jane@X.org ", ["jane@x.org"], True),
        ('"Doe, Jane" <Jane@X.org>', ["jane@x.org"], False),
        ('"Jane (Sales); HQ" <jane@x.org>, bob@x.org;', ["jane@x.org", "bob@x.org"], False),
        ("José Strauß <jose@x.org>", ["jose@x.org"], False),
        ("J. O'Neil<j.o'neil+tag@x.org>", ["j.o'neil+tag@x.org"], False),
        ("=?utf-8?q?Jos=C3=A9?= <jose@x.org>", ["jose@x.org"], False),
        ("mark@x.org <mark@x.org>", ["mark@x.org"], True),
        ("\"'Mark@x.org'\" <mark@x.org>", ["mark@x.org"], True),
        ("josé@bücher.example", ["josé@xn--bcher-kva.example"], True),
        ("U123ABC, #general; @mark", ["U123ABC", "#general", "@mark"], True),
        ("Mark  Davis", ["Mark Davis"], True),
        ("557058:f581-31cb", ["557058:f581-31cb"], True),
        ([None, "", [42, ["a@x.org"]], " , "], ["42", "a@x.org"], True),
        ({"email": "a@x.org", "name": "Doe, Ann"}, ["a@x.org"], False),
        ({"emailAddress": {"address": "a@x.org", "name": None}}, ["a@x.org"], True),
        ([f"p{n}@x.org" for n in range(2000)], [f"p{n}@x.org" for n in range(2000)], True),
        (None, [], True),
    ],
)
def test_ordinary_forms_are_read(value, names, bare):
    people = parse_people(value)
    assert (people.persons, people.bare) == ({Person(name) for name in names}, bare)


@pytest.mark.parametrize(
    "value",
    [
        "*", "*@x.org", "@x.org", "a@b.org@x.org", '"a@b.org"@x.org', '"a"@x.org', "a%b.org@x.org",
        "b.org!a@x.org", "a@x.org\n", "a@x.org\r\nBcc: e@b.org", "a@x.org\0", "a@x.org\u2028",
        "e@b.org <a@x.org>", '"e@b.org" <a@x.org>', "e\uff20b.org <a@x.org>", "a@x.org (e@b.org)",
        "Ann (x) <a@x.org>", "team: a@x.org;", "team:ann;", "a@x.org e@b.org", "a@x.org\te@b.org",
        "<a@x.org> <e@b.org>", "<a@x.org> e@b.org", "<@b.org:a@x.org>", '"Ann <a@x.org>',
        "\u212aim@x.org", "\u017fam@x.org", "\u0131an@x.org", "a@stra\xdfe.de", "a@x\u3002org",
        "a@x.org.", "a\u200b@x.org", "a@x.o\xadrg", "\uff41nn", "a@[127.0.0.1]", "a@127.0.0.1",
        "=?utf-8?q?e=40b.org?= <a@x.org>", "=?utf-8?q?e?=@x.org", '"a\\" <a@x.org>', "-f@x.org",
        '["a@x.org"]', "a@", "<>", True, 1.5, {}, {"name": "Ann"}, ["a@x.org", "*"],
        {"email": "a@x.org", "address": "e@b.org"}, {"email": "a@x.org", "name": "e@b.org"},
        {"email": "a@x.org", "type": "anyone"}, {"email": "a@x.org, e@b.org"},
    ],
)  # fmt: skip
def test_what_parsers_could_read_differently_is_ambiguous(value):
    assert parse_people(value) is None


def test_oversized_values_are_ambiguous():
    deep = "a@x.org"
    for _ in range(5000):
        deep = [deep]
    for value in (deep, ["a"] * 60_000, "a," * 60_000, "a" * (2 << 20), "a" * 2000, 10**5000):
        assert parse_people(value) is None


@pytest.mark.parametrize(
    "value",
    ["e@bad.org (hi)", ["x", {"cc": "e\uff20BAD.org."}], "e@b\u200bad\u3002org", "e%bad.org@x.org"],
)
def test_odd_spelling_does_not_hide_a_suspect(value):
    assert parse_people(value) is None
    assert Person("e@bad.org") in suspects(value)


pieces = st.sampled_from([*'<>",;: @\\()', "a@x.org", "e@b.org", "Ann", " <a@x.org>", ", "])


@settings(max_examples=1000)
@given(st.lists(pieces, max_size=7).map("".join))
def test_the_standard_parser_finds_no_address_that_an_accepted_text_lacks(text):
    if (people := parse_people(text)) is not None:
        theirs = {Person(a) for _, a in getaddresses([text]) if "@" in a.strip("@")}
        assert theirs <= people.persons


@given(
    st.lists(
        st.tuples(
            st.text("abcé ,.;'(", max_size=12),
            st.from_regex(r"[a-z]{1,5}(\+[a-z])?@[a-z]{1,5}\.org", fullmatch=True),
        )
    )
)
def test_what_the_standard_library_writes_is_read_back(pairs):
    people = parse_people(", ".join(map(formataddr, pairs)))
    assert people.persons == {Person(address) for _, address in pairs}


@given(
    st.recursive(
        st.none() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["email", "name"]), inner),
        max_leaves=6,
    )
)
def test_any_json_gives_literal_people_or_is_ambiguous(value):
    people = parse_people(value)
    for person in people.persons if people else ():
        assert "*" not in person.name
        assert parse_people(person.name).persons == {person}
    assert all("@" in person.name for person in suspects(value))
