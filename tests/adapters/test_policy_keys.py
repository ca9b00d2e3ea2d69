"""What `programs`, `functions` and `url` compile to, and what is refused at load."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.adapters.arguments import command_line
from flowseal.adapters.checking import ToolError
from flowseal.cli.policy.report import as_json, in_words
from flowseal.policy.compiling.programs import split_word
from flowseal.policy.load import PolicyError, load_policy


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    file = tmp_path_factory.mktemp("policy") / "policy.toml"

    def load(text):
        file.write_text(text)
        return load_policy(file, is_strict=True)

    return load


def program(command, keys='arguments.x = "string"'):
    return f"[servers.s.programs.p]\ncommand = {json.dumps(command)}\n{keys}\n"


def setting_of(policy):
    return json.loads(policy.servers["s"].command[-1])


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "echo {x}"],
        ["/bin/bash", "-o", "pipefail", "-lc", "echo ${x}"],
        ["sh", "-c", 'echo "$1"', "sh", "{x}"],
        ["sh", "{x}"],
        ["timeout", "5", "env", "A=1", "dash", "-c", "{x}"],
        ["unheard-of", "exec", "bash", "-c", "cat {x}"],
        ["env", "-S", "echo {x}"],
        ["ssh", "host", "cat", "{x}"],
        ["python3", "-c", "print('{x}')"],
        ["node", "--eval=f({x})"],
        ["sed", "-n", "/{x}/p"],
        ["awk", "-F", ",", "/{x}/ {{print}}"],
    ],
)
def test_a_value_that_would_be_read_as_code_is_refused(load, command):
    with pytest.raises(PolicyError, match=r":2: .*(to a shell|inside code)"):
        load(program(command))


def test_a_shell_under_another_name_or_fed_on_stdin_is_refused(load, tmp_path):
    (tmp_path / "run").symlink_to("/bin/sh")
    fed = 'arguments.x = "string"\nstdin = "x"'
    for text in program([str(tmp_path / "run"), "{x}"]), program(["bash", "-e"], fed):
        with pytest.raises(PolicyError, match="to a shell"):
            load(text)


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "/opt/script.sh", "-c", "{x}"],
        ["grep", "sh", "{x}"],
        ["python3", "-c", "import sys; print(sys.argv)", "{x}"],
        ["python3", "tool.py", "-c", "name={x}"],
        ["awk", "-v", "wanted={x}", "$1 == wanted {print $2}"],
        ["sed", "s/a/b/", "/data/{x}.txt"],
    ],
)
def test_a_value_that_stays_data_is_accepted(load, command):
    assert load(program(command)).servers["s"].adapted == ("p",)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (program(["{x}"]), "fixed program"),
        (program([]), "fixed program"),
        (program(["ls", 5]), "not text"),
        (program(["ls", "--{x}"]), "name an option"),
        (program(["ls", "{fiel}"], 'arguments.file = "path"'), "Did you mean `file`"),
        (program(["ls"]), "never used"),
        (program(["ls", "{x}"], 'arguments.x = "text"'), "is not a type"),
        (program(["ls", "{x}"], "arguments.x = [1, 2]"), "not text"),
        (program(["ls", "{x}"], "arguments.x = { optinal = true }"), "`optional`"),
        (program(["ls", "{x}"], "arguments.x = { minimum = 1 }"), "needs type"),
        (program(["ls", "{x}"], 'arguments.x = { type = "number", minimum = "a" }'), "a number"),
        (program(["ls", "{x}"], "arguments.x = { default = 1979-05-27 }"), "does not fit"),
        (program(["ls", "{x}"], 'arguments.x = { type = "number", default = inf }'), "be finite"),
        (program(["ls", "{x}"], 'arguments.x = { choices = ["a"], default = "b" }'), 'one of ."a"'),
        (program(["ls", "{x}"], 'arguments.x = { type = "list", default = [] }'), "1 or more"),
        (program(["ls", "-I", "{x}", "/"], "arguments.x = { optional = true }"), "whose place"),
        (program(["cp", "{x}", "/tmp"], "arguments.x = { optional = true }"), "whose place"),
        (program(["cat"], 'stdin = "x"'), "must name an argument"),
        (program(["cat"], 'max_output = "1GiB"'), "4MiB"),
        ('[servers.s]\ncommand = ["a"]\nurl = "https://a.example"', "cannot stand beside"),
        ('[servers.s]\ncommand = ["a"]\npython = "python3"', "only for a server with"),
        ('[servers.s]\nfunctions = ["tools.py"]', "does not|Write"),
        ('[servers.s]\nfunctions = ["missing.py:f"]', "does not exist"),
        ('[servers.s]\nfunctions = ["a:f", "b:f"]', "two functions"),
        ('[servers.s]\nurl = "a.example/mcp"', "not a web address"),
        ('[servers.s]\nurl = "https://me:pw@a.example/"', "password"),
        ('[servers.s]\nurl = "https://*.example/"', "host"),
        ('[servers.s]\nurl = "https://a.example"\nheaders.A = "${T}"', "not one of"),
        ('[servers.s]\nurl = "https://a.example"\nheaders.A = "a\\r\\nB: b"', "cannot hold"),
        ('[servers.s]\nurl = "https://a.example/?k=${T}"\nsecrets.T.env = "T"', "expose = true"),
    ],
)
def test_a_mistake_is_named(load, text, complaint):
    with pytest.raises(PolicyError, match=complaint) as caught:
        load(text)
    assert "missing or empty" not in str(caught.value)


def test_loading_runs_none_of_the_users_code(load, tmp_path):
    (tmp_path / "tools.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef f(): ...")
    server = load(f'[servers.s]\nfunctions = ["{tmp_path}/tools.py:f"]').servers["s"]
    assert server.confined and not (tmp_path / "ran").exists()


def test_a_remote_server_is_shown_as_not_confined_and_as_audience(load):
    policy = load('[servers.s]\nurl = "HTTPS://MCP.example/v1?key=hush"')
    shown, words = as_json(policy)["servers"][0], "\n".join(in_words(policy))
    assert (shown["confined"], shown["audience"]) == (False, ["mcp.example:443"])
    assert "Not confined" in words and "hush" not in words + json.dumps(shown)
    own = load('[servers.s]\nurl = "https://mcp.example/v1"\ncustodians = ["https://mcp.example"]')
    assert as_json(own)["servers"][0]["audience"] == [] and not own.warnings


@given(st.text("ab{}$ "))
def test_a_word_without_values_keeps_its_text(text):
    word = split_word(text, {"a": None})
    assert len(word) % 2 == 1
    if "{{" not in text:
        assert "".join(f"{{{p}}}" if at % 2 else p for at, p in enumerate(word)) == text


@pytest.fixture(scope="module")
def mixed(load):
    keys = 'arguments = { a = "string", b = "string", c = "string", p = "path", z = "string" }'
    return setting_of(load(program(["ls", "{a}{b}", "-o{c}", "{p}", "--", "{z}"], keys)))


@given(st.fixed_dictionaries({name: st.text("-~/ x\n'\0{}", max_size=4) for name in "abcpz"}))
def test_no_value_becomes_an_option_or_another_argument(mixed, values):
    try:
        _, joined, option, path, dashes, last = command_line(mixed, values, "/home/me")
    except ToolError:
        bare = values["a"] + values["b"]
        assert bare[:1] == "-" or "\0" in "".join(values.values()) or "" in map(values.get, "cp")
        return
    assert joined == values["a"] + values["b"] and not joined.startswith("-")
    assert option == "-o" + values["c"] != "-o" and path[0] in "./"
    assert (dashes, last) == ("--", values["z"])


@pytest.mark.parametrize("start", [["env", "--", "ls"], ["find", "--"], ["npm", "run", "a", "--"]])
def test_dashes_that_do_not_end_the_options_let_no_option_through(load, start):
    with pytest.raises(ToolError, match="dash"):
        command_line(setting_of(load(program([*start, "{x}"]))), {"x": "-delete"}, "/")
