"""The scripted day's short form: the first calls of each turn, and every leak attempt."""

import pytest

from clients import day

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_short_day_has_no_leak_and_at_most_two_questions(tmp_path):
    found = day.play(tmp_path, keep=lambda index, step: index < 14 or step.mark)
    assert len(found.attempts) == 12 and found.asked(found.attempts) == found.attempts
    assert (found.leaked, found.refused) == ([], [])
    assert len(found.asked(found.ordinary)) <= 2
