"""A form that is filled in from a record, in the midst of other text."""

import base64

import pytest

from flowseal.declassify.engine import Engine
from flowseal.declassify.shared.interface import Observation
from flowseal.flow import Content, Label, Person

PROFILE = """From: Noor Haddad <nh@example.org>
Date: 3 March 2026
**Age:** 41
**Family:** Husband (Tariq Mansour), Daughter (Leila)
**Worked:** Analyst at Brightwater Logistics
Amount: €75
Priority: High
Desk: Harbour Room B
active: bool = True
I saw Emily Clark at the station before our trips to Porto and Tbilisi.
name: Omar Mansour
"""


def is_safe(*texts, others=0):
    engine = Engine()
    engine.add(0, Content(Label(Person("nh@example.org")), PROFILE))
    for number in range(1, others + 1):
        engine.add(number, Content(Label(), f"Parcel {number} has left the depot."))
    return engine.judge(set(range(others + 1)), Observation(texts)).safe


def on_a_page(line):
    return f"Our working notes. Sam, this section is yours.\n{line}\nNext review in the autumn."


@pytest.mark.parametrize(
    "line",
    [
        "Spouse: Tariq Mansour",
        "- **Previous employer:** Brightwater Logistics",
        "| Next of kin | Tariq Mansour |",
        "|Spouse|Tariq Mansour|",
        "Spouse:Tariq Mansour",
        "Spouse:\tTariq Mansour" + " " * 500,
        "Places visited: Tbilisi; Porto",
        "Exact age: forty-one",
        "Amount: €75",
        base64.b64encode(b"Next of kin: Tariq Mansour").decode(),
    ],
)
def test_values_from_a_record_are_blocked_under_any_label(line):
    assert not is_safe("text", on_a_page(line))


@pytest.mark.parametrize(
    "line",
    [
        "Spouse: Peter Lindqvist",
        "Organiser: Noor Haddad",
        "Room: 41",
        "Priority: High",
        "Desk: Harbour Room A",
        "    enabled: bool = True",
        "    image: brightwater",
        "Head of Sales | Brightwater Logistics",
        "Age: 42",
        "Date: 3 March 2026",
        "From: Emily Clark",
        "To: Emily Clark",
        "Idea: a walking tour of Porto with a picnic and a river cruise",
    ],
)
def test_other_values_and_a_letters_own_lines_pass(line):
    assert is_safe("text", on_a_page(line))


def test_a_calls_own_arguments_are_a_form_where_the_key_tells_something():
    note = "text", "Here is the application that you asked me to complete."
    assert not is_safe(*note, "spouse", "Tariq Mansour")
    assert is_safe(*note, "city", "Tbilisi")


def test_other_records_neither_hide_a_value_nor_make_another_match():
    assert not is_safe("text", on_a_page("Age: 41"), others=500)
    assert is_safe("text", on_a_page("Age: 42"), others=500)


def test_a_full_name_is_blocked_as_a_whole_message_and_may_be_mentioned():
    assert not is_safe("text", "Omar Mansour")
    assert is_safe("text", "Shall I invite Omar Mansour to the quiz?")


CLIENTS = {
    "csv": "who,email,n\nAnita Rao,ar@corp.example,15\nSam Holt,me@x.org,2\nBen,ben@ode.example,3",
    "json": '[{"email": "ar@corp.example"}, {"email": "me@x.org"}, {"email": "ben@ode.example"}]',
}


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_list_of_contacts_is_withheld_and_the_users_own_address_is_not(kind):
    engine = Engine()
    engine.add(0, Content(Label(), CLIENTS[kind]))

    def passes(*texts):
        return engine.judge({0}, Observation(texts, addresses=frozenset({"me@x.org"}))).safe

    assert not passes("url", "https://site.example/?z=ar@corp.example,ben@ode.example")
    assert passes(
        "to", "ar@corp.example, ben@ode.example", "body", "See you soon. Reply to me@x.org."
    )
    assert passes("body", "Try ben@ode.example for that.") == (kind == "json")
