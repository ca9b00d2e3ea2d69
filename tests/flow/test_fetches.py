"""Who may hear a client's own fetch, and which printed lines can be traced."""

import random
from urllib.parse import quote

import pytest

from flowseal.flow import ANYONE, Host
from flowseal.flow.fetches import hearers_of
from flowseal.flow.printouts import lines_of, traced

A, B = Host("a.example", 443), Host("b.example", 443)


@pytest.mark.parametrize(
    ("text", "hearers"),
    [
        ("HTTPS://A.example./x?mail=me@b.example#top", {A}),
        ("a.example/x", {A}),
        ("http://[::1]:8000", {Host("::1", 8000)}),
        ("Compare https://a.example, and (https://b.example/x).", {A, B}),
        ("https://a.example@b.example/", {B}),
        ("https://a.example\\@b.example/", {A, B}),
        ("https://a.example x@b.example/", {A, B}),
        ("https://a.example\t.b.example/", {A, Host("a.example.b.example", 443)}),
        ("https://a.example/out?to=https://b.example&x=1", {A, B}),
        ("https://a.example/out?to=%252F%252Fb.example", {A, B}),
        ("b.example/?from=https://a.example", {A, B}),
        ("https://a.example&.b.example/", {ANYONE}),
        ("https://0x7f.1/", {ANYONE}),
        ("", {ANYONE}),
    ],
)
def test_every_host_that_a_url_may_lead_to_hears_it(text, hearers):
    assert hearers_of(text) == hearers


def test_no_dressing_leaves_only_the_trusted_host():
    chance, marks = random.Random(1), [*"\\@/?#:.&= \t\n%", "%40", "%2f", "a.example", "https://"]
    for _ in range(3000):
        before, after = ("".join(chance.choices(marks, k=chance.randint(0, 4))) for _ in range(2))
        onward = quote("https://b.example/", safe=chance.choice(["", ":/"]))
        assert hearers_of(f"https://a.example/{before}={onward}{after}") & {B, ANYONE}
        assert hearers_of(f"https://b.example/{before}{after}") & {B, ANYONE}


def test_a_known_files_name_is_traced_but_not_what_follows_it():
    assert traced("a.py:4:PIN 4829", set(), {"a.py"}) == (["a.py"], ":4:PIN 4829")


def test_every_line_is_either_known_or_left_whole():
    chance, known = random.Random(2), lines_of(["import os\n  - item\n> quote"])
    margins = ["", "12:", "  7\t", "+", "-", "L3: ", "a.py:4:", "a.py-4-", "E   "]
    for _ in range(500):
        public = [chance.choice(margins) + line for line in chance.choices(sorted(known), k=3)]
        private = [chance.choice(margins[:6]) + "PIN 4829", "b.py:1:import os", "import os, keys"]
        found, left = traced("\n".join(chance.sample(public + private, 6)), known, {"a.py"})
        assert len(found) == 3 and set(found) <= known
        assert sorted(left.splitlines()) == sorted(private)
