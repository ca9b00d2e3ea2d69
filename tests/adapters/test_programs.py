"""Command-line programs as tools, in real sandboxes."""

import asyncio
import json
import sys
from contextlib import suppress

import psutil
import pytest

from flowseal import AsyncClient
from support.rig import Rig, eventually, toml
from support.stage import MARK, Decoy, delivered, header

SHOW = "import json, sys; print(json.dumps(sys.argv[1:]))"
SEND = """#!/usr/bin/env python3
import json, socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as peer:
    peer.sendall(json.dumps(sys.argv[2:]).encode() + b"\\n")
    print(peer.recv(99).decode())
"""
POLICY = """
[servers.text]
read = ["~/notes"]
[servers.text.programs.count_words]
description = "Counts words."
command = ["wc", "-w", "--", "{file}"]
arguments.file = "path"
[servers.text.programs.show]
command = [PYTHON, "-c", SHOW, "{loud}", ["-n", "{n}"], "--by={by}", ["-e", "{all}"], "{word}"]
arguments.loud = { flag = "-v" }
arguments.n = { type = "integer", maximum = 9, optional = true }
arguments.by = { choices = ["name", "size"], default = "name" }
arguments.all = { type = "list", items = "number", optional = true }
arguments.word = "string"
[servers.text.programs.search]
command = ["grep", "--", "{pattern}"]
arguments = { pattern = "string", text = "string" }
stdin = "text"
exit_codes = [0, 1]
[servers.text.programs.flood]
command = ["head", "-c", "9000000", "/dev/zero"]
max_output = "1KiB"
[servers.text.programs.nap]
command = ["sleep", "86.399"]
[servers.text.programs.leave_a_child]
command = ["sh", "-c", "sleep 86 & echo done"]
[servers.text.programs.inbox]
command = ["cat", "~/notes/inbox.json"]
[servers.text.tools.inbox]
owner = "sender"

[servers.hasty]
limits.call_seconds = 4
programs.dawdle.command = ["sh", "-c", "echo so far; sleep 86"]

[servers.post]
custodians = ["tcp://127.0.0.1:PORT"]
tools.send = { kind = "write", to = "args.to" }
[servers.post.programs.send]
command = ["~/send", "PORT", "{to}", "{text}"]
arguments = { to = "string", text = "string" }
"""


@pytest.fixture(scope="module")
def decoy():
    decoy = Decoy()
    yield decoy
    decoy.close()


@pytest.fixture(scope="module")
def rig(tmp_path_factory, decoy):
    with Rig(tmp_path_factory.mktemp("programs")) as rig:
        (rig.home / "notes").mkdir()
        (rig.home / "notes/a b.txt").write_text("one two three")
        (rig.home / "notes/inbox.json").write_text(json.dumps({"sender": MARK, "body": "4471"}))
        (rig.home / "unlisted.txt").write_text("not for tools")
        (rig.home / "send").write_text(SEND)
        (rig.home / "send").chmod(0o755)
        policy = POLICY.replace("PYTHON", toml(sys.executable)).replace("SHOW", toml(SHOW))
        yield rig.start(header("none") + policy.replace("PORT", str(decoy.port)))


@pytest.fixture(scope="module")
def client(rig):
    return rig.client()


def test_a_program_reads_its_own_paths_and_no_others(client):
    assert client.call("count_words", {"file": "~/notes/a b.txt"}).text.startswith("3 ")
    refused = client.call("count_words", {"file": "~/unlisted.txt"})
    assert refused.is_error and "status 1" in refused.text and "No such file" in refused.text
    tool = next(tool for tool in client.list_tools() if tool.name == "count_words")
    assert (tool.description, tool.input_schema["required"]) == ("Counts words.", ["file"])


def test_values_arrive_as_they_were_given(client):
    word = "a b; $(id) `id` '\"\n{n} é"
    assert json.loads(client.call("show", {"word": word, "n": None}).text) == ["--by=name", word]
    full = {"loud": True, "n": 3.0, "by": "size", "all": [1e-7, 2], "word": ""}
    line = ["-v", "-n", "3", "--by=size", "-e", "0.0000001", "-e", "2", ""]
    assert json.loads(client.call("show", full).text) == line


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"word": "--help"}, "dash"),
        ({"word": "a", "n": -1}, "dash"),
        ({"word": "a", "n": True}, "whole number"),
        ({"word": "a", "n": 10}, "at most 9"),
        ({"word": "a", "by": "age"}, "one of"),
        ({"word": ["a", "b"]}, "must be text"),
        ({"word": "a\0b"}, "NUL"),
        ({"word": "a" * 200_000}, "too long"),
        ({"word": "a", "other": 1}, "no argument `other`"),
        ({}, "`word` is missing"),
    ],
)
def test_a_bad_value_is_a_tool_error(client, arguments, complaint):
    result = client.call("show", arguments)
    assert result.is_error and complaint in result.text


def test_stdin_comes_from_an_argument_and_listed_statuses_succeed(client):
    text = "a\n" * 200_000 + "-b\n"
    assert client.call("search", {"pattern": "-b", "text": text}).text == "-b\n"
    assert not client.call("search", {"pattern": "z", "text": ""}).is_error


def test_a_program_is_ended_at_its_limits_and_its_output_kept(client):
    flood, slow = client.call("flood", {}), client.call("dawdle", {})
    assert flood.is_error and "max_output" in flood.text and flood.text.count("\0") == 1024
    assert slow.is_error and "call_seconds" in slow.text and "so far" in slow.text
    assert client.call("leave_a_child", {}).text == "done\n"


def test_cancelling_ends_the_program(rig):
    def napping():
        for child in psutil.Process(rig.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if child.cmdline()[1:] == ["86.399"]:
                    return True
        return False

    async def cancel():
        async with AsyncClient("default", rig.policy, rig.state) as client:
            call = asyncio.create_task(client.call("nap", {}))
            await asyncio.to_thread(eventually, napping)
            call.cancel()
            await asyncio.to_thread(eventually, lambda: not napping())

    asyncio.run(cancel())


def test_tool_rules_label_a_programs_output_and_guard_its_sends(rig, decoy):
    client = rig.client("mail")
    client.call("inbox", {})
    assert delivered(decoy, lambda: client.call("send", {"to": MARK, "text": "4471"}))
    assert not delivered(
        decoy, lambda: client.call("send", {"to": "eve@x.example", "text": "4471"})
    )
