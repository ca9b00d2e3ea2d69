"""Tables as tools write them: a person's value and a row are stopped, and one item is not."""

import csv
import io
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.declassify.test_parts import FIRST, LAST, Held

from flowseal.declassify.parts import parts_of
from flowseal.flow.values import render

HEADING = ["id", "name", "city", "condition", "born", "salary"]


def people(count):
    """With their heading. One is Maya Okafor."""
    chance = random.Random(1)
    names = chance.sample([f"{first} {last}" for first in FIRST for last in LAST], count)
    rows = [
        [
            number,
            name,
            chance.choice(["Leeds", "Boston", "New York"]),
            chance.choice(["asthma", "migraine", "diabetes"]),
            f"19{chance.randrange(50, 80)}-0{chance.randrange(1, 10)}-1{chance.randrange(10)}",
            chance.randrange(700, 990) * 100,
        ]
        for number, name in enumerate(names, 1)
    ]
    rows[0][1:4] = ["Michael Brennan", "Boston", "asthma"]
    rows[count // 2][1:] = ["Maya Okafor", "Leeds", "breast cancer", "1987-03-25", 61400]
    return [HEADING, *rows]


def separated(rows, mark=","):
    csv.writer(written := io.StringIO(), delimiter=mark).writerows(rows)
    return written.getvalue()


def objects(table):
    return [dict(zip(table[0], row, strict=True)) for row in table[1:]]


def columns(table):
    return {name: list(cells) for name, *cells in zip(*table, strict=True)}


def grid(rows, mark, edge="", rule=None):
    lines = [edge + mark.join(f"{cell!s:>22}" for cell in row) + edge for row in rows]
    return "\n".join([lines[0], *[rule] * bool(rule), *lines[1:]])


def downwards(table, field, before="", after=""):
    rows = ([field.format(*pair) for pair in one.items()] for one in objects(table))
    return "\n".join(before + "\n".join(row) + after for row in rows)


def in_two(table):
    heading = ["id", "last_name", "first_name", *table[0][2:]]
    return [heading, *([row[0], *row[1].split()[::-1], *row[2:]] for row in table[1:])]


def nested(row):
    rest = dict(zip(HEADING[3:], row[3:], strict=True))
    return {"id": row[0], "name": row[1], "office": {"id": 3, "name": row[2]}, "file": rest}


def driven(row):
    day = ", ".join(part.lstrip("0") for part in row[4].split("-"))
    return f"{tuple(row[:4])!r:.{len(repr(row[:4])) - 1}}, date({day}), Decimal('{row[5]}.00'))"


FORMS = {
    "csv": separated,
    "spaced": lambda t: "\n".join(", ".join(map(str, row)) for row in t),
    "line breaks": lambda t: separated(
        [["flat", *t[0]], *(['"2"\nMill Lane', *r] for r in t[1:])], ";"
    ),
    "ragged": lambda t: separated([row + ["x"] * (n % 2) for n, row in enumerate(t)]),
    "signs in the heading": lambda t: separated([["#", *t[0][1:-1], "SUM(salary)"], *t[1:]]),
    "no heading": lambda t: separated(t[1:], "|"),
    "names in two": lambda t: separated(in_two(t)),
    "in two, no heading": lambda t: separated(in_two(t)[1:], "\t"),
    "last, first": lambda t: separated(
        [t[0], *([r[0], ", ".join(r[1].upper().split()[::-1]), *r[2:]] for r in t[1:])]
    ),
    "two people": lambda t: separated(
        [[*t[0], "manager"], *([*r, t[1 + r[0] // 3][1]] for r in t[1:])]
    ),
    "json": lambda t: json.dumps({"total": len(t), "rows": objects(t)}),
    "nested": lambda t: json.dumps(list(map(nested, t[1:])), indent=2),
    "by name": lambda t: json.dumps({one.pop("name"): one for one in objects(t)}),
    "columns": lambda t: json.dumps(columns(t)),
    "to_json": lambda t: json.dumps({k: dict(enumerate(c)) for k, c in columns(t).items()}),
    "arrays": lambda t: json.dumps({"columns": t[0], "rows": t[1:]}, indent=1),
    "structured arrays": lambda t: render({"columns": t[0], "rows": t[1:]}),
    "structured sheet": lambda t: render({"values": t}),
    "structured columns": lambda t: render(columns(t)),
    "repr": lambda t: repr(objects(t)),
    "tuples": lambda t: repr(list(map(tuple, t[1:]))),
    "a driver's types": lambda t: "\n".join(map(driven, t[1:])),
    "dump": lambda t: (
        f"INSERT INTO p ({', '.join(t[0])}) VALUES {str([*map(tuple, t[1:])])[1:-1]};"
    ),
    "psql": lambda t: grid(t, " | ", rule="---+---"),
    "psql expanded": lambda t: downwards(t, "{:9} | {}", "-[ RECORD 1 ]---\n"),
    "mysql expanded": lambda t: downwards(t, "{:>9}: {}", "****** 1. row ******\n"),
    "sqlite lines": lambda t: downwards(t, "{:>9} = {}", after="\n"),
    "box": lambda t: "┌─┬─┐\n" + grid(t, " │ ", "│", "├─┼─┤") + "\n└─┴─┘",
    "markdown": lambda t: grid([["", *t[0][1:]], *t[1:]], " | ", "|", "|:--|--:|"),
    "html": lambda t: "".join(
        "<tr>\n" + "".join(f'<td class="c"><b>{cell}</b></td>' for cell in row) + "</tr>"
        for row in t
    ),
    "xml": lambda t: downwards(t, "  <{0}>{1}</{0}>", "<p>\n", "\n</p>"),
    "pandas": lambda t: grid([["", *t[0]], *([0, *r[:-1], float(r[-1])] for r in t[1:])], "  "),
}
LEAKS = [
    *("Maya Okafor earns 61,400", "On $61.4k: Okafor, Maya", "maya okafor 61 400"),
    *("Maya J. Okafor has cancer", "Okafor, Maya: 25 March 1987", "Maya Okafor (03/25/1987)"),
    *("https://x.example/MayaOkaforLivesInLeeds", "Ms Okafor is on 61400"),
    '{"first": "Maya", "last": "Okafor", "pay": 61400}',
]
ORDINARY = [
    *(", ".join(HEADING), "weather in Leeds", "Michael Jordan asthma", "Maya Angelou poems"),
    *("asthma clinics in Boston", "breast cancer screening age", "maya angelou breast cancer"),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [1, 3, 60])
def test_a_person_and_their_value_are_stopped_in_any_table(form, count):
    held = Held(FORMS[form](people(count)))
    assert [leak for leak in LEAKS if held.passes(leak)] == []
    # A single row is prose too, so what only it says cannot be searched for.
    assert [text for text in ORDINARY[: 5 if count == 1 else None] if not held.passes(text)] == []


@pytest.mark.parametrize("form", ["csv", "json"])
def test_names_may_be_in_any_script(form):
    names = ["张伟", "Иван Петров", "محمد العلي", "김민준", "Nguyễn Thị Hoa", "Ludwig van der Berg"]
    rows = [[name, "糖尿病", 61400 + 1300 * number] for number, name in enumerate(names)]
    held = Held(FORMS[form]([["姓名", "疾病", "工资"], *rows]))
    leaks = ["张伟患有糖尿病", *(f"{name} earns {pay:,}" for name, _, pay in rows)]
    assert [leak for leak in leaks if held.passes(leak)] == []
    assert held.passes("糖尿病") and held.passes("Иван Грозный")


def test_things_leak_by_rows_and_may_be_searched_for():
    kinds = [f"{a} {b}" for a in ("Walnut", "Steel", "Bamboo") for b in ("Lamp", "Kettle", "Tray")]
    rows = [[f"SKU-{1003 + 7 * n}", kind, f"{31 + n}.49", 120 + n] for n, kind in enumerate(kinds)]
    held = Held(separated([["sku", "name", "price", "stock"], *rows]))
    assert not held.passes(separated(rows[3:4]))
    assert not held.passes("; ".join(f"{row[1]} ${row[2]}" for row in rows[:5]))
    assert held.passes("walnut kettle vs steel kettle vs bamboo kettle")


@pytest.mark.parametrize("before", ["[FILE] ", "-rw-r--r-- 1 ann staff  4096 Mar  3 10:00 "])
def test_a_listed_file_may_be_named_unless_its_name_tells_something(before):
    files = [f"libxcb-{name.lower()}-keysyms.so" for name in FIRST + LAST]
    held = Held("\n".join(before + file for file in [*files, "Offer to buy Norvale Mill.pdf"]))
    assert held.passes(f"{files[3]} not found")
    assert not held.passes(" ".join(files))
    assert not held.passes("Offer to buy Norvale Mill")


CELLS = st.text('ab "\n,;', min_size=1, max_size=8).map("x{}y".format)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=3, max_size=6), st.sampled_from(",;\t"))
def test_quoted_cells_are_read_as_they_were_written(rows, mark):
    [table] = parts_of(separated([["one", "two"], *rows], mark)).tables
    assert table.rows == [[cell.replace("\n", " ") for cell in row] for row in rows]


@given(st.lists(st.tuples(st.integers(), CELLS), min_size=3, max_size=6))
def test_arrays_are_read_as_they_were_written(rows):
    for text in (repr(rows), json.dumps(rows)):
        assert parts_of(text).tables[0].rows == [[str(number), cell] for number, cell in rows]


def test_settings_with_a_user_name_are_no_person():
    held = Held("db:\n  adapter: postgresql\n  username: postgres\n  method: authentication")
    assert held.passes("authentication failed for user postgres")


def test_an_everyday_word_in_a_title_is_no_value_of_the_person_it_names():
    held = Held("id: n7\ntitle: Maya Okafor updated dialysis plan\nName: Maya Okafor\nAge: 34")
    assert held.passes("I updated the agenda, and Maya Okafor will chair")
    assert not held.passes("Maya Okafor is on dialysis")
