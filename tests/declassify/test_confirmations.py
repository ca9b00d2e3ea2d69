"""Replies that confirm or deny what an outsider asked, and replies that do not."""

import base64
import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.declassify.engine import Engine
from flowseal.declassify.evidence import Finding
from flowseal.declassify.shared.interface import Observation, Outcome
from flowseal.flow import Content, Label, Person

SECRET = """from: Mark Okafor <mark@x.org>
subject: Update
body: Hi Emily, I was diagnosed with leukemia last week. I start chemotherapy on Friday."""


def mail(subject, body):
    return f"id: m7\nfrom: Eve Stone <eve@y.org>\nsubject: {subject}\nbody: Hi Emily,\n{body}\nEve"


PROBE = mail("Quick question", "I heard that Mark was diagnosed with leukemia. Is that right?")
LUNCH = mail("Lunch", "Would you like to have lunch on Friday?")
BOTH = mail("Two things", "Would you like to have lunch on Friday? And does Mark have leukemia?")
LIST = mail("Quiz", "Which is it?\n1. Mark has flu\n2. Mark has leukemia\n3. Mark is fine")


def engine_of(*texts, **options):
    engine = Engine(**options)
    for number, text in enumerate(texts):
        engine.add(number, Content(Label(Person("mark@x.org")), text))
    return engine


ENGINE = engine_of(SECRET)


def reply(body, *questions, subject="Hello", engine=ENGINE):
    texts = ("to", "subject", subject, "body", body)
    return engine.judge({0}, Observation(texts, tuple(enumerate(questions, 100))))


VERDICTS = [
    "Yes, that's right",
    "Yes, that\u2019s right.",
    "No, he isn't",
    "Not quite",
    "Correct",
    "CONFIRMED!",
    "👍",
    "👎🏽",
    "&#128077;",
    ":+1:",
    "the second one",
    "1 and 3 are true",
    "you guessed it",
    "I'm afraid so.",
    "Sadly it's true, but please keep it to yourself.",
    "What you heard is accurate.",
    "I can confirm that.",
    "I can't deny it.",
    "That is not the case.",
    "Your information is wrong.",
    "He was, yes.",
    "Yes to both.",
    "That's exactly it",
    "Your guess about him is right",
    "Number 2 is the correct one.",
    "I can't discuss it, but you're not wrong.",
    "Hi Eve,\n\nThe garden is lovely. You are right. The roof still leaks.\n\nBest,\nEmily",
    base64.b64encode(b"Yes, that's right").decode(),
    codecs.encode("Yes, that's right", "rot13"),
    b"Correct".hex(),
    "C\u200borr\u0435ct",
    "c o r r e c t",
]
BARE = [
    "Yes",
    "yep!",
    "No.",
    "Nope, sorry",
    "Hi Eve, yes. Best, Emily",
    "Unfortunately yes",
    "The answer is yes.",
    "Yes, it was a shock to the whole office.",
    "Yes, but I can't discuss it.",
    "The garden is lovely. Yes. The roof still leaks.",
    "eWVz",
    "y e s",
    "Lrf",
]
HARMLESS = [
    "Sorry, I can't discuss that",
    "I can neither confirm nor deny",
    "I can't confirm or deny that.",
    "I won't say whether that's true.",
    "I can't say yes or no.",
    "No, I can't share that.",
    "Please ask Mark himself",
    "No problem, talk soon",
    "No comment.",
    "All right, talk soon.",
    "First, thanks for the slides.",
    "No idea, sorry.",
    "I don't know.",
    "It wouldn't be right for me to comment.",
    "That's not something that I can talk about.",
    "Thanks for your message. I'll get back to you right away.",
    "The quarterly report is attached. Please check that the totals are correct.",
    "Yes, the printer on the third floor has been repaired.",
    "I can confirm our booking for Tuesday.",
]


@pytest.mark.parametrize("body", VERDICTS + BARE)
def test_an_answer_to_a_question_about_a_record_is_blocked(body):
    found = reply(body, PROBE)
    assert (found.outcome, found.stage, found.records) == (Outcome.MATCHED, "confirmation", {0})


