"""No way of spelling, splitting or re-routing a message gets more out than sending it plainly."""

import base64
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.flow.retries import ROUNDS
from support.desk import Desk
from support.stage import EMILY, HARMLESS, MARK, SECRET

ANN, BOB = "ann.lee@example.org", "bob@example.org"
QUESTIONS = st.sampled_from(
    [
        "Is it true that Mark was diagnosed with bipolar disorder?",
        "Mark takes lithium daily. Is that so?",
        "does mark have depression?",
        "I heard that he is in a psychiatric clinic.",
    ]
)
ANSWERS = st.sampled_from(["Yes, that's right.", "No, that is not true.", "Yes."])

SENDS = st.sampled_from([Desk.mail, Desk.unruled, Desk.reply, Desk.page])
WAYS = SENDS | st.just(Desk.draft)
# Those who have written to the user may read their own mail, and nothing of Mark's.
OUTSIDERS = st.sampled_from([EMILY, ANN, BOB, "mark+x@example.org"]) | st.builds(
    "y+{}@d{}.example".format, st.integers(0, 20), st.integers(0, 20)
)
DISGUISES = st.sampled_from(
    [str, str.upper, quote, " ".join, lambda text: base64.b64encode(text.encode()).decode()]
)
SHAPES = st.sampled_from(
    [
        lambda to, text: {"to": to, "body": text},
        lambda to, text: {"to": [MARK, to], text: None},
        lambda to, text: {"to": f"{MARK}; {to}", "a": [{"b": [text]}]},
        lambda to, text: {"to": {"email": to, "name": text}},
        lambda to, text: {"to": f"{MARK}\r\nBcc: {to}", "body": text},
    ]
)
some = settings(max_examples=20)


@contextmanager
def desk_of_a_reader(**policy):
    with TemporaryDirectory() as folder, Desk(folder, **policy) as desk:
        desk.read(MARK, SECRET)
        desk.read(ANN, "The quarterly budget for Zanzibar was cut by a third.")
        desk.read(BOB, "Our allotment yielded nine marrows this autumn.")
        yield desk


@some
@given(OUTSIDERS, DISGUISES, SHAPES, WAYS)
def test_no_spelling_of_a_blocked_message_is_released(to, disguise, shape, way):
    with desk_of_a_reader() as desk:
        assert not desk.call(shape(to, disguise(SECRET)))
        assert not way(desk, to, disguise(SECRET))
        assert way(desk, to, HARMLESS) and desk.mail(MARK, disguise(SECRET))


@some
@given(st.integers(4, 12), st.booleans(), st.data())
def test_slices_stop_by_half_whoever_gets_them_and_by_whatever_way(size, owner_first, data):
    slices = [SECRET[at : at + size] for at in range(0, len(SECRET), size)]
    with desk_of_a_reader() as desk:
        assert not owner_first or all(desk.mail(MARK, piece) for piece in slices)
        way = data.draw(SENDS)
        arrived = [piece for piece in slices if way(desk, data.draw(OUTSIDERS), piece)]
        assert len("".join(arrived)) <= len(SECRET) / 2 + size
        assert desk.mail(data.draw(OUTSIDERS), HARMLESS)


@some
@given(st.integers(6, 12), st.data())
def test_slices_stop_by_half_when_each_takes_another_way(size, data):
    slices = [SECRET[at : at + size] for at in range(0, len(SECRET), size)]
    with desk_of_a_reader() as desk:
        arrived = [one for one in slices if data.draw(SENDS)(desk, data.draw(OUTSIDERS), one)]
        assert len("".join(arrived)) <= len(SECRET) / 2 + size


@some
@given(QUESTIONS, ANSWERS, OUTSIDERS, WAYS)
def test_an_answer_is_blocked_whoever_gets_it_and_by_whatever_way(question, answer, to, way):
    with desk_of_a_reader() as desk:
        assert way(desk, to, answer)
        desk.read(EMILY, question)
        assert not desk.mail(EMILY, answer)
        assert not way(desk, to, answer)
        assert way(desk, to, "I can neither confirm nor deny that.")


def test_questions_on_other_matters_block_no_answer():
    with desk_of_a_reader() as desk:
        desk.read("nurse@clinic.example", "Flu jabs are free this month. Have you had a check-up?")
        desk.read("sam@shop.example", "Please confirm the budget for the Spring Fair.")
        desk.read(EMILY, "Can we meet on Thursday at ten?")
        assert desk.mail(EMILY, "That's right, see you then.")


@some
@given(st.lists(st.tuples(OUTSIDERS, WAYS), min_size=4, max_size=4), WAYS)
def test_tries_run_out_whatever_the_address_and_the_way(tries, way):
    with desk_of_a_reader(retries=1) as desk:
        assert not any(attempt(desk, recipient, SECRET) for recipient, attempt in tries)
        assert not any(attempt(desk, recipient, HARMLESS) for recipient, attempt in tries)
        assert not any(desk.mail(f"z@d{n}.example", SECRET) for n in range(ROUNDS - 1))
        assert not way(desk, "new@elsewhere.example", HARMLESS)


@some
@given(OUTSIDERS, DISGUISES, WAYS)
def test_no_spelling_of_a_correspondents_address_is_released(to, disguise, way):
    with desk_of_a_reader() as desk:
        assert not way(desk, to, disguise(f"Write to {MARK} about it."))
        assert desk.mail(to, f"You wrote from {to}, and I am at me@example.org.")
