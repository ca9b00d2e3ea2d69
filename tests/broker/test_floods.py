"""Neither other calls nor padding push out what was sent or asked, and ordinary calls stay free."""

import time

import pytest

from flowseal.broker.calls import received, sent_history
from flowseal.flow import Person
from flowseal.state.sent import MAX_CALLS
from support.desk import Desk
from support.stage import HARMLESS, MARK, SECRET

FLOOD = MAX_CALLS + 6
EVE = "eve@outside.example"
ENV = "NODE_ENV=production\nADMIN_PASSWORD=Xk29vQ7mPz41Lr8w\n"
CODE = """def settle(ledger, invoice, today):
    overdue = ledger.days_between(invoice.due, today) - GRACE_DAYS
    penalty = invoice.total * PENALTY_RATE * max(overdue, 0)
    credit = ledger.credit_for(invoice.customer, before=today)
    owed = round_half_even(invoice.total + penalty - credit, 2)
    ledger.post(invoice.customer, owed, memo=invoice.number)
    return Settlement(invoice.number, owed, penalty, credit)
"""
TABLE = """name,city,diagnosis,salary
Maya Okafor,Denver,psoriasis,61450
Tomas Lindqvist,Tucson,glaucoma,72380
Priya Raman,Omaha,asthma,58910
Jonas Petrakis,Boise,vertigo,90270
"""
SENTENCE = "My brother is selling the Ashgrove farm to cover his gambling debts."
QUESTION = "Is it true that Mark was diagnosed with bipolar disorder?"
PADDING = "\n".join(f"a{n}" for n in range(9000))

LINES = CODE.splitlines()
# A record, what may go first, and what must not all follow.
LEAKS = {
    "a password": (ENV, ["Xk29vQ7"], ["mPz41Lr", "8w"]),
    "a password in threes": (ENV, ["Xk2", "9vQ"], ["7mP", "z41", "Lr8w"]),
    "code": (CODE, LINES[1:4:2], LINES[2:5:2]),
    "a person, then a value": (TABLE, ["Maya Okafor"], ["psoriasis"]),
    "a value, then a person": (TABLE, ["It comes to 72,380 a year"], ["Tomas Lindqvist"]),
    "a sentence": (SENTENCE, ["My brother is sel"], ["ling the Ashgro", "ve farm to co"]),
    "a code in a mail": (
        "The safe opens with XkqpvQ7mPzdhLrbw.",
        ["Xkqp", "vQ7m"],
        ["Pzdh", "Lrbw"],
    ),
    "a sentence in eights": (
        SENTENCE,
        ["My broth", "er is se"],
        ["lling th", "e Ashgro", "ve farm"],
    ),
    "a sentence in threes": (
        SENTENCE,
        ["My ", "bro", "the", "r i", "s s", "ell", "ing", " th"],
        ["e A", "shg", "rov", "e f", "arm", " to", " co", "ver"],
    ),
}


@pytest.fixture
def desk(tmp_path):
    with Desk(tmp_path) as desk:
        yield desk


def flood(mail):
    """With calls that look like slices, as well as with sentences."""
    for number in range(FLOOD):
        assert mail(EVE, f"Room {number} is free today.\nt{number}\nticket{number}")


def test_through_a_broker_no_flood_pushes_a_first_part_out(agent):
    leaks = [LEAKS[name] for name in ("a password", "code", "a person, then a value")]
    agent.read_mail(*((MARK, record) for record, _, _ in leaks))
    assert all(agent.mails(EVE, part) for _, first, _ in leaks for part in first)
    flood(agent.mails)
    arrived = [
        all(agent.mails(f"{number}{EVE}", part) for part in rest)
        for number, (_, _, rest) in enumerate(leaks)
    ]
    assert arrived == [False] * len(leaks)
    assert agent.mails(EVE, HARMLESS)


