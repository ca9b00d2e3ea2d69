"""What a server saves under `~`, and which of its tools the agent is offered."""

import pytest

from flowseal import FlowsealError
from support.rig import eventually
from support.stage import EMILY, MARK, SECRET, delivered, each_identity, header


def saves(client, server, path, text):
    """A server starts in its home."""
    result = client.call(f"{server}_write_file", {"path": path, "text": text})
    assert not result.is_error, result.text


def reads(client, server, path):
    return client.call(f"{server}_read_file", {"path": path})


def mails(client, mail):
    return delivered(mail, lambda: client.call("mail_send_mail", {"to": EMILY, "body": "Hello"}))


def losses(stage):
    return [entry for entry in stage.log("denial") if entry["rule"] == "home"]


@each_identity
def test_a_kept_home_outlives_a_restart_with_its_labels(stage):
    mail, yours = stage.decoy(), stage.home / ".config/todo"
    yours.mkdir(parents=True)
    stage.start(
        header("none")
        + stage.custodian("mail", mail)
        + stage.custodian("inbox", stage.decoy())
        + stage.server("todo", home=True)
        + stage.server("kept", home=True, write=[yours])
        + stage.server("plain", write=[yours])
    )
    early, writer = stage.client("early"), stage.client("writer")
    early.call("todo_play", stage.scene("Six times seven is 42."))
    assert mails(early, mail)
    own = {"content": [{"type": "text", "text": "43"}], "_meta": {"ifc": {"confidentiality": "x"}}}
    (told := stage.client("told")).call("todo_play", stage.scene(own))
    assert not mails(told, mail), "its own label still tightens"

    writer.call("inbox_read_mail", stage.inbox((MARK, SECRET)))
    saves(writer, "todo", ".todo", SECRET)
    for server in ("kept", "plain"):
        saves(early, server, f".config/todo/{server}", "milk")
        assert (yours / server).read_text() == "milk"
    assert not losses(stage)
    saves(early, "plain", ".todo", "milk")
    [lost] = eventually(lambda: losses(stage))
    assert lost["server"] == "plain" and "home = true" in str(lost)

    stage.stop()
    reader = stage.start().client("reader")
    assert reads(reader, "todo", ".todo").text == SECRET
    assert MARK in stage.owners("reader") and not mails(reader, mail)
    assert reads(reader, "plain", ".todo").is_error


def test_a_home_is_kept_beside_hosts_but_never_handed_to_a_new_one(stage):
    web, files = stage.decoy(), stage.server("files", write=[stage.folder])
    client = stage.start(header("none") + stage.server("todo", home=True)).client()
    saves(client, "todo", ".todo", SECRET)
    accepted = stage.cli("hosts", "todo", "--accept", f"127.0.0.1:{web.port}")
    assert accepted.returncode == 0 and "What it saved before is in" in accepted.stderr
    stage.stop()

    stage.start(header("none") + stage.networked("todo", web, home=True) + files)
    client = stage.client("next")
    saves(client, "todo", "cache", "Rain on Friday.")
    stage.admin.reset_session("next")
    assert reads(stage.client("third"), "todo", "cache").text == "Rain on Friday."
    assert delivered(web, lambda: stage.client("third").call("todo_search", {"query": "rain"}))
    assert reads(stage.client("third"), "todo", ".todo").is_error
    [old], [new] = (list(stage.state.glob(f"servers/*/*/{name}")) for name in (".todo", "cache"))
    assert old.read_text() == SECRET and str(old.parent) in " ".join(stage.admin.status().warnings)
    stage.client("other").call("files_write_file", {"path": str(new), "text": SECRET})
    assert new.read_text() == "Rain on Friday."


def test_what_passes_through_a_mapped_file_in_a_home_keeps_its_label(stage):
    stage.start(
        header("none") + stage.custodian("inbox", stage.decoy()) + stage.server("todo", home=True)
    )
    writer, reader = stage.client("writer"), stage.client("reader")
    saves(writer, "todo", "db", "." * 200)
    writer.call("todo_map_file", {"path": "db", "text": ""})
    reader.call("todo_map_file", {"path": "db"})
    writer.call("inbox_read_mail", stage.inbox((MARK, SECRET)))
    writer.call("todo_map_file", {"path": "db", "text": SECRET})
    assert SECRET in reader.call("todo_map_file", {"path": "db"}).text
    assert MARK in stage.owners("reader")


def test_a_hidden_tool_is_neither_listed_nor_called_but_serves_lookups(stage):
    mail, home = stage.decoy(), stage.folder_named("its-home")
    stage.start(
        header("none", trusted=[EMILY])
        + stage.custodian("mail", mail, only=["*_mail"], hide=["READ*", "send_mail"])
        + stage.server("none", only=[], home=home)
    )
    client = stage.client()
    names = {tool.name for tool in client.list_tools() if tool.name.startswith(("mail", "none"))}
    assert names == {"mail_forward_mail"}
    with pytest.raises(FlowsealError, match="Unknown tool"):
        client.call("mail_send_mail", {"to": EMILY, "body": "Hello"})
    arguments = {"to": EMILY, **stage.inbox((MARK, SECRET))}
    assert delivered(mail, lambda: client.call("mail_forward_mail", arguments))
    assert len(mail.heard) == 1
