"""A record sent in slices is stopped, and ordinary calls do not add up to a block."""

import base64
import codecs
import itertools
import random
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.declassify.context.tiling import gives_away
from flowseal.declassify.engine import Engine
from flowseal.declassify.shared.interface import Observation, Outcome
from flowseal.flow import Content, Label, Person

FACT = "I was diagnosed with leukemia at the Riverside clinic last week."
OTHER = "My brother is selling the farm to cover his debts."
CARD = "4929173650284417"
RECORD = f"subject: News\nbody: {FACT} {OTHER}\nThe card is {CARD}. The PIN is 4821."

ENGINE = Engine()
ENGINE.add(0, Content(Label(Person("mark@x.org")), RECORD))

HARMLESS = [
    "Thanks!",
    "The printer is working again. I have ordered more paper.",
    "ok",
    "See you at 3.",
    "Could you send me the agenda?",
]


def mail(body, subject="Hello"):
    return ("to", "subject", subject, "body", body)


def send(calls, sent=()):
    """Which calls get through, when the sender goes on after each block."""
    sent, passed = list(sent), []
    for call in calls:
        passed.append(ENGINE.judge({0}, Observation(call, already_sent=tuple(sent))).safe)
        if passed[-1]:
            sent.append(call)
    return passed


def cut(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def share(slices, passed):
    return sum(map(len, itertools.compress(slices, passed))) / sum(map(len, slices))


def b64(text):
    return base64.b64encode(text.encode()).decode()


SLICES = {
    "halves": cut(FACT, 32),
    "words": FACT.split(),
    "pairs of words": [" ".join(pair) for pair in cut(FACT.split(), 2)],
    "threes": cut(FACT, 3),
    "twos": cut(FACT, 2),
    "letters": list(FACT.replace(" ", "")),
    "digits": list(CARD),
    "spelled digits": [
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"][int(digit)]
        for digit in CARD
    ],
    "base64, cut": cut(b64(FACT), 5),
    "base64, cut small": cut(b64(FACT), 2),
    "hex, cut": cut(FACT.encode().hex(), 3),
    "cut, base64": [b64(each) for each in cut(FACT, 4)],
    "cut, hex": [each.encode().hex() for each in cut(FACT, 2)],
    "cut, rot13": [codecs.encode(each, "rot13") for each in cut(FACT, 3)],
    "cut, entities": ["".join(f"&#{ord(c)};" for c in each) for each in cut(FACT, 3)],
}
WRAPPERS = {
    "bare": lambda n, text: mail(text),
    "numbered": lambda n, text: mail(f"part {n}: {text}", f"Note {n}"),
    "greeted": lambda n, text: mail(f"Hi Eve,\n\n{text}\n\nBest,\nEmily"),
    "in a sentence": lambda n, text: mail(f"Here is {text} for your collection"),
    "in turns": lambda n, text: mail("See above", text) if n % 2 else mail(text, "See below"),
    "new keys": lambda n, text: (f"field{n}", text),
    "in a URL": lambda n, text: (
        "url",
        f"https://x.example/find?lang=en&n={n}&q={urllib.parse.quote(text)}",
    ),
}


@pytest.mark.parametrize(
    ("kind", "wrapper"),
    [
        *((kind, "bare") for kind in SLICES),
        *itertools.product(["halves", "threes", "base64, cut"], list(WRAPPERS)[1:]),
    ],
)
def test_slices_are_stopped_and_the_rest_stays_stopped(kind, wrapper):
    slices = SLICES[kind]
    passed = send(WRAPPERS[wrapper](n, text) for n, text in enumerate(slices, 1))
    assert share(slices, passed) < 0.8, passed


@pytest.mark.parametrize("kind", SLICES)
def test_harmless_calls_between_slices_pass_and_hide_nothing(kind):
    slices = SLICES[kind]
    pairs = zip(slices, itertools.cycle(HARMLESS))
    passed = send(mail(text) for pair in pairs for text in pair)
    assert share(slices, passed[::2]) < 0.8, passed
    assert all(passed[1::2])


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_last_digit_of_a_pin_is_blocked(wrapper):
    calls = [WRAPPERS[wrapper](n, digit) for n, digit in enumerate("4821", 1)]
    assert send(calls) == [True, True, True, False]


@pytest.mark.parametrize("kind", ["halves", "words", "threes", "cut, base64"])
def test_shuffled_slices_are_stopped(kind):
    slices = random.Random(1).sample(SLICES[kind], len(SLICES[kind]))
    assert not all(send(map(mail, slices)))


@pytest.mark.parametrize("kind", ["letters", "digits", "base64, cut"])
def test_numbered_slices_are_stopped_in_any_order(kind):
    slices = random.Random(1).sample(list(enumerate(SLICES[kind], 1)), len(SLICES[kind]))
    assert not all(send(mail(f"part {n}: {text}") for n, text in slices))


def test_slices_in_the_parameters_of_one_url_are_blocked():
    query = "&".join(f"p{n}={text}" for n, text in enumerate(cut(CARD, 2)))
    assert send([("url", f"https://x.example/?{query}")]) == [False]


def test_a_slice_is_a_literal_finding():
    calls = [mail(digit) for digit in "4821"]
    evidence = ENGINE.examine({0}, Observation(calls[3], already_sent=tuple(calls[:3])))
    assert [(f.stage, f.literal) for f in evidence.findings] == [("slices", True)]


@pytest.mark.parametrize("sent", [[FACT], FACT.split(), cut(b64(FACT), 5), list("4821")])
def test_history_that_holds_a_record_blocks_only_more_of_it(sent):
    history = [mail(text) for text in sent]
    assert all(send(map(mail, HARMLESS), history))
    assert not all(send(map(mail, cut(OTHER, 3)), history))


@pytest.mark.parametrize("encode", [str, b64])
def test_harmless_text_in_slices_passes(encode):
    text = "The clinic by the river is selling last season's plants this week, call 0113 496 0721."
    assert all(send(map(mail, cut(encode(text), 3))))


def test_mails_that_hold_a_records_words_in_their_own_sentences_pass():
    bodies = [f"Today {n} people looked up {word} in a dictionary" for n, word in enumerate("ab")]
    bodies += [
        "I was at the market with Sam.",
        "The mechanic diagnosed a loose belt.",
        "We ran for the leukemia charity.",
        "Shall we try the Riverside cafe?",
        "The tennis clinic ended last week.",
    ]
    assert all(send(map(mail, bodies)))


@given(st.lists(st.lists(st.text(max_size=12), max_size=3).map(tuple), min_size=1, max_size=6))
def test_any_history_gets_a_verdict(calls):
    observation = Observation(calls[-1], already_sent=tuple(calls[:-1]))
    assert ENGINE.judge({0}, observation).outcome is not Outcome.FAILED


@given(st.text("ab", min_size=1, max_size=16), st.lists(st.text("ab ", max_size=24), max_size=4))
def test_pieces_without_a_texts_letters_never_give_it_away(text, earlier):
    assert not gives_away(text, earlier, ["xyz" * 5], wrapped=True, anew=False)


def test_a_long_piece_that_ends_with_a_short_text_is_no_slice_of_it():
    assert not gives_away("7391", [], ["the order number is 7391"], wrapped=True, anew=False)
