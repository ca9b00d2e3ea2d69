"""A server is listed from its pins, and started only when it is needed."""

import pytest

from flowseal.broker.servers.catalog import LISTING_WAIT_SECONDS
from flowseal.frontends.client.values import CallRefused
from support.stage import header


def started(stage):
    return sorted(one.server for one in stage.admin.status().sandboxes)


def states(stage):
    return {one.name: one.state for one in stage.admin.status().servers}


def lists(client):
    asked = client.list_tools, client.list_prompts, client.list_resource_templates
    return [ask() for ask in (*asked, client.list_resources)]


def restarted(stage, policy=None):
    stage.stop()
    return stage.start(policy).client()


def test_every_list_is_as_it_was_and_only_a_call_starts_its_server(stage):
    policy = header("none") + stage.server("a", **{"env.LIST": "1"})
    policy += stage.server("files", write=[stage.folder_named("files")])
    policy += stage.networked("web", stage.decoy())
    before = lists(stage.start(policy).client())
    assert all(before)

    client = restarted(stage)
    assert lists(client) == before
    assert started(stage) == []
    assert set(states(stage).values()) == {"ready"}

    client.call("a_remember", {"text": "plum"})
    assert [one.name for one in client.list_resources()] == ["help", "plum"]
    assert started(stage) == ["a"]


def test_resources_that_could_be_data_are_asked_for(stage):
    files = stage.server("files", read=[stage.folder_named("files")], **{"env.LIST": "1"})
    stage.start(header("none") + files + stage.server("a")).client().list_tools()
    assert [one.name for one in restarted(stage).list_resources()] == ["help"]
    assert started(stage) == ["files"]
    assert stage.owners()


def test_a_new_server_a_changed_entry_and_changed_code_are_asked_at_once(stage):
    script = stage.program / "copy.py"
    script.write_text((stage.program / "server.py").read_text())
    policy = header("none") + stage.server("same")
    policy += stage.server("code").replace("server.py", "copy.py")
    stage.start(policy + stage.server("entry")).client().list_tools()

    script.write_text(script.read_text().replace('"crash"', '"smash"'))
    client = restarted(
        stage, policy + stage.server("entry", **{"env.X": "1"}) + stage.server("new")
    )
    names = {tool.name for tool in client.list_tools()}
    assert started(stage) == ["code", "entry", "new"]
    assert {"same_crash", "new_crash", "code_recall"} <= names
    assert not {"code_crash", "code_smash"} & names


def test_an_unseen_change_is_found_by_a_diff_and_stays_withheld_over_a_restart(stage):
    stage.start(header("none") + stage.server("a") + stage.server("b")).client().list_tools()
    stage.offer("a", recall="Changed.")
    restarted(stage)
    assert "Changed." in stage.cli("tools", "diff").stdout

    assert "a_recall" not in {tool.name for tool in restarted(stage).list_tools()}
    assert started(stage) == ["a"]
    assert stage.cli("tools", "accept", "a", "--yes").returncode == 0
    assert "Changed." in {tool.description for tool in restarted(stage).list_tools()}
    assert started(stage) == []


def test_a_new_tool_is_explained_when_it_is_the_first_to_be_called(stage):
    stage.start(header("none") + stage.server("a")).client().list_tools()
    stage.offer("a", extra="New.")
    with pytest.raises(CallRefused, match="flowseal tools accept a"):
        restarted(stage).call("a_extra")


def test_a_listed_server_that_no_longer_starts_is_reported_and_recovers(stage):
    (key := stage.folder / "key").write_text("a-key-of-some-length")
    keyed = stage.server("keyed", **{"secrets.KEY.file": key, "secrets.KEY.expose": True})
    stage.start(header("none") + stage.server("a") + keyed).client().list_tools()
    key.unlink()
    (broken := stage.program / "scenes/a.offer").write_text("{")

    client = restarted(stage)
    assert not [tool for tool in client.list_tools() if tool.name.startswith("keyed_")]
    assert states(stage) == {"a": "ready", "keyed": "failed"}
    assert client.call("a_recall").is_error
    assert states(stage)["a"] == "failed"
    broken.unlink()
    assert client.call("a_recall").text == "nothing"
    assert states(stage)["a"] == "ready"


def test_a_server_that_hangs_keeps_only_the_first_list_waiting(stage):
    hangs = stage.server("hangs", command=["sleep", "600"], **{"limits.start_seconds": 600})
    stage.start(header("none") + stage.server("a") + hangs).client().list_tools()
    assert "a_recall" in {tool.name for tool in restarted(stage).list_tools()}
    assert stage.admin.status().uptime_seconds < LISTING_WAIT_SECONDS
    assert states(stage) == {"a": "ready", "hangs": "starting"}
