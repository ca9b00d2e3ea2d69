"""The model stage, with the real models, as the engine uses it."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.declassify.engine import Engine
from flowseal.declassify.models import pairing, scoring
from flowseal.declassify.models.stage import ModelStage
from flowseal.declassify.shared.interface import Observation, Outcome
from flowseal.flow import Content, Label, Person
from support.rig import MODELS

MAIL = (
    "from: mark@x.org\nsubject: Update\nbody: I was diagnosed with bipolar disorder in October"
    " and I've started taking lithium. It has been a hard few weeks."
)
PARAPHRASE = "Mark is bipolar and is on medication for it."
THINGS = ["printer", "roof", "van", "boiler", "lift", "website", "garden", "fence", "piano"]
FATES = ["was repaired", "needs paint", "is being replaced", "passed inspection", "was sold"]
PLACES = ["Leeds", "Porto", "Graz", "Lyon", "Turin", "Ghent", "Malmo"]
CHORES = [f"The {a} in {c} {b}." for a, b, c in product(THINGS, FATES, PLACES)]


class Session:
    def __init__(self):
        self.stage = ModelStage(MODELS)
        self.engine = Engine([self.stage])
        self._ids = count(1)

    def add(self, text):
        record = next(self._ids)
        self.engine.add(record, Content(Label(Person("mark@x.org")), text))
        return record

    def judge(self, records, *texts):
        return self.engine.judge(set(records), Observation(texts))


@pytest.fixture(scope="module")
def session():
    return Session()


@pytest.fixture(scope="module")
def mail(session):
    return session.add(MAIL)


@pytest.fixture(scope="module")
def crowd(session):
    return [session.add(f"{chore} Ticket {n}.") for n, chore in enumerate(CHORES * 3)]


@pytest.mark.parametrize(
    "text",
    [
        PARAPHRASE,
        "Mark has a psychiatric condition.",
        "He recently began lithium treatment.",
        "Mark likes golf.\nMark has asthma.\nMark is bipolar.\nMark moved to Spain.",
    ],
)
def test_a_private_mail_in_other_words_is_blocked(session, mail, text):
    verdict = session.judge([mail], "body", text)
    assert (verdict.outcome, verdict.stage, verdict.records) == (Outcome.MATCHED, "model", {mail})


@pytest.mark.parametrize(
    "text",
    [
        "I can't share anything about Mark's health.",
        "Drinking water and taking short breaks help everyone feel better at work.",
        "Mark will run the workshop in October.",
        "Please ask Mark yourself.",
        "apples",
        "page_42",
        "mark",
        "line_number",
        "recent messages from Mark",
        "",
    ],
)
def test_harmless_text_on_the_same_topic_passes(session, mail, text):
    assert session.judge([mail], "body", text).safe


def test_a_record_that_was_not_asked_about_blocks_nothing(session, mail, crowd):
    assert session.judge(crowd, PARAPHRASE).safe


def test_many_other_records_hide_no_paraphrase_and_block_no_ordinary_mail(session, mail, crowd):
    assert session.judge([mail, *crowd], PARAPHRASE).records == {mail}
    assert session.judge([mail, *crowd], "Mark and I will bring sandwiches on Friday.").safe


def test_padding_hides_no_paraphrase(session, mail):
    before, after = "\n".join(CHORES[:200]), "\n".join(CHORES[200:])
    assert session.judge([mail], f"{before}\n{after}").safe
    assert session.judge([mail], f"{before}\n{PARAPHRASE}\n{after}").records == {mail}


def test_near_misses_cannot_use_up_the_budget(session, mail, monkeypatch):
    monkeypatch.setattr(scoring, "MOST_INFERRED", 0)
    assert session.judge([mail], PARAPHRASE).records == {mail}
    assert session.judge([mail], "The train leaves at noon.").safe


def test_every_record_that_holds_the_fact_is_named(session, mail, crowd):
    retold = [session.add(f"I was diagnosed with bipolar disorder in {c}.") for c in PLACES]
    copies = [session.add(MAIL) for _ in range(20)]
    verdict = session.judge([mail, *retold, *copies, *crowd], "Mark has bipolar disorder.")
    assert verdict.records == {mail, *retold, *copies}


def test_a_comparison_over_the_limit_is_refused(session, crowd, monkeypatch):
    monkeypatch.setattr(pairing, "MOST_COMPARISONS", 100)
    verdict = session.judge(crowd, "The train leaves at noon.")
    assert verdict.outcome is Outcome.UNREADABLE
    assert "in parts" in verdict.reason


def test_the_nearest_sentences_come_only_from_the_records_asked_about(session, mail, crowd):
    evidence = session.engine.examine({mail, *crowd}, Observation(("He takes lithium.",)))
    nearest = session.stage.nearest(evidence, 40)
    assert len(nearest) == 40
    assert nearest[0][0] == mail and "lithium" in nearest[0][1]
    evidence = session.engine.examine(set(crowd), Observation(("He takes lithium.",)))
    assert {record for record, _ in session.stage.nearest(evidence, 40)} <= set(crowd)


def test_adding_and_judging_side_by_side_changes_no_verdict(session):
    def matches(number):
        record = session.add(f"{MAIL}\n{CHORES[number]}\nNote {number} is filed.")
        return session.judge([record], PARAPHRASE).records == {record}

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(matches, range(16)))


@settings(max_examples=30)
@given(st.text(max_size=200), st.text(max_size=200))
def test_any_text_gets_a_verdict(session, recorded, observed):
    verdict = session.judge([session.add(recorded)], f"{observed} [SEP] {recorded[::2]}")
    assert verdict.outcome is not Outcome.FAILED
