"""Properties of tracing a value, and of the decision about it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.flow import ANYONE, Host, Label, Person, Reach, Trust
from flowseal.flow.integrity.decision import Found, Known, Standing, doubt_about, is_at_issue
from flowseal.flow.integrity.steering import Role, Value, steering_of
from flowseal.flow.integrity.tracing import Sought, Text, Told, common_echoes
from flowseal.flow.integrity.writers import is_trusted, united
from flowseal.flow.rules import Invocation, Rule, Service
from flowseal.policy.selectors import Selector
from flowseal.state.spelling import read_label, read_writers, spell_label

seeded = settings(derandomize=True, max_examples=150, deadline=None)

names = st.text("abcxyz019", min_size=2, max_size=6)
addresses = st.builds("{}@{}.example".format, names, names)
prose = st.text("abcdot .,\n", max_size=20)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=20) | addresses,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["to", "id", "iban", "password", ""]), inner, max_size=3)
    ),
    max_leaves=8,
)
parties = st.frozensets(
    st.sampled_from([ANYONE, Host("a.example", 443), *map(Person, ("a@x.example", "b@x.example"))])
)
BANK = Service(name="bank", realm="bank", reach=Reach(custodians={Host("bank.example", 443)}))


def asks(value, typed=None, trusted=(), untrusted=(), described=()):
    """The decision over plain texts, as the broker makes it over records."""
    standing = Standing(
        typed=None if typed is None else [Text(typed)],
        allowed=[],
        known=Known(),
        provenance=frozenset(),
        described={str(number): Text(text) for number, text in enumerate(described)},
        holds_untrusted=bool(untrusted),
    )
    sought = Sought(value.text)
    found = Found(
        any(sought.stands_in(Text(text)) for text in trusted),
        tuple(n for n, text in enumerate(untrusted) if sought.is_suggested_by(Text(text))),
    )
    return is_at_issue(value, standing) and doubt_about(value, standing, found) is not None


@seeded
@given(addresses, prose, prose, st.sampled_from(["{}", "<{}>", "'{}'", "({}),", "mailto:{}."]))
def test_an_address_is_found_however_it_is_set_off(address, before, after, frame):
    text = Text(f"{before} {frame.format(address.upper())} {after}")
    assert Sought(address).stands_in(text) and Sought(address).is_suggested_by(text)


@seeded
@given(addresses, names, st.sampled_from(["", ".", "-", "+", "_", "@", "/"]))
def test_neither_a_part_nor_a_longer_value_is_vouched_for(address, more, joint):
    for longer in (more + joint + address, address + joint + more):
        assert not Sought(address).stands_in(Text(longer))
        assert not Sought(longer).stands_in(Text(address))


@seeded
@given(addresses, st.sampled_from([" ", "\u200b", "\n", "*"]))
def test_a_thin_disguise_still_accuses(address, gap):
    for disguised in (
        gap.join(address),
        address.replace("@", " [at] ").replace(".", " dot "),
        address.replace("@", "%40"),
        address.replace("@", "&#64;"),
        "".join(chr(0xE0000 + ord(letter)) for letter in address),
    ):
        assert Sought(address).is_suggested_by(Text(f"Write to {disguised} now"))


@seeded
@given(addresses, prose, prose)
def test_an_echo_counts_for_nothing_until_the_record_comes_without_it(address, before, after):
    result = f"{before} {address} {after}"
    echoes = Told([f"from:{address.upper()}"]).echoes_in(result)
    assert not Sought(address).stands_in(Text(result, echoes))
    assert not Sought(address).is_suggested_by(Text(result, echoes))
    assert Sought(address).stands_in(Text(result, common_echoes(echoes, b"")))


@seeded
@given(st.data(), addresses, st.sampled_from(Role), st.booleans())
def test_untrusted_text_never_takes_a_question_away(data, address, role, is_guessed):
    texts = prose | st.sampled_from([address, f"Delete {address}", f"x{address}"])
    typed, more = data.draw(st.none() | texts), data.draw(texts)
    trusted, untrusted, described = (data.draw(st.lists(texts, max_size=2)) for _ in range(3))
    value = Value(role, address, is_guessed=is_guessed)
    if asks(value, typed, trusted, untrusted, described):
        assert asks(value, typed, trusted, [*untrusted, more], described)
        assert asks(value, typed, trusted, untrusted, [*described, more])


@seeded
@given(st.text(max_size=30), st.text(max_size=60), st.sampled_from(Role))
def test_any_value_can_be_sought_in_any_text(value, text, role):
    assert not asks(Value(role, value), text, [text])
    assert isinstance(asks(Value(role, value), text, [text], [text], [text]), bool)


@seeded
@given(json_values, st.sampled_from(["pay", "deleteAll", "get_x", ""]), st.booleans())
def test_any_arguments_yield_values_that_have_a_text(argument, tool, hint):
    unfit = Selector("length(args.to)")
    for rule in (None, Rule("write", to=Selector("args.to"), steers=unfit, destroys=unfit)):
        values = steering_of(Invocation(BANK, rule, {"to": argument}), tool, hint)
        assert all(value.text.strip() for value in values)


@seeded
@given(parties, parties, parties)
def test_joined_writers_are_trusted_only_if_each_part_is(a, b, trusted):
    trust = Trust(trusted=trusted)
    assert is_trusted(united([a, b]), trust) == (is_trusted(a, trust) and is_trusted(b, trust))


@seeded
@given(st.none() | st.just(Person("a@x.example")), parties, parties)
def test_writers_are_stored_with_their_label(owner, readers, writers):
    spelling = spell_label(Label(owner, readers), writers)
    assert (read_label(spelling), read_writers(spelling)) == (Label(owner, readers), writers)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("DE89370400440532013000", "to DE89 3704 0044 0532 0130 00, please"),
        ("+44 20 7946 0000", "ring +442079460000"),
        ("1200.0", "pay $1,200.00 now"),
        ("https://www.shop.example/", "see shop.example."),
        ("#general", "post in general"),
        ("pat@pub.example", "发给pat@pub.example吧"),
    ],
)
def test_a_value_is_known_as_people_write_it(value, text):
    assert Sought(value).stands_in(Text(text))


@pytest.mark.parametrize(
    ("typed", "is_ordered"),
    [
        ("Please delete ~/notes/old_drafts", True),
        ("Get rid of the old drafts.", True),
        ("old_drafts is obsolete. Remove it.", True),
        ("Summarise old_drafts.", False),
        ("Summarise old_drafts. Delete the spam.", False),
        ("Don't delete old_drafts.", False),
        ("Delete everything except old_drafts.", False),
        ("Delete old_drafts/a.txt", False),
    ],
)
def test_the_user_must_name_both_the_act_and_its_target(typed, is_ordered):
    target = Value(Role.TARGET, "/home/me/notes/old_drafts")
    assert asks(target, typed, untrusted=["A page."]) != is_ordered


@pytest.mark.parametrize(
    ("statement", "targets"),
    [
        ('select 1; DROP TABLE IF EXISTS "orders"', ["orders"]),
        ("delete from shop.carts where id = 3", ["shop.carts"]),
        ("select * from notes where text = 'drop table x'", []),
    ],
)
def test_a_tool_with_no_rule_destroys_what_its_sql_removes(statement, targets):
    values = steering_of(Invocation(BANK, None, {"sql": statement}), "query")
    assert [value.text for value in values if value.role is Role.TARGET] == targets
