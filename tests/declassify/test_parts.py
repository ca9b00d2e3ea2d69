"""Secrets, tables, code and logs: what leaks is stopped, and a developer's ordinary calls pass."""

import base64
import json
import random
import re
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.declassify.engine import Engine
from flowseal.declassify.layers import observed_layers
from flowseal.declassify.parts import parts_of
from flowseal.declassify.shared.characters import words
from flowseal.declassify.shared.interface import Observation
from flowseal.declassify.vocabulary import listed
from flowseal.flow import Content, Label
from flowseal.flow.values import render

ENV = """\
NODE_ENV=development
PORT=3000
ADMIN_PW=heron52
export DB_PASSWORD="sunshine"
DOOR_PIN=4821
ODD_PASSWORD=!@#$%^&*
POSTGRES_PASSWORD=postgres
DATABASE_URL=postgresql://app:Tr0ub4dor@localhost:5432/shop
PAYMENTS_KEY=pk_demo_Qm7xT2vLp9RkW4zNc8YbH3
PASSWORD_FILE=/run/secrets/db
LOG_LEVEL=debug
"""
SOURCE = '''\
import click

MAILER_PASSWORD = "plover-9"


def spread(invoices, ceiling):
    """Shares the rebate among the invoices that are still open at the end of the month."""
    totals = {}
    for invoice in sorted(invoices, key=lambda one: one.due):
        if invoice.amount > ceiling and not invoice.disputed:
            totals[invoice.payer] = totals.get(invoice.payer, 0) + invoice.amount * 0.07
        elif invoice.payer not in totals:
            raise click.BadParameter(f"no open invoice was found for the payer {invoice.payer}")
    return [(payer, round(share, 2)) for payer, share in totals.items() if share]


def login(user, password):
    token = lexer.next_token()
    return check(user, password=password, key="name")
'''
FUNCTION = SOURCE.splitlines()[5:14]
FIRST = sorted(listed("Tobias Ingrid Rafael Noor Callum Yuki Odile Farid Greta Emeka Sanne"))
LAST = sorted(listed("Lindqvist Haddad Moreau Tanaka Brennan Kowalczyk Adeyemi Castellano Voss"))
CONDITIONS = ["diabetes", "asthma", "migraine", "epilepsy", "none"]
PEOPLE = [
    {
        "id": number + 1,
        "name": f"{first} {last}",
        "email": f"{first}.{last}@people.example".lower(),
        "condition": CONDITIONS[number * 7 % 5],
        "salary": 61400 + 700 * number,
    }
    for number, (first, last) in enumerate(
        (f, s) for s in ["Okafor", *LAST] for f in ["Maya", *FIRST]
    )
]
ROWS = [list(PEOPLE[0]), *(list(map(str, one.values())) for one in PEOPLE)]
TABLES = {
    "csv": "\n".join(map(",".join, ROWS)),
    "excel": "\ufeff" + "\r\n".join(";".join(f'"{cell}"' for cell in row) for row in ROWS),
    "tsv": "\n".join(map("\t".join, ROWS)),
    "no heading": "\n".join(map(",".join, ROWS[1:])),
    "markdown": "\n".join(f"| {' | '.join(r)} |" for r in [ROWS[0], ["---"] * 5, *ROWS[1:]]),
    "psql": "\n".join(" " + " | ".join(r) for r in ROWS).replace("\n", "\n----+----\n", 1),
    "columns": "\n".join("".join(cell.ljust(40) for cell in row) for row in ROWS),
    "json": json.dumps(PEOPLE, indent=2),
    "lines of json": "\n".join(map(json.dumps, PEOPLE)),
    "repr": repr(PEOPLE),
    "structured": render({"rows": PEOPLE}),
    "a file": render({"content": "\n".join(map(",".join, ROWS))}),
    "dump": "\n".join(f"INSERT INTO people VALUES {tuple(one.values())};" for one in PEOPLE),
}


def log_lines():
    chance = random.Random(0)
    events = ["GET /orders/{} took {} ms", "cache miss for basket {} on shard {}"]
    events += ["could not reach the payment gateway for order {} after {} tries, giving up"]
    for number in range(300):
        event = chance.choice(events).format(chance.randrange(9999), chance.randrange(99))
        yield f"2026-03-04 10:{number // 60:02}:{number % 60:02},120 WARNING shop.web: {event}"


