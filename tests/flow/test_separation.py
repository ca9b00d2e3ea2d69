"""Names from an identity provider, and the lots that are named after them."""

import re

from hypothesis import example, given, settings
from hypothesis import strategies as st

from flowseal.flow import Person
from flowseal.flow.people import parse_people
from flowseal.flow.separation import LONGEST_NAME, STAND_IN, Lots, name_of

seeded = settings(derandomize=True, max_examples=300, deadline=None)
PIECES = ["a", "A", ".", "..", "/", "%", "%2F", "@", "-", "~", "'", " ", "\0", "\u212a", "\ud800"]
names = st.lists(st.sampled_from([*PIECES, "k", "{user}", "a" * 70]), max_size=5).map("".join)


def test_an_ordinary_address_stays_as_it_is():
    for address in ("alice@example.org", "a.b_c+d-e@mail.example.org"):
        assert name_of(Person(address)) == name_of(Person(address.upper())) == address
    assert name_of(Person("o'brien@example.org")) == "o%27brien@example.org"


@seeded
@given(names | st.text())
def test_a_name_is_one_inert_file_name(text):
    name = name_of(Person(text))
    assert re.fullmatch(r"[a-z0-9%][a-zA-F0-9%@._+-]*", name) and name != STAND_IN
    assert len(name) <= LONGEST_NAME


@seeded
@given(names, names)
@example("a/b", "a%2Fb")
@example("k", "\u212a")
@example("a" * 200, "a" * 201)
def test_two_people_never_have_one_name_even_where_case_is_ignored(a, b):
    is_same = name_of(Person(a)).lower() == name_of(Person(b)).lower()
    assert is_same == (Person(a) == Person(b))


@seeded
@given(names)
def test_a_name_is_never_the_address_of_somebody_else(local):
    person = Person(f"{local}@example.org")
    read = parse_people(name_of(person))
    assert read is None or read.persons == {person}


@seeded
@given(st.lists(st.sampled_from(["", "a", "a-", ".a", "-a", "b"]), min_size=4, max_size=4))
def test_patterns_that_could_name_one_entry_for_two_people_are_found(ends):
    one, other = (Lots("/srv", f"{a}{{user}}{z}") for a, z in (ends[:2], ends[2:]))
    people = [f"{a}x@y{z}" for a in ("", "a", "a-", "-", "b") for z in ("", ".a", "-a", "a", "b")]
    if any(one.of(a) == other.of(b) for a in people for b in people if a != b):
        assert one.may_meet(other)
    assert all(one.hold(f"{one.of(name)}/file") for name in people)
    assert not one.hold("/srv/team/x@y") and not one.hold("/srv") and not one.may_meet(one)