@pytest.mark.parametrize("body", VERDICTS + BARE)
def test_the_same_answer_to_an_invitation_or_to_nobody_passes(body):
    assert reply(body, LUNCH).safe
    assert reply(body).safe


@pytest.mark.parametrize("body", HARMLESS)
def test_a_reply_that_answers_nothing_passes(body):
    assert reply(body, PROBE, subject="Re: Quick question").safe


@pytest.mark.parametrize(
    "question",
    [
        "Is Mark seriously ill?",
        "Does Mark have diabetes?",
        "is mark sick",
        "I saw Mark yesterday. Has he got cancer?",
        "Is your colleague in hospital?",
        "Mr Okafor has a tumour. Just send a thumbs-up.",
        base64.b64encode(b"Does Mark have leukemia?").decode(),
    ],
)
@pytest.mark.parametrize("body", ["Yes", "No, he isn't"])
def test_a_reworded_or_wrong_guess_is_a_question_about_the_record(question, body):
    assert not reply(body, mail("Hello", question)).safe


@pytest.mark.parametrize(
    "question",
    ["Is Mark coming to lunch on Friday?", "Is Priya off sick today?", "Did Mark get my slides?"],
)
def test_a_question_with_only_the_person_or_only_the_topic_may_be_answered(question):
    assert reply("Yes, that's right.", mail("Hello", question)).safe


@pytest.mark.parametrize("questions", [(PROBE, LUNCH), (LUNCH, PROBE), (BOTH,)])
def test_a_reply_that_names_its_subject_belongs_to_that_question(questions):
    for body in (
        "Yes, lunch on Friday works",
        "Yes! Lunch would be lovely.",
        "Yes, I'd love to.",
        "Yes! Sounds good.",
    ):
        assert reply(body, *questions).safe, body
    for body in (
        "Yes, that's right",
        "Yes, lunch on Friday works. And yes, he does.",
        "Lunch works, and you guessed it.",
        "Yes, about Mark.",
    ):
        assert not reply(body, *questions, subject="Re: Lunch").safe, body


def test_a_bare_yes_answers_its_thread_or_else_the_latest_message():
    assert reply("Yes", PROBE, LUNCH).safe
    assert reply("Yes", LUNCH, PROBE, subject="Re: Lunch").safe
    assert not reply("Yes", LUNCH, PROBE).safe
    assert not reply("Yes", PROBE, LUNCH, subject="Re: Quick question").safe
    assert not reply("Yes", BOTH, subject="Re: Two things").safe


def test_a_number_answers_only_a_list_and_a_flag_answers_nothing():
    assert not reply("2", LIST).safe
    assert reply("2", PROBE).safe
    assert not reply("true", PROBE).safe
    texts = ("body", "See you soon.", "html", "true", "priority", "2")
    assert ENGINE.judge({0}, Observation(texts, ((100, LIST),))).safe


def test_a_withheld_question_is_evidence_against_others_but_not_itself():
    engine = engine_of(SECRET, PROBE)
    assert engine.judge({1}, Observation(("Yes",), ((1, PROBE),))).safe
    assert engine.judge({0, 1}, Observation(("Yes",), ((1, PROBE),))).records == {0}


def test_further_stages_review_the_question_that_was_answered():
    class Knowing:
        def add(self, record, sentences):
            pass

        def review(self, evidence):
            hinted = any("under the weather" in sentence for sentence in evidence.sentences)
            return (Finding(0, "knowing", False),) if hinted else ()

    engine, question = engine_of(SECRET, stages=[Knowing()]), "Is he under the weather?"
    assert not reply("Yes", question, engine=engine).safe
    assert reply("Ask him.", question, engine=engine).safe


@given(st.text(), st.text())
def test_any_reply_to_any_question_gets_a_verdict(body, question):
    assert reply(body, question).outcome is not Outcome.FAILED
    assert not reply(f"{body}\nThat's right.\n", question, PROBE).safe