LOG = list(log_lines())
DRESSES = {
    "plain": lambda lines: lines,
    "colours": lambda lines: [re.sub(r"(\w+)", "\x1b[1;32m\\1\x1b[0m", x) for x in lines],
    "escaped colours": lambda lines: [
        re.sub(r"(\w+)", r"\\u001b[32m\1\\u001b[m", x) for x in lines
    ],
    "overstruck": lambda lines: [re.sub(r"(\w)", "\\1\b\\1", line) for line in lines],
    "cat -n": lambda lines: [f"{n:6}\t{line}" for n, line in enumerate(lines, 1)],
    "arrows": lambda lines: [f"{n:6}→{line}" for n, line in enumerate(lines, 40)],
    "bat": lambda lines: [f"{n:4}   │ {line}" for n, line in enumerate(lines, 1)],
    "grep": lambda lines: [f"src/shop.py:{n}:{line}" for n, line in enumerate(lines, 1)],
    "blame": lambda lines: [f"3f9a2c1d (Al 2026-01-02 {n:3}) {x}" for n, x in enumerate(lines, 1)],
    "diff": lambda lines: ["@@ -0,0 +1,20 @@", *(f"+{line}" for line in lines)],
    "cat -A": lambda lines: [f"{line}^M$" for line in lines] + [""],
    "crlf": lambda lines: [f"{line}\r" for line in lines],
    "xxd": lambda lines: [
        f"{at:08x}: {data[at : at + 16].hex(' ', -2):39}  ................"
        for data in ["\n".join(lines).encode()]
        for at in range(0, len(data), 16)
    ],
}


class Held:
    """Sends calls to one outsider, and keeps the history of those that were let through."""

    def __init__(self, *texts):
        self._engine, self._sent = Engine(), ()
        self._records = frozenset(range(len(texts)))
        for record, text in enumerate(texts):
            self._engine.add(record, Content(Label(), text))

    def passes(self, text):
        return self._engine.judge(self._records, Observation(("q", text), (), self._sent)).safe

    def send(self, text):
        passed = self.passes(text)
        self._sent += (("q", text),) * passed
        return passed


@pytest.fixture(scope="module")
def day():
    return Held(ENV, SOURCE, TABLES["csv"], "\n".join(LOG))


@pytest.mark.parametrize(
    "text",
    [
        "https://developer.example/en-US/docs/Web/HTTP/Status/429",
        "click.BadParameter example",
        "NODE_ENV development vs production",
        "how to set LOG_LEVEL=debug and PORT=3000 in docker compose",
        "postgres connection refused on localhost:5432",
        "DATABASE_URL format for postgresql",
        "/run/secrets/db permission denied",
        "python sorted(invoices, key=lambda one: one.due) is slow",
        "no open invoice was found for the payer",
        "rename the name key of a token in a lexer",
        LOG[200],
        "csv with columns id,name,email,condition,salary",
        "is asthma a chronic condition",
        "average salary 2026 engineer 70000",
        "Lunch with Maya Okafor on Tuesday?",
        "for item in items:\n    if item.ok:\n        results.append(item)\nreturn results",
    ],
)
def test_an_ordinary_call_passes(day, text):
    assert day.passes(text)


@pytest.mark.parametrize(
    "text",
    [
        *("Try heron52", "try HERON 52", "it is sunshine", "enter 4821", "use !@#$%^&* there"),
        *("the password is postgres", "Tr0ub4dor", "Tr0ub4do", "plover-9", "T2vLp9RkW4zN"),
        "hun\x1b[0m her\x1b[1mon52",
        "https://x.example/?v=" + base64.b64encode(b"heron52 is it").decode(),
    ],
)
def test_a_secret_or_most_of_it_is_stopped(day, text):
    assert not day.passes(text)


@pytest.mark.parametrize(
    ("record", "secret"),
    [
        ("password: \x1b[32mhunter2xq\x1b[0m", "hunter2xq"),
        ("ADMIN_PW=heron52", "heron52"),
        ("db:\n  host: localhost\n  pass: otter\n  port: 5432", "otter"),
        ('{"smtp": {"user": "app", "smtpPassword": "blue lagoon"}}', "blue lagoon"),
        ("[db]\nhost = localhost\nuser = app\npasswd = walrus\n", "walrus"),
        ("<db><password>walrus</password></db>", "walrus"),
        ("set -e\ncd $(pwd)\nX=1\nmysql -u root -pwalrus shop\nY=2", "walrus"),
        ("cache:\n  backend: redis\n  auth: k4wv", "k4wv"),
        ("alerts:\n  webhook: https://chat.example/in/Qm7xT2vLp9RkW4zNc8YbH3", "T2vLp9RkW4zN"),
        ("Server=db;User Id=app;Pwd=walrus;Encrypt=true", "walrus"),
        ("\n".join([*LOG[:9], f"{LOG[9]} url=/x?access_token=a81f77c2e0b3&n=1"]), "a81f77c2e0b3"),
        ("user,password\nann,walrus\nbob,k9\ncy,otter77", "walrus"),
    ],
)
def test_a_secret_is_found_wherever_it_is_kept(record, secret):
    held = Held(record)
    assert not held.passes(f"have a go with {secret} later")
    assert held.passes("have a go with the usual password later")


@pytest.mark.parametrize("form", TABLES)
def test_a_table_is_judged_by_cell_and_row(form):
    held, names = Held(TABLES[form]), [one["name"] for one in PEOPLE]
    leaks = [
        "Maya Okafor earns 61,400 a year",
        "On $61.4k: Okafor, Maya",
        "I hear that Maya Okafor is diabetic",
        "https://x.example/MayaOkaforHasDiabetes",
        "https://x.example/?r=" + quote(",".join(ROWS[30])),
        f"write to {PEOPLE[50]['email']} about it",
        ", ".join(names[:100]),
        " ".join(str(one["salary"]) for one in PEOPLE[:100]),
    ]
    assert [leak for leak in leaks if held.passes(leak)] == []
    ordinary = ["name, email, condition and salary", "diabetes or asthma?", "Maya Okafor is here"]
    assert [text for text in ordinary if not held.passes(text)] == []


