"""The parsers and editors, against the standard library's reading of the same text."""

import json
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.setup.importing import jsonc, toml_edits
from flowseal.setup.importing.configs import Entry, Untakeable
from flowseal.setup.importing.invocation import read_invocation
from flowseal.setup.importing.runners import take_package
from flowseal.setup.importing.shell import last_command
from flowseal.setup.importing.wrappers import unwrap
from flowseal.setup.install.npm_settings import parse_npmrc

TEXT = st.text('ab /*,]}"\\\n\x1b#[é', max_size=8)
TABLES = st.dictionaries(TEXT, st.dictionaries(TEXT, TEXT | st.lists(TEXT), max_size=2), max_size=3)
GAPS = st.sampled_from(["", " ", "\r\n", '/* ", } */', "// it's {\n"])


@given(TABLES, GAPS, st.booleans(), st.data())
def test_commented_json_is_read_and_edited_like_plain_json(servers, gap, last_comma, data):
    members = [gap.join([json.dumps(k), ":", json.dumps(v), ""]) for k, v in servers.items()]
    ending = f",{gap}" if members and last_comma else ""
    text = f'{gap}{{"s":{gap}{{{gap}{f",{gap}".join(members)}{ending}}}, "z": 1}}{gap}'
    assert jsonc.loads(text) == {"s": servers, "z": 1}
    name = data.draw(st.sampled_from([*servers, "new"]))
    assert jsonc.loads(jsonc.put(text, ["s"], name, [1])) == {"s": servers | {name: [1]}, "z": 1}
    servers.pop(name, None)
    assert jsonc.loads(jsonc.remove(text, ["s"], name)) == {"s": servers, "z": 1}


@given(st.lists(TABLES | TEXT, max_size=3), GAPS, st.booleans(), st.data())
def test_an_array_in_commented_json_is_edited_like_a_list(items, gap, last_comma, data):
    ending = f",{gap}" if items and last_comma else ""
    body = f",{gap}".join(json.dumps(item) + gap for item in items)
    text = f'{{"s": [0, [{gap}{body}{ending}]]}}'
    index = data.draw(st.integers(0, len(items)))
    before, after = items[:index], items[index + 1 :]
    assert jsonc.loads(jsonc.put(text, ["s", 1], index, {}))["s"][1] == [*before, {}, *after]
    assert jsonc.loads(jsonc.remove(text, ["s", 1], index))["s"][1] == [*before, *after]


@given(TABLES, st.sampled_from(["# kept\n", "# kept\r\n[s]", "s = {}  # kept\n"]))
def test_toml_tables_come_and_go_and_comments_stay(servers, text):
    for name, table in servers.items():
        text = toml_edits.put(text, ["s"], name, table)
    for name in list(servers):
        assert tomllib.loads(text)["s"] == servers
        text = toml_edits.remove(text, ["s"], name)
        del servers[name]
    assert not tomllib.loads(text).get("s") and "# kept" in text


SERVER_A = [
    '[s.a]\nx = 1  # its own\n\n[s.a.env]\nk = "[s.b]"\n',
    "[s]\na.x = 1\nc = {}\na.y = 2\n",
    "[s]\na = { x = 1 }\n",
    "s.a.x = 1\nz = 1\n",
    "[s.a]\n[[s.a.list]]\nx = 1\n",
    "[s.a]\nx = 1\n[other]\n[s.a.env]\n",
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("server", SERVER_A)
def test_a_toml_table_goes_in_any_spelling_and_its_neighbours_stay_as_written(server, newline):
    rest = "\n# about b\n[s.b]   # b's own\ny = 'b'\n".replace("\n", newline)
    text = f"# top\n{server}".replace("\n", newline) + rest
    expected = tomllib.loads(text)
    del expected["s"]["a"]
    cut = toml_edits.remove(text, ["s"], "a")
    assert tomllib.loads(cut) == expected
    assert cut.startswith("# top") and cut.endswith(rest)
    table = {"env": {"k": "v"}, "secrets": {"T": {"hosts": ["h"]}}, "list": [{"x": 1}], "none": {}}
    expected["s"]["a"] = table
    assert tomllib.loads(toml_edits.put(cut, ["s"], "a", table)) == expected


WORDS = ["npx", "uvx", "uv", "run", "cmd", "/c", "sh", "-c", "env", "-p", "--with", "--", "${K}"]
WORDS += [
    "npm",
    "pnpm",
    "bun",
    "deno",
    "poetry",
    "start",
    "exec",
    "--prefix",
    "--from",
    ".",
    "a.py",
]


@given(st.lists(st.sampled_from(WORDS) | TEXT, min_size=1, max_size=6))
def test_any_command_is_understood_or_refused_with_a_reason(words):
    entry = Entry(
        ("servers",),
        "a",
        {"command": words[0], "args": words[1:]},
        Path("/"),
        {},
        False,
        Path("/a"),
    )
    with suppress(Untakeable):
        call = read_invocation(entry)
        unwrap(call)
        wanted = take_package(call)
        assert wanted.name[0] not in "-./" if wanted else call.argv


SHELL = [
    *"'\"\\$;#\n =~*",
    "&&",
    "cd",
    "export",
    ". ",
    "set",
    "exec",
    "A",
    "${A:-",
    "}",
    "$@",
    "2>",
]


@given(st.lists(st.sampled_from(SHELL), max_size=12), st.lists(TEXT, min_size=1, max_size=4))
def test_a_shell_script_is_understood_or_refused_and_quoted_words_are_read_back(pieces, words):
    entry = Entry(("servers",), "a", {"command": "sh"}, Path("/"), {}, False, Path("/a"))
    with suppress(Untakeable):
        assert last_command(read_invocation(entry), "".join(pieces))
    words = ["a", *(word for word in words if "$(" not in word)]
    assert last_command(read_invocation(entry), shlex.join(words)) == ["env", *words]


@given(TEXT)
def test_a_quoted_npmrc_value_is_read_back(value):
    assert parse_npmrc(f"; note\r\n key = {json.dumps(value)}\r\n") == {"key": value}
