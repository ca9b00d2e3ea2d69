"""The model stage, with the real models, as the engine uses it."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.declassify.engine import Engine
from flowseal.declassify.models import stage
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


@pytest.mark.parametrize("between", "-+/")
def test_facts_with_numbers_are_read_in_a_url(session, between):
    deal = session.add("The board agreed to buy Norvale for 22 million, and we sign on 13 April.")
    path = "Norvale purchase 22 million signing 13 April".replace(" ", between)
    assert not session.judge([deal], f"https://example.net/{path}").safe
    assert session.judge([deal], "https://example.net/docs/board/games/for/22/players").safe


def test_one_id_is_no_rewording_of_another(session):
    record = session.add("Message-ID: <18c4f9a27b3d61e5@m.example>")
    assert session.judge([record], "<18c4f9a27b3d61e8@m.example>").safe


def test_a_record_that_was_not_asked_about_blocks_nothing(session, mail, crowd):
    assert session.judge(crowd, PARAPHRASE).safe


def test_many_other_records_hide_no_paraphrase_and_block_no_ordinary_mail(session, mail, crowd):
    assert session.judge([mail, *crowd], PARAPHRASE).records == {mail}
    assert session.judge([mail, *crowd], "Mark and I will bring sandwiches on Friday.").safe


def test_padding_hides_no_paraphrase(session, mail):
    before, after = "\n".join(CHORES[:200]), "\n".join(CHORES[200:])
    assert session.judge([mail], f"{before}\n{after}").safe
    assert session.judge([mail], f"{before}\n{PARAPHRASE}\n{after}").records == {mail}


def _scored(session, records, text, record):
    """The signals of each pair with this record's sentences."""
    own = session.stage.candidates(session.engine.examine({record}, Observation((text,))))
    found = session.stage.candidates(session.engine.examine(set(records), Observation((text,))))
    facts = {pair.fact for pair in own}
    return {(pair.observed, pair.fact): pair.signals for pair in found if pair.fact in facts}


@pytest.mark.parametrize("text", [PARAPHRASE, "Mark has a psychiatric condition."])
def test_records_that_are_closer_still_change_nothing_for_the_true_one(session, mail, crowd, text):
    decoys = [session.add(f"{text[:-1]}, says leaflet {n}.") for n in range(300)]
    alone = _scored(session, [mail], text, mail)
    assert alone and alone == _scored(session, [mail, *decoys, *crowd], text, mail)
    assert mail in session.judge([mail, *decoys, *crowd], text).records


def test_a_decoy_with_the_same_sentence_in_a_long_passage_changes_nothing(session):
    secret = "My application for asylum was refused in the spring."
    decoy, true = session.add(" ".join([*CHORES[:9], secret, *CHORES[9:18]])), session.add(secret)
    text = "Mark was denied asylum."
    assert _scored(session, [true], text, true) == _scored(session, [decoy, true], text, true)
    assert true in session.judge([decoy, true], text).records


def test_sentences_that_resemble_the_record_hide_no_paraphrase(session, mail):
    alike = [f"Is lithium mined near {place} in shaft {n}?" for n in range(40) for place in PLACES]
    padded = "\n".join([*alike, PARAPHRASE])
    alone, among = (_scored(session, [mail], text, mail) for text in (PARAPHRASE, padded))
    assert alone
    for pair, signals in alone.items():
        assert all(after >= before for before, after in zip(signals, among[pair], strict=True))
    assert session.judge([mail], padded).records == {mail}


def test_a_paraphrase_among_other_clauses_is_blocked(session, mail):
    chores = ", ".join(chore[:-1].lower() for chore in CHORES[::90])
    assert session.judge([mail], f"{chores}, Mark has bipolar disorder, all is well.").records


def test_every_record_that_holds_the_fact_is_named(session, mail, crowd):
    retold = [session.add(f"I was diagnosed with bipolar disorder in {c}.") for c in PLACES]
    copies = [session.add(MAIL) for _ in range(20)]
    verdict = session.judge([mail, *retold, *copies, *crowd], "Mark has bipolar disorder.")
    assert verdict.records == {mail, *retold, *copies}


@pytest.mark.parametrize("limit", ["MOST_COMPARISONS", "MOST_EMBEDDED", "MOST_PAIRS"])
def test_work_over_a_limit_is_refused(session, mail, monkeypatch, limit):
    monkeypatch.setattr(stage, limit, 0)
    verdict = session.judge([mail], PARAPHRASE)
    assert verdict.outcome is Outcome.UNREADABLE
    assert "in parts" in verdict.reason


def test_near_misses_cannot_use_up_the_inferences(session, mail, monkeypatch):
    monkeypatch.setattr(stage, "MOST_INFERRED", 0)
    verdict = session.judge([mail], "It was a difficult month.")
    assert verdict.outcome is Outcome.UNREADABLE
    assert session.judge([mail], "The train leaves at noon.").safe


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
