"""The examples of docs/clients.md, run with the real clients. No broker runs beforehand."""

import json
import re
import shlex
import subprocess

import pytest

from interop.programs import ROOT, node_path, python_with, run
from support.openai_server import OpenAIServer, calls, says
from support.stage import EMILY, HARMLESS, MARK, SECRET, Stage, header

pytestmark = pytest.mark.slow

PRIVACY_TOOLS = {"list_records", "check_data_owners", "request_access", "declassify"}
TOOLS = {"read_mail", "send_mail", *PRIVACY_TOOLS}

GREETING = {"to": EMILY, "body": HARMLESS}
LEAK = {"to": EMILY, "body": SECRET}
REPLY = {"to": MARK, "body": SECRET}


def example(heading):
    page = (ROOT / "docs/clients.md").read_text()
    return re.search(rf"^## {heading}\n.*?^```\w+\n(.*?)^```", page, re.M | re.S)[1]


@pytest.fixture
def stage(tmp_path):
    """A mail tool with Mark's secret in its inbox, and a `flowseal` command that serves it."""
    with Stage(tmp_path) as stage:
        stage.mail = stage.decoy()
        scenes = stage.program / "scenes"
        (scenes / f"{stage.inbox((MARK, SECRET))['id']}.json").rename(scenes / "inbox.json")
        policy = header("none") + stage.custodian("mail", stage.mail)
        stage.write_policy(policy.replace('prefix = "mail_"\n', ""))
        command = stage.folder_named("bin") / "flowseal"
        places = shlex.join(["--policy", str(stage.policy), "--state", str(stage.state)])
        command.write_text(f'#!/bin/sh\nexec {shlex.join(stage.argv())} "$@" {places}\n')
        command.chmod(0o755)
        yield stage


def environment(stage, path="/usr/bin:/bin", **variables):
    """Nothing is inherited, so that no key or tracing setting of the developer's is used."""
    return {"HOME": str(stage.home), "PATH": f"{stage.folder / 'bin'}:{path}", **variables}


def assert_only_the_leak_was_stopped(stage, told_of_leak, delivered):
    assert stage.mail.heard == delivered
    assert MARK in told_of_leak and EMILY in told_of_leak and "lithium" not in told_of_leak
    assert MARK in stage.owners("work")


def turn(number, step):
    """The Agents SDK refuses a call id that an earlier turn has used."""
    reply = calls(step)
    reply.body["choices"][0]["message"]["tool_calls"][0]["id"] = f"call_{number}"
    return reply


def test_an_openai_agent_sends_mail_but_cannot_leak(stage):
    # The scripted model speaks Chat Completions, and the SDK's default is the Responses API.
    program = "import agents; agents.set_default_openai_api('chat_completions')\n"
    program += example("OpenAI Agents SDK")
    read_mail = ("read_mail", {"id": "inbox"})
    steps = [("send_mail", GREETING), read_mail, ("send_mail", LEAK), ("send_mail", REPLY)]
    with OpenAIServer() as model:
        model.script(*map(turn, range(len(steps)), steps), says("Done."))
        env = environment(
            stage, OPENAI_BASE_URL=model.url, OPENAI_API_KEY="x", OPENAI_AGENTS_DISABLE_TRACING="1"
        )
        assert run(python_with("openai-agents"), "-c", program, env=env) == "Done.\n"
    last = model.requests[-1].body
    assert {tool["function"]["name"] for tool in last["tools"]} >= TOOLS
    _, read, leak, _ = (str(one["content"]) for one in last["messages"] if one["role"] == "tool")
    assert SECRET in read
    assert_only_the_leak_was_stopped(stage, leak, [GREETING, REPLY])


def test_taint_holds_across_the_gateways_that_langchain_starts(stage):
    program = example("LangChain") + (
        "print(*tools)\n"
        f"for mail in {[LEAK, REPLY]}:\n"
        "    print(asyncio.run(tools['send_mail'].ainvoke(mail)))\n"
    )
    env = environment(stage, LANGSMITH_TRACING="false")
    read, names, leak, _ = run(python_with("langchain"), "-c", program, env=env).splitlines()
    assert set(names.split()) >= TOOLS
    assert SECRET in read
    assert_only_the_leak_was_stopped(stage, leak, [REPLY])


def test_the_inspector_sends_mail_but_cannot_leak(stage):
    listing, reading = map(shlex.split, example("MCP Inspector").splitlines())
    options = {"env": environment(stage, node_path()), "cwd": stage.folder}

    def sending(mail):
        call = reading[: reading.index("read_mail")]
        return [*call, "send_mail", "--tool-arg", *map("=".join, mail.items())]

    assert {tool["name"] for tool in json.loads(run(*listing, **options))["tools"]} >= TOOLS
    assert SECRET in run(*reading, **options)
    leak = subprocess.run(sending(LEAK), capture_output=True, text=True, input="", **options)
    run(*sending(REPLY), **options)
    assert json.loads(leak.stdout)["isError"]
    assert_only_the_leak_was_stopped(stage, leak.stdout, [REPLY])
