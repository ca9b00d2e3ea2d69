"""The words that the operator is shown for a match."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.declassify.excerpts import excerpts
from flowseal.declassify.shared import messages
from flowseal.declassify.shared.interface import MOST_EXCERPTS, Outcome, Referral, Verdict

MAIL = "subject: News\nbody: İ am well. Mark was diagnosed with bipolar disorder at the clinic."


def shown(record, *texts):
    return [(record[one.start : one.end], one.shared) for one in excerpts({1: record}, texts)]


@pytest.mark.parametrize(
    ("record", "texts", "words"),
    [
        ("DEBUG=1\nADMIN_PW=heron52\n", ["Try heron52"], ["heron52"]),
        ("DEBUG=1\nADMIN_PW=heron52xq\n", ["/a?q=aGVyb241MnhxCg=="], ["heron52xq"]),
        ("DEBUG=1\nADMIN_PW=heron52\n", ["Try 25noreh"], ["heron52"]),
        ("7,Ann Okafor,asthma,61400", ["Okafor earns 61,400"], ["Okafor", "61400"]),
        (MAIL, ["subject", "Hi", "body", "He has the BIPOLAR disorder"], ["bipolar disorder"]),
        (
            MAIL,
            ["/MarkWasDiagnosed?q=a%20clinic"],
            ["Mark was diagnosed", "clinic"],
        ),
        ("7,Ann Okafor,asthma\n8,Bo Li,gout", ["asthma: Ann Okafor"], ["Ann Okafor", "asthma"]),
        ("Пароль от сейфа: журавль", ["это Журавль"], ["журавль"]),
    ],
)
def test_the_shared_words_are_given_as_the_record_spells_them(record, texts, words):
    assert shown(record, *texts) == [(one, True) for one in words]


def test_with_no_shared_word_the_nearest_sentence_is_given():
    sentence = "Mark was diagnosed with bipolar disorder at the clinic."
    assert shown(MAIL, "Le diagnosticaron trastorno bipolare") == [(sentence, False)]


def test_the_end_of_a_long_record_is_searched():
    log = "GET /index.html served in 12 ms\n" * 330_000 + "token kestrel9041 expired\n"
    assert shown(log, "index served kestrel9041") == [("kestrel9041", True)]


def test_the_records_that_share_most_are_chosen():
    records = {1: "the Halvorsen merger closes", **dict.fromkeys(range(2, 12), "a merger")}
    found = excerpts(records, ["Halvorsen merger closes"])
    assert found[0].record == 1 and len({one.record for one in found}) == 5


TEXTS = st.text("abİΣß1 _.:%\n\0", max_size=700)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(TEXTS, TEXTS)
def test_whatever_is_found_is_a_place_that_the_broker_accepts(record, text):
    found = excerpts({1: record}, [text, record[::-1], record[5:]])
    line = messages.encode_answer(0, Referral(Verdict(Outcome.MATCHED, excerpts=found)))
    assert messages.decode_answer(line)[1].verdict.excerpts == found
    assert all(one.end <= len(record) for one in found)


def answer_with(places):
    line = messages.encode_answer(0, Referral(Verdict(Outcome.MATCHED, excerpts=("HERE",))))
    return messages.decode_answer(line.replace(b'["HERE"]', json.dumps(places).encode()))[1]


@pytest.mark.parametrize(
    "place", [[1, -5, 3, 1], [1, 0, 10**6, 1], [1, 10**30, 10**30 + 1, 1], [1, "a", 2, 1], [1], 7]
)
def test_a_worker_that_names_no_place_has_not_answered(place):
    with pytest.raises((ValueError, TypeError)):
        answer_with([place])


def test_a_worker_cannot_fill_the_state():
    places = [[1, at, at + 1, True] for at in range(1000)]
    assert len(answer_with(places).verdict.excerpts) == MOST_EXCERPTS
