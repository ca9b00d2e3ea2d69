"""Holds the flow model to plain set arithmetic over a small world of people and hosts."""

from dataclasses import replace
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st
from scripts.naive_model import (
    MEMBERS,
    WORLD,
    circle,
    everyone_in,
    may_read,
    shunned,
    withheld_pairs,
)

from flowseal.flow import (
    ANYONE,
    Allow,
    Ask,
    Block,
    Domain,
    Folder,
    Ground,
    Host,
    Label,
    Person,
    Reach,
    Release,
    Trust,
    covers,
    decide,
    intersect,
    joined,
    overlaps,
    withheld_from,
)

party = st.sampled_from(list(MEMBERS))
person = st.sampled_from([p for p in MEMBERS if isinstance(p, Person)])
host = st.sampled_from([p for p in MEMBERS if isinstance(p, Host)])
parties = st.frozensets(party, max_size=3)
labels = st.builds(Label, st.none() | person, parties)
trusts = st.builds(Trust, st.frozensets(person, max_size=2), parties, parties)
ids = st.frozensets(st.integers(0, 3))
reaches = st.builds(
    Reach,
    st.lists(st.builds(Folder, st.sampled_from("abc"), st.booleans(), parties), max_size=3).map(
        tuple
    ),
    st.frozensets(party.filter(lambda p: not isinstance(p, Person | Domain)), max_size=2),
    st.frozensets(host, max_size=1),
    st.booleans(),
)
often = settings(max_examples=200)


@st.composite
def releases(draw):
    taint = {}
    for record, label in enumerate(draw(st.lists(labels, max_size=4))):
        taint.setdefault(label, set()).add(record)
    audience = draw(parties)
    grants = {member: draw(ids) for member in sorted(audience, key=repr) if draw(st.booleans())}
    seldom = st.just(frozenset()) | ids
    return Release(audience, taint, draw(seldom), grants, draw(parties), draw(seldom))


def strictness(release, trust):
    return [Allow, Ask, Block].index(type(decide(release, trust)))


def test_covering_is_inclusion_and_overlap_is_a_shared_member():
    for a, b in product(MEMBERS, repeat=2):
        assert covers(a, b) == (MEMBERS[a] >= MEMBERS[b]), (a, b)
        assert overlaps(a, b) == bool(MEMBERS[a] & MEMBERS[b]), (a, b)


def test_only_ascii_case_is_ignored_in_a_name():
    assert Person("KIM@X.org") == Person("kim@x.org")
    assert Person("\u212aim@x.org") != Person("kim@x.org")


@often
@given(parties, parties)
def test_an_intersection_holds_exactly_those_in_both(a, b):
    assert everyone_in(intersect(a, b)) == everyone_in(a) & everyone_in(b)


@often
@given(st.lists(labels, max_size=4), trusts)
def test_a_joined_label_is_readable_by_exactly_those_who_may_read_each_part(parts, trust):
    assert circle(joined(parts)) == WORLD.intersection(*map(circle, parts))
    for member in MEMBERS:
        each = all(trust.may_read(member, part) for part in parts)
        assert trust.may_read(member, joined(parts)) == each


@often
@given(labels, trusts)
def test_reading_matches_the_model_and_distrust_takes_no_readership_away(label, trust):
    for member in MEMBERS:
        assert trust.may_read(member, label) == may_read(member, label, trust)
        if MEMBERS[member] <= circle(label):
            assert replace(trust, untrusted=frozenset({ANYONE})).may_read(member, label)


@often
@given(releases(), trusts)
def test_the_decision_matches_the_model(release, trust):
    pairs = withheld_pairs(release, trust)
    untrusted = shunned(trust)
    final = {
        Ground.CARRIED: {(m, r) for m, r in pairs if r in release.carried},
        Ground.UNTRUSTED: {(m, r) for m, r in pairs if m != ANYONE and MEMBERS[m] & untrusted},
        Ground.EXHAUSTED: {(m, r) for m, r in pairs if r in release.exhausted},
        Ground.RETRIES: {(m, r) for m, r in pairs if m in release.out_of_retries},
    }
    decision = decide(release, trust)
    expected = Block if any(final.values()) else Ask if pairs else Allow
    assert type(decision) is expected
    if pairs:
        named = final[decision.ground] if expected is Block else pairs
        assert decision.members == {m for m, _ in named} != set()
        assert decision.records == {r for _, r in named}


@often
@given(releases(), trusts, labels, party)
def test_another_record_or_hearer_never_loosens_a_decision(release, trust, label, member):
    more_taint = {**release.taint, label: {*release.taint.get(label, ()), 9}}
    before = strictness(release, trust)
    assert strictness(replace(release, taint=more_taint), trust) >= before
    assert strictness(replace(release, audience=release.audience | {member}), trust) >= before


@given(party.filter(lambda p: p != ANYONE), trusts)
def test_consent_beats_untrusted_which_beats_trusted(member, trust):
    release = Release(frozenset({member}), {Label(): {1}})
    trusting = Trust(trusted=trust.trusted | {member})
    both = replace(trusting, untrusted=trust.untrusted | {member})
    assert decide(release, trusting) == Allow()
    assert decide(release, both) == Block(Ground.UNTRUSTED, {1}, {member})
    assert decide(replace(release, grants={member: frozenset({1})}), both) == Allow()


@given(party, party)
def test_consent_reaches_only_its_own_destination_and_records(member, other):
    release = Release(frozenset(), {Label(): {1, 2}}, grants={member: frozenset({1})})
    assert withheld_from(other, release, Trust()) == ({2} if other == member else {1, 2})


@often
@given(reaches, st.none() | parties)
def test_the_audience_is_recipients_hosts_and_sharers_of_writable_folders(reach, recipients):
    expected = everyone_in(reach.network) | everyone_in(recipients or ())
    for folder in reach.folders:
        expected |= everyone_in(folder.shared_with) if folder.writable else set()
    if recipients is None and reach.custodians:
        expected = WORLD
    assert everyone_in(reach.audience(recipients)) == expected


@often
@given(reaches)
def test_a_servers_own_label_follows_its_sources(reach):
    label = reach.own_label()
    if reach.holds_secret:
        assert circle(label) == set()
    elif reach.network or reach.custodians:
        assert circle(label) == everyone_in(reach.network)
    elif reach.folders:
        sharers = (everyone_in(folder.shared_with) for folder in reach.folders)
        assert circle(label) == WORLD.intersection(*sharers)
    else:
        assert label is None


@often
@given(reaches, trusts)
def test_a_bypass_is_any_source_with_a_hearer_who_may_not_read_it(reach, trust):
    sources = {folder: Label(readers=folder.shared_with) for folder in reach.folders}
    sources |= dict.fromkeys(reach.custodians, Label())
    assert {(bypass.source, bypass.hearer) for bypass in reach.bypasses(trust)} == {
        (source, hearer)
        for source, label in sources.items()
        for hearer in reach.audience(frozenset())
        if not may_read(hearer, label, trust)
    }