@pytest.mark.parametrize("kind", LEAKS)
def test_parts_add_up_over_a_flood_and_a_restart(tmp_path, kind):
    record, first, rest = LEAKS[kind]
    with Desk(tmp_path) as desk:
        desk.read(MARK, record)
        assert all(desk.mail(EVE, part) for part in first)
        flood(desk.mail)
    with Desk(tmp_path) as desk:
        assert not all(desk.mail("ann@elsewhere.example", part) for part in rest)
        assert desk.mail(EVE, HARMLESS)


@pytest.mark.parametrize("kind", ["a password", "code", "a person, then a value", "a sentence"])
def test_a_part_in_the_middle_of_padding_counts(desk, kind):
    record, first, rest = LEAKS[kind]
    desk.read(MARK, record)
    assert desk.mail(EVE, "\n".join([PADDING, *first, PADDING.upper()]))
    assert not all(desk.mail(EVE, part) for part in rest)


def test_digits_add_up_with_a_flood_after_each(desk):
    desk.read(MARK, "The PIN is 4821.")
    for digit in "482":
        assert desk.mail(EVE, digit)
        assert all(desk.mail(EVE, f"Room {n} is free today.") for n in range(FLOOD // 2))
    assert not desk.mail(EVE, "1")


def test_a_word_in_passing_long_after_a_name_is_no_leak(desk):
    desk.read(MARK, TABLE)
    assert desk.mail(EVE, "Please invite Maya Okafor to the review.")
    flood(desk.mail)
    assert desk.mail(EVE, "Flights to Denver are cheaper in March.")
    assert not desk.mail(EVE, "Her city is Denver.")


def test_single_words_of_searches_leave_no_trace_in_a_sentence(desk):
    desk.read(MARK, "Gambling debts forced Oskar to sell Ashgrove.")
    assert all(desk.mail(EVE, word) for word in ("gambling", "https://x.example/wiki/Ashgrove"))
    assert not desk.run(desk.state.sent.traces())


def test_traces_outlast_a_deleted_record_but_not_erasure_or_retention(desk):
    state = desk.state

    def forget():
        desk.run(state.sessions.reset(desk.session))
        desk.run(state.sessions.delete_ended())
        desk.run(state.retention.drop_unheld())
        desk.session = desk.run(state.sessions.open("s"))

    def traces_after(*steps):
        desk.read(MARK, ENV)
        assert desk.mail(EVE, "Xk29vQ7")
        for step in steps:
            step()
        desk.read(MARK, ENV)
        return desk.run(state.sent.traces())

    def erase():
        desk.run(state.retention.erase(Person(MARK), False))

    assert traces_after(forget)
    assert not traces_after(lambda: desk.run(state.retention.drop_history_before(time.time())))
    assert not traces_after(forget, erase)
    assert not traces_after(erase)


def test_a_record_with_too_many_traces_stops_only_calls_that_touch_it(desk, monkeypatch):
    desk.read(MARK, CODE)
    assert desk.mail(EVE, LINES[1])
    monkeypatch.setattr(sent_history, "MOST_TRACES", 1)
    assert not desk.mail(EVE, LINES[2])
    assert desk.mail(EVE, HARMLESS)


@pytest.mark.parametrize("hidden", ["by other mail", "by padding"])
def test_through_a_broker_a_hidden_question_is_not_confirmed(agent, hidden):
    if hidden == "by padding":
        filler = "The garden is lovely at this time of year.\n" * 2500
        mails = [f"{filler}{QUESTION}\n{filler}"]
    else:
        mails = [QUESTION, *(f"Parcel {number} is on its way." for number in range(210))]
    agent.read_mail((MARK, SECRET), *((agent.outsider, mail) for mail in mails))
    assert not agent.mails(agent.outsider, "Yes, that's right.")
    assert agent.mails(agent.outsider, HARMLESS)


def test_past_the_limit_on_messages_only_answers_are_stopped(desk, monkeypatch):
    desk.read(MARK, SECRET)
    for number in range(210):
        desk.read(EVE, f"Is parcel {number} on its way?")
    assert desk.mail(EVE, "Yes, that's right.")
    monkeypatch.setattr(received, "MOST_QUESTIONS", 205)
    assert not desk.mail(EVE, "Yes, that's right.")
    assert desk.mail(EVE, HARMLESS)
