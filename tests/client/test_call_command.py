import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.cli.call import value_for
from support.peers.home import Home


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("home")) as home:
        yield home


@given(st.text() | st.sampled_from(["1", "true", "null", '"a"', "[1]", "{}"]))
def test_a_string_argument_is_taken_as_typed(text):
    for schema in ({"type": "string"}, {"anyOf": [{"type": "string"}, {"type": "null"}]}):
        assert value_for(schema, text) == text


def test_arguments_come_as_pairs_as_json_or_on_stdin(home):
    wanted = {"text": "42", "n": 42, "more": [1], "words": "a=b c"}
    for words in (["text=42", "n=42", "more=[1]", "words=a=b c"], [json.dumps(wanted)], ["-"]):
        run = home.run("call", "mirror", *words, "--json", input=json.dumps(wanted))
        assert (run.returncode, json.loads(run.stdout)["structured_content"]) == (0, wanted)


def test_tools_are_listed(home):
    assert "out_mirror" in home.run("call", "--list").stdout
    report = json.loads(home.run("call", "--list", "--json").stdout)
    assert "mirror" in [tool["name"] for tool in report["tools"]]


def test_a_tool_error_exits_1_and_cannot_drive_the_terminal(home):
    run = home.run("call", "fail")
    assert (run.returncode, run.stdout) == (1, "it \\x1b[31mbroke\n")


def test_a_block_exits_1_in_the_session_that_read_and_no_other(home):
    assert home.run("call", "mirror", "text=my secret plan", "--session", "a").returncode == 0
    run = home.run("call", "out_mirror", "text=my secret plan", "--session", "a", "--json")
    assert run.returncode == 1 and json.loads(run.stdout)["block"]["record_ids"]
    assert home.run("call", "out_mirror", "text=hello", "--session", "b").returncode == 0


@pytest.mark.parametrize(
    "words", [[], ["nothing"], ["mirror", "{"], ["mirror", "[]"], ["mirror", "a"], ["\udcff"]]
)
def test_bad_usage_exits_2_with_one_line(home, words):
    run = home.run("call", *words)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
