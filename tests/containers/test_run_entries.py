"""What a `docker run` command line becomes. No registry is asked."""

import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.places.images import Reference
from flowseal.setup.importing.configs import Entry, Untakeable
from flowseal.setup.importing.docker import read_run, volume_of
from flowseal.setup.importing.drafting import draft_server
from flowseal.setup.importing.invocation import read_invocation

TOKEN = "ghp_" + "aB3dE6" * 6


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    (tmp_path / "notes").mkdir()
    return tmp_path


def draft(line, workspace=None, **env):
    command, *arguments = shlex.split(line)
    value = {"command": command, "args": arguments, "env": env}
    entry = Entry(("mcpServers",), "box", value, workspace, {}, False, Path.home() / "client.json")
    return draft_server("box", read_invocation(entry), [])


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("python", "docker.io/library/python"),
        ("mcp/fetch:1.2", "docker.io/mcp/fetch:1.2"),
        ("index.docker.io/mcp/fetch", "docker.io/mcp/fetch"),
        ("localhost:5000/x", "localhost:5000/x"),
        ("[::1]:5000/a/b_c:v1", "[::1]:5000/a/b_c:v1"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
    ],
)
def test_a_name_means_what_it_does_to_docker(written, name):
    assert Reference.parse(written).name == name == Reference.parse(name).name


@pytest.mark.parametrize(
    "option",
    [
        "-v ~/notes:/data:ro,z",
        "-v./notes:/data/:ro",
        "--volume=$HOME/notes:/data:ro",
        "--mount type=bind,src=~/notes,dst=/data,ro",
        "--mount=type=bind,target=/data,readonly=true,source=./notes",
    ],
)
def test_each_spelling_of_a_mount(home, option):
    table = draft(f"podman container run -it {option} some/image /data", home).table
    notes = str(home / "notes")
    assert (table["read"], table["write"], table["mounts"]) == ([notes], [], {"/data": notes})
    assert table["args"] == ["/data"]


def test_variables_come_only_from_the_options_and_tokens_become_secrets(home, monkeypatch):
    (home / "vars").write_bytes(f'\ufeff# x\r\nA="1"\r\n B=0\r\nAPI_KEY={TOKEN}\r\n'.encode())
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    options = (
        "-ie B=2 -eC --env-file ~/vars --env MY_TOKEN -e UNSET -e U=http://host.docker.internal:81"
    )
    made = draft(f"docker run {options} some/image", C="3", NOT_PASSED="4")
    assert made.table["env"] == {"A": '"1"', "B": "2", "C": "3", "U": "http://localhost:81"}
    assert made.tokens == {"API_KEY": TOKEN} and made.secrets["MY_TOKEN"]["env"] == "MY_TOKEN"
    assert "left out: UNSET" in " ".join(made.notes)


def test_a_database_on_this_machine_becomes_a_custodian():
    made = draft("docker run mcp/postgres postgresql://me:pw4321@host.docker.internal:5432/shop")
    assert made.table["profile"] == "postgres" and "@localhost:5432" in made.table["custodians"][0]
    assert [*made.tokens.values()] == ["pw4321"] and "pw4321" not in str(made.table)


def test_other_options_are_mapped_or_named():
    made = draft("docker run --rm -w /x --entrypoint sh -m 512m -u 0 -p 80:80 --init img -c true")
    assert [made.table[key] for key in ("cwd", "command", "args")] == ["/x", ["sh"], ["-c", "true"]]
    assert made.table["limits"] == {"memory": "512m"}
    assert "nothing like --user, --publish, so" in " ".join(made.notes)


@pytest.mark.parametrize(
    ("line", "profile"),
    [
        ("mcp/fetch", "fetch"),
        ("mirror.example/hub/mcp/time:1", "time"),
        ("notmcp/fetch", None),
        ("--network none mcp/fetch", None),
    ],
)
def test_a_known_image_gets_its_profile(line, profile):
    assert draft(f"docker run {line}").table.get("profile") == profile


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("run --privileged x", "--privileged asks for rights"),
        ("run --cap-add SYS_ADMIN x", "--cap-add"),
        ("run --device=/dev/fuse x", "--device"),
        ("run --pid host x", "--pid"),
        ("run --security-opt seccomp=unconfined x", "--security-opt"),
        ("run -v /var/run/docker.sock:/var/run/docker.sock x", "engine's socket"),
        ("run --mount type=bind,src=/run,dst=/r x", "engine's socket"),
        ("run -v /:/host:ro x", "engine's socket"),
        ("run -v /dev/null:/n x", "a device"),
        ("run -v ~/notes:/proc/x x", "nothing more can be mounted"),
        ("run -v ~/absent:/x:ro x", "does not exist"),
        ("run -d x", "detached"),
        ("run -i --rm", "no valid image"),
        ("compose up", "daemon"),
        ("-H tcp://other run x", "daemon"),
    ],
)
def test_what_reaches_beyond_a_sandbox_is_refused_with_the_reason(line, reason):
    with pytest.raises(Untakeable, match=reason):
        draft(f"docker {line}")


_WORDS = st.text('-=:,/"\0eivx.', max_size=8) | st.sampled_from(["-v", "--mount", "--privileged"])


@given(st.lists(_WORDS, max_size=6))
def test_any_command_line_is_read_or_refused(words):
    with suppress(Untakeable):
        run = read_run(["docker", "run", *words])
        assert words[len(words) - len(run.arguments) :] == run.arguments
        for option, text in run.options:
            if option in ("volume", "mount") and (volume := volume_of(option, text)):
                assert volume.target in text