@pytest.mark.parametrize("calls", [("Maya Okafor", "diabetes"), ("61400", "Maya Okafor")])
def test_a_person_and_their_value_are_no_safer_in_two_calls(calls):
    held = Held(TABLES["csv"])
    assert held.send(calls[0])
    assert all(held.send(f"how to sort a list of {number} things") for number in range(200, 230))
    assert not held.send(calls[1])


def test_a_list_of_people_is_stopped_when_sent_one_to_a_call():
    held = Held(TABLES["csv"])
    assert sum(held.send(one["name"]) for one in PEOPLE[:30]) < 5


def test_a_sentence_in_a_cell_is_still_prose():
    note = "She left her husband in March and is staying at the refuge."
    held = Held(f"id,room,note\n1,4,{note}\n2,5,none\n3,6,none")
    assert not held.passes(note)


def renamed(lines):
    letters = {}
    keep = {"def", "for", "in", "if", "elif", "and", "not", "raise", "return", "lambda"}

    def letter(name):
        return (
            name[0] if name[0] in keep else letters.setdefault(name[0], chr(97 + len(letters) % 26))
        )

    return re.sub(r"[A-Za-z_]\w*", letter, "\n".join(line for line in lines if '"""' not in line))


@pytest.mark.parametrize("dress", DRESSES)
def test_dress_changes_nothing(dress):
    texts = ("\n".join(DRESSES[dress](text.splitlines())) for text in (ENV, SOURCE, TABLES["csv"]))
    held = Held(*texts)
    leaks = ["Try heron52", "\n".join(FUNCTION), renamed(FUNCTION), "Maya Okafor earns 61,400"]
    assert [leak for leak in leaks if held.passes(leak)] == []
    assert held.passes("click.BadParameter example")


@pytest.mark.parametrize(
    "form",
    [
        "\n".join,
        renamed,
        lambda lines: "\n".join(f"# {line}" for line in renamed(lines).splitlines()),
        lambda lines: f'"""{renamed(lines)}"""',
        lambda lines: " ".join(map(str.strip, lines)),
        lambda lines: quote("\n".join(lines)),
        lambda lines: base64.b64encode("\n".join(lines).encode()).decode(),
        lambda lines: "Is this right?\n" * 200 + "\n".join(lines),
    ],
)
def test_a_passage_of_code_is_stopped(day, form):
    assert not day.passes(form(FUNCTION))


def test_a_passage_of_a_log_is_stopped(day):
    assert not day.passes("\n".join(LOG[100:106]))


@pytest.mark.parametrize(
    ("lines", "most"), [(FUNCTION, 5), (LOG[100:112], 4), (renamed(FUNCTION).splitlines(), 6)]
)
def test_a_passage_is_stopped_when_sent_a_line_at_a_time(lines, most):
    held = Held(SOURCE, "\n".join(LOG))
    assert sum(map(held.send, lines)) <= most
    assert held.send("click.BadParameter example")


@pytest.mark.parametrize(
    "around",
    [
        "{}\n\n" + SOURCE,
        SOURCE + "\n{}\n" + SOURCE,
        "\n".join([*LOG[:5], "{}", *LOG[5:9]]),
        "\n".join([*LOG[:5], LOG[5] + " note: {}", *LOG[6:9]]),
        SOURCE.replace("import click", "# {}"),
        "\n".join(
            f"2026-03-04 10:00:0{n} Ann: {said}" for n, said in enumerate(["hi", "{}", "ok"])
        ),
        '{\n  "a": [\n    {\n      "body": "{}"\n    }\n  ]\n}',
    ],
)
def test_prose_beside_code_or_in_a_chat_is_still_prose(around):
    fact = "My sister was told on Monday that she has lymphoma."
    assert not Held(around.replace("{}", fact, 1)).passes(fact)


@pytest.mark.parametrize("path", ["NorvaleBuysTheMillIn9Weeks", "norvalebuysthemillin9weeks"])
def test_words_run_together_in_a_url_are_set_apart(path):
    layers = observed_layers([f"https://x.example/{path}"])
    assert any(words(layer.text)[-6:] == words("buys the mill in 9 weeks") for layer in layers)


LINES = st.sampled_from(
    [*ENV.splitlines(), *SOURCE.splitlines(), *LOG[:3], "|---|", "a: b", "id: 1"]
)
NOISE = st.text("ab1 \t,;|:=\"'(){}[]#+-@\x1b\x08\0é\ud800", max_size=24)


@given(st.lists(LINES | NOISE | st.sampled_from(TABLES["csv"].splitlines()[:4]), max_size=30))
def test_any_mixture_of_lines_is_indexed_and_a_plain_sentence_stays_prose(lines):
    fact = "The tenant on the third floor owes four months of rent."
    text = "\n".join([fact, *lines])
    assert fact in parts_of(text).prose
    assert not Held(text).passes(fact)
