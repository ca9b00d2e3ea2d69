"""Which destination a try counts against, and how many tries any plan of probing gets."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.flow import ANYONE, Host, Person, Subdomains
from flowseal.flow.observation import Message
from flowseal.flow.retries import (
    BURST_SECONDS,
    ROUNDS,
    SIBLINGS,
    Below,
    Blocked,
    destinations,
    exhausted_records,
    probed_records,
    spent_members,
)

A, B, ANN = Host("a.example", 443), Host("b.example", 443), Person("ann@a.example")
BELOW_A = Subdomains("a.example", 443)


def counted(audience, named, to_hosts=True):
    message = Message(frozenset(audience), None, to_hosts=to_hosts)
    return set().union(*destinations(message, named, "web").values())


@pytest.mark.parametrize(
    ("audience", "named", "expected"),
    [
        ({ANYONE}, {A}, {A}),
        ({ANYONE}, {Host("www.a.example", 80)}, {A}),
        ({ANYONE}, {A, B}, {A, B}),
        ({ANYONE}, set(), {"web"}),
        ({ANYONE, B}, {A}, {A}),
        ({A, B}, {A}, {A}),
        ({A, B}, set(), {A, B}),
        ({A}, {B}, {A}),
        ({BELOW_A}, {B}, {BELOW_A}),
        ({BELOW_A}, {Host("x.a.example", 443)}, {Host("x.a.example", 443), Below(A.name)}),
        ({ANYONE, Person("ann+x@a.example")}, {B}, {ANN, B}),
    ],
)
def test_a_try_counts_against_the_sites_that_it_names_and_can_reach(audience, named, expected):
    assert counted(audience, named) == expected


def test_a_url_in_a_mail_to_unknown_people_is_not_its_destination():
    assert counted({ANYONE}, {A}, to_hosts=False) == {ANYONE}


def is_closed(host, *tried, records=(1,) * 20, seconds_ago=0):
    def to(one):
        return destinations(Message(frozenset({one}), None, to_hosts=True), {one}, "web")

    tries = [
        Blocked(frozenset(map(repr, to(one)[one])), frozenset({record}), seconds_ago)
        for one, record in zip(tried, records, strict=False)
    ]
    return bool(spent_members(tries, to(host), 3, repr))


def test_other_ports_and_subdomains_bring_few_new_tries():
    below = [Host(f"s{number}.x.a.example", 443) for number in range(SIBLINGS * 3)]
    assert is_closed(Host(A.name, 8443), A, A, A) and is_closed(below[0], A, A, A)
    assert is_closed(Host("new.a.example", 443), *below)
    assert not is_closed(below[1], *[below[0]] * 3) and not is_closed(B, *below)
    assert not is_closed(Host("localhost", 8001), *[Host("localhost", 8000)] * 3)


def test_scattered_blocks_close_a_destination_only_if_they_concern_one_record():
    assert is_closed(A, A, A, A, records=(1, 2, 3))
    assert not is_closed(A, A, A, A, records=(1, 2, 3), seconds_ago=BURST_SECONDS)
    assert is_closed(A, A, A, A, seconds_ago=BURST_SECONDS)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.booleans(), st.integers(1, 2)), min_size=30),
    st.integers(0, 3),
)
def test_tries_match_a_naive_count_by_site_and_by_record(plan, allowed):
    tries, at_site, at_record = [], Counter(), Counter()
    message = Message(frozenset({ANYONE}), None, to_hosts=True)
    for site, www, record in plan:
        to = destinations(message, {Host(f"{'www.' * www}s{site}.example", 443)}, "web")
        closed, exhausted = (
            spent_members(tries, to, allowed, str),
            exhausted_records(tries, allowed),
        )
        assert bool(closed) == (at_site[site] >= max(allowed, 1))
        assert exhausted == {r for r, n in at_record.items() if n >= ROUNDS * allowed}
        assert probed_records(tries, allowed) == {r for r, n in at_record.items() if n >= allowed}
        if not (closed or exhausted):
            tries.append(Blocked(frozenset(map(str, to[ANYONE])), frozenset({record})))
            at_site[site] += 1
            at_record[record] += 1
    assert max(at_record.values()) <= max(ROUNDS * allowed, 1)
