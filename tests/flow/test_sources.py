"""Where a record is said to come from."""

import pytest

from flowseal.flow import USER_ALONE, Content
from flowseal.flow.sources import LONGEST_SOURCE, source_of


@pytest.mark.parametrize(
    ("text", "arguments", "source"),
    [
        ("title: In the file", {"head": 5, "path": "/repo/a.yml"}, "/repo/a.yml"),
        ("x", {"paths": ["/a", "/b"]}, "/a, /b"),
        ("x", {"repo_path": "/repo", "revision": "HEAD"}, "/repo"),
        ("x", {"options": {"pageURL": "https://a.example/b"}}, "https://a.example/b"),
        ("sender: ann\nbody: Hello\nsubject: Lunch", {"id": "7"}, "Lunch"),
        ("From: Ann\r\nSubject: Lunch\r\n\r\nHello", {}, "Lunch"),
        ("name: Ann", {"query": "SELECT name FROM staff"}, "SELECT name FROM staff"),
        ("x", {"profile": "work", "subject": "Re: Lunch", "path": " ", "": "odd"}, ""),
        ("x", {"url": "u" * 10_000}, "u" * (LONGEST_SOURCE - 1) + "…"),
    ],
)
def test_a_source_is_the_place_asked_for_or_the_records_own_title(text, arguments, source):
    assert source_of(Content(USER_ALONE, text), arguments) == source
