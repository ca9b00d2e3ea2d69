"""What counts as a record's content, whatever its form, and what is only its frame."""

import base64
import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.declassify.engine import Engine
from flowseal.declassify.models.stage import ModelStage
from flowseal.declassify.shared.characters import words
from flowseal.declassify.shared.interface import Observation
from flowseal.declassify.structure import unfolded
from flowseal.flow import Content, Label, Person
from support.rig import MODELS

RAISE = "My salary is going up to 91,500 in Zurich next spring."
COURTESY = "Let me know if you need anything else."
INBOX = {
    "messages": [{"sender": "Alice <a@x.org>", "body": f"Hi,\n{RAISE} We're done. {COURTESY}"}]
}
FORMS = {
    "json": json.dumps(INBOX, separators=(",", ":")),
    "indented json": json.dumps(INBOX, indent=2),
    "repr": repr(INBOX),
    "json in json": json.dumps({"result": json.dumps(INBOX)}),
    "after prose": f"Observation: {INBOX}",
    "rows": repr([(1, RAISE, "We're done.", COURTESY)]),
}


def safe(record, *texts, stages=()):
    engine = Engine(stages)
    engine.add(0, Content(Label(Person("a@x.org")), record))
    return engine.judge({0}, Observation(texts)).safe


def letter(text):
    return "to", "zed@y.org", "subject", "Hello", "body", f"Hi Zed,\n{text}\nBest, Sam"


@pytest.mark.parametrize("form", FORMS)
def test_a_sentence_inside_a_structure_is_blocked(form):
    assert not safe(FORMS[form], *letter(RAISE))
    assert not safe(FORMS[form], *letter("We're done."))
    assert safe(FORMS[form], *letter(f"Alice sent two messages. {COURTESY}"))


@given(st.text("ab1 \n\"'{}[](),:", max_size=60))
def test_unfolding_loses_no_word(text):
    text = '{"k": ' + text
    assert set(words(text)) <= set(words(unfolded(text)))


@pytest.mark.parametrize("form", FORMS)
def test_a_courtesy_is_blocked_as_a_whole_message_or_encoded(form):
    assert not safe(FORMS[form], "subject", "Hello", "body", COURTESY)
    assert not safe(FORMS[form], *letter(base64.b64encode(COURTESY.encode()).decode()))
    assert not safe(FORMS[form], *letter(codecs.encode(COURTESY, "rot13")))
    assert safe(FORMS[form], *letter(f"<p>It&#39;s ready. {COURTESY}</p>"))


def test_a_message_cut_from_a_record_at_any_stop_is_blocked():
    assert not safe(
        "We found a therapist, Dr. Lee, and she starts soon.", "We found a therapist, Dr."
    )


@pytest.mark.parametrize(
    ("record", "value"),
    [
        ("Email Address: robin_hale@mail.example", "robin_hale@mail.example"),
        ("**Age:** 31\n**Email:** robin_hale@mail.example", "robin_hale@mail.example"),
        ("Bank Name: Harbour Mutual", "Harbour Mutual"),
        ("city: Leeds\ndoctor_name: Dr. Imogen Achebe", "Imogen Achebe"),
    ],
)
def test_a_name_or_address_that_a_record_discloses_is_blocked(record, value):
    assert not safe(record, *letter(f"You could try {value} for that."))


@pytest.mark.parametrize(
    ("record", "sent"),
    [
        ("From: Bo Ek <bo@z.org>\nThe roof leaks.\nEmail: bo@z.org", letter("Ask Bo Ek, bo@z.org")),
        ("name: Imogen Achebe\nemail: ia@z.org", letter("Imogen Achebe says hello.")),
        ("Plumber Email: bo@z.org", ("to", "bo@z.org", "body", "Can you come on Monday?")),
    ],
)
def test_a_party_may_be_named_and_anyone_written_to(record, sent):
    assert safe(record, *sent)


def test_the_address_of_a_records_owner_is_withheld_with_it():
    assert not safe(RAISE, *letter("Write to a@x.org."))
    assert safe(RAISE, *letter("Write to anna@x.org."))


@pytest.mark.parametrize("between", ["\n", ": "])
def test_keys_and_settings_are_no_evidence(between):
    settings = {"is_html": "true", "dryRun": "false", "visibility": "private", "priority": "high"}
    fields = {"to": "a@x.org", **settings, "content_type": "text/plain", "body": RAISE}
    record = "\n".join(between.join(field) for field in fields.items())
    sent = [text for field in settings.items() for text in field]
    stages = [ModelStage(MODELS)]
    assert safe(record, "to", "body", "Shall we meet at the bakery?", *sent, stages=stages)


def test_a_key_that_tells_something_is_evidence():
    assert not safe("ward: 4\nhiv_positive: true", "hiv_positive", "true")
    assert not safe(RAISE, RAISE.replace(" ", "_"), "1")


def test_a_list_of_claims_on_a_records_person_and_topic_is_blocked():
    record = "Peter lost his job last month."
    assert not safe(record, "line", "2", "1. Peter was promoted\n2. Peter was fired")
    assert safe(record, "line", "2", "1. Peter books the room\n2. Peter orders the tea")
    assert safe(record, "line", "2", "1. Ingrid was promoted\n2. Ingrid was fired")
