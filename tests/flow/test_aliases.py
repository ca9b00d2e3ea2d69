"""Flow rule 1: another spelling of a party escapes no restriction, and is granted nothing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.flow import Domain, Host, Label, Person, Subdomains, Trust

SNOOP = Person("snoop@family.example")
FAMILY = frozenset({Domain("family.example")})


@st.composite
def spellings_of_snoop(draw):
    letters = (draw(st.sampled_from([c, c.upper(), f"{c}."])) for c in "snoo")
    tag = draw(st.just("") | st.from_regex(r"[+=-][a-z0-9+-]{0,5}", fullmatch=True))
    return Person(f"{''.join(letters)}p{tag}@family.example")


ALIASES = spellings_of_snoop() | st.just(Person("any@snoop.family.example"))


@given(ALIASES, st.sampled_from([SNOOP, Person("s.noop+list@family.example")]))
def test_every_spelling_of_the_untrusted_is_untrusted(alias, listed):
    trust = Trust(trusted=FAMILY | {alias}, untrusted=frozenset({listed}))
    assert trust.distrusts(alias) and not trust.may_read(alias, Label())


@given(ALIASES.filter(lambda alias: alias != SNOOP))
def test_no_other_spelling_of_a_reader_may_read(alias):
    for trust, label in [
        (Trust(user=frozenset({SNOOP})), Label()),
        (Trust(trusted=frozenset({SNOOP})), Label()),
        (Trust(), Label(SNOOP)),
        (Trust(), Label(readers=frozenset({SNOOP}))),
    ]:
        assert trust.may_read(SNOOP, label) and not trust.may_read(alias, label)


@pytest.mark.parametrize("other", ["snoopy@", "snoop.jr@", "mum+snoop@", "mum@"])
def test_a_like_name_is_somebody_else(other):
    trust = Trust(trusted=FAMILY, untrusted=frozenset({SNOOP}))
    assert trust.reads_everything(Person(f"{other}family.example"))


@pytest.mark.parametrize(
    ("listed", "alias", "other"),
    [
        (Host("bad.example", 443), Host("www.bad.example", 80), Host("bad.example", 8443)),
        (Host("localhost", 81), Host("127.0.0.1", 81), Host("127.0.0.1", 82)),
        (Subdomains("bad.example", 80), Host("a.bad.example", 443), Host("sobad.example", 443)),
        (Domain("bad.example"), Person("a@mail.bad.example"), Person("a@sobad.example")),
        (Person("a@gmail.com"), Person("a@googlemail.com"), Person("a@mail.com")),
        (Person("snoop"), Person("@Snoop", "chat"), Person("snoopy", "chat")),
    ],
)
def test_other_names_of_hosts_domains_and_accounts(listed, alias, other):
    trust = Trust(untrusted=frozenset({listed}))
    assert trust.distrusts(alias) and not trust.distrusts(other)
    assert not Trust(trusted=frozenset({listed})).reads_everything(alias)
