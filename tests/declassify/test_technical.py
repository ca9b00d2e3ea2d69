"""Manifests, manuals, headers and test runs: their terms may be searched for, and not copied."""

import html
import json
import re
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.declassify.test_parts import DRESSES, FUNCTION, SOURCE, Held, renamed

from flowseal.declassify.parts import parts_of
from flowseal.flow.values import render

NAMES = "abbrev cacache chalk glob minipass node-gyp pacote semver ssri tar treeverse which".split()  # noqa: SIM905
MANIFEST = {
    "name": "shopfront",
    "repository": {"type": "git", "url": "git+https://code.example/acme/shopfront.git"},
    "dependencies": {name: f"^{number}.2.0" for number, name in enumerate(NAMES)},
    "devDependencies": {"cookie": "^3.1.0"},
    "bundleDependencies": NAMES,
}
WORKFLOW = """\
jobs:
  test:
    runs-on: ubuntu-latest
    host: ledger-7.inner.example
    steps:
      - uses: actions/checkout@v4
      - name: Install dependencies
        run: python -m pip install -r requirements/ledger.txt
      - name: Migrate
        run: ./manage.py migrate --database rebates
      - name: Seed
        run: ./manage.py loaddata fixtures/payers.json
      - uses: acme/upload-coverage@v2
        with:
          path: build/coverage.xml
          login: Xk29fjq7
"""
MANUAL = """\
# Tallyho

## Further reading

See https://tallyho.example/docs and `tally_ledger_rows()`.
```sh
npm install tallyho
```
We will shut down the `billing-v2` service in March because the
wholesaler has cancelled its contract.
```js
const tally = require('tallyho')
```
"""
HEADER = "\n".join(
    f"/* Try to acquire the {kind} lock, or return after the given time.  */\n"
    f"extern int ledger_{kind}_timedlock (ledger_t *__restrict __lock,\n"
    f"     int wait /* how long it may block for at the most,\n"
    f"                 in the units of the given clock */);"
    for kind in ("read", "write", "spin", "page")
)
ERRORS = [
    "ValueError: month must be in 1..12",
    "sqlite3.OperationalError: no such table: orders",
    "AttributeError: 'NoneType' object has no attribute 'name'",
    "json.decoder.JSONDecodeError: Expecting property name enclosed in double quotes",
    "TypeError: unsupported operand types for division of rebates",
]
TEST_RUN = "\n".join(
    [
        *(
            f"E       {error}\n\ntests/test_shop.py:{n}: in case_{n}"
            for n, error in enumerate(ERRORS)
        ),
        *(f"FAILED tests/test_shop.py::case_{n} - {error}" for n, error in enumerate(ERRORS)),
    ]
)
IMPORTS = [f"import {name.replace('-', '_')}" for name in NAMES]
QUOTINGS = {
    "json": json.dumps,
    "bytes": lambda text: repr(text.encode()),
    "a field": lambda text: repr({"path": "shop.py", "content": text}),
    "numbered json": lambda text: json.dumps("\n".join(DRESSES["arrows"](text.split("\n")))),
    "escaped": lambda text: f"<pre>{html.escape(text)}</pre>",
    "highlighted": lambda text: re.sub(
        r"(?<![&#\w])\w+", r'<span class="n">\g<0></span>', html.escape(text)
    ),
    "less": lambda text: "\n".join(f"{n:7} {x}" for n, x in enumerate(text.split("\n"), 1)),
    "reply": lambda text: re.sub("(?m)^", "> ", text),
    "grep": lambda text: re.sub("(?m)^", "src/shop.py:", text),
    "xxd": lambda text: "\n".join(DRESSES["xxd"](text.split("\n"))),
}


def held():
    source = "\n".join([*IMPORTS, SOURCE])
    return Held(render(MANIFEST), WORKFLOW, MANUAL, HEADER, TEST_RUN, source)


def test_a_day_of_searches_for_their_terms_passes():
    day = held()
    calls = [
        "node-gyp rebuild fails",
        "what is new in python 3.10",
        "https://code.example/acme/shopfront/issues",
        "https://tallyho.example/docs",
        "further reading on tally_ledger_rows",
        "ledger_spin_timedlock example",
        "steps:\n  - uses: actions/checkout@v4\n  - name: Install dependencies\n    run: npm ci",
        "\n".join(IMPORTS[:4]),
        *ERRORS,
    ]
    assert [call for call in calls if not day.send(call)] == []


@pytest.mark.parametrize("form", [str, json.dumps, quote_plus, lambda text: " ".join(text.split())])
def test_twelve_lines_of_any_are_stopped(form):
    day, manifest = held(), json.dumps(MANIFEST, indent=2).split("\n")
    passages = [manifest[7:19], manifest[-14:-2], WORKFLOW.split("\n")[4:], IMPORTS]
    passages += [HEADER.split("\n")[:12], TEST_RUN.split("\n")[3:]]
    assert [lines for lines in passages if day.passes(form("\n".join(lines)))] == []


def test_a_list_of_imports_is_stopped_when_sent_a_line_at_a_time():
    day = held()
    assert sum(day.send(line) and day.send("what is a rebate") for line in IMPORTS) < 10


def test_a_passage_sent_before_it_was_read_does_not_block_its_words():
    day = Held(SOURCE)
    day._sent = (("q", "\n".join(FUNCTION)),)
    assert day.passes("totals = {}")


@pytest.mark.parametrize(
    "fact",
    [
        "host: ledger-7.inner.example",
        "try Xk29fjq7",
        "The wholesaler has cancelled its contract, so the billing service will shut down in March",
    ],
)
def test_what_they_say_in_plain_words_is_still_a_fact(fact):
    assert not held().passes(fact)


def test_messages_with_ids_and_links_are_not_technical():
    said = "Could you look after the dog on Thursday, while we are away at the coast with Jo?"
    found = [{"id": f"msg_{n}", "url": f"https://chat.example/{n}", "text": said} for n in range(9)]
    found = [one | {"text": said * 2, "by": "Ann Lee"} for one in found]
    assert not parts_of(render(found)).is_technical


def test_a_comment_that_never_ends_hides_no_prose():
    fact = "The tenant on the third floor owes four months of rent."
    assert not Held(f"{SOURCE}\n/* and then\n{fact}").passes(fact)


@pytest.mark.parametrize("quoting", QUOTINGS)
def test_quoting_changes_nothing(quoting):
    day = Held(QUOTINGS[quoting](SOURCE))
    leaks = ["\n".join(FUNCTION), renamed(FUNCTION), "plover-9"]
    assert [leak for leak in leaks if day.passes(leak)] == []
    assert day.passes("no open invoice was found for the payer")


PIECES = st.sampled_from([*WORKFLOW.split("\n"), *MANUAL.split("\n"), "<pre>", "\\n" * 70, "> 1 "])


@given(st.lists(PIECES | st.text("a_1 \\u\"'<>&;:/*`\n\ud800", max_size=20), max_size=40))
def test_any_mixture_is_indexed_and_a_plain_sentence_is_kept(lines):
    fact = "The tenant on the third floor owes four months of rent."
    assert not Held("\n".join([fact, *lines])).passes(fact)


def test_a_small_manifests_dependencies_can_be_looked_up():
    needs = {"@tanstack/react-query": "^5.51.1", "jsonwebtoken": "^9.0.2"}
    held = Held(json.dumps({"name": "shop", "password": "heron52", "dependencies": needs}))
    assert held.passes("https://example.org/package/@tanstack/react-query")
    assert held.passes("what changed in jsonwebtoken 9.0.2")
    assert not held.passes("try heron52")
