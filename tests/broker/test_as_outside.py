"""Files behave as they do outside, and a server with no profile is one step from working."""

import json
import shutil
import sys

import pytest

from support.stage import HARMLESS, MARK, SECRET, delivered, each_identity, header
from support.unprivileged import hand_over

MOVER = """
import os
def move(old: str, new: str, within: str = "/") -> str:
    os.chdir(within)
    try:
        os.rename(old, new)
    except OSError as error:
        return error.strerror
    return "ok"
def write(path: str, text: str) -> str:
    with open(path, "w") as file:
        file.write(text)
    return "ok"
"""


def read(client, path):
    return client.call("files_read_file", {"path": str(path)})


def test_a_file_saved_by_rename_and_a_folder_made_again_are_seen(stage):
    notes, listed = stage.folder_named("notes"), stage.folder / "todo.txt"
    listed.write_text("old")
    servers = stage.server("files", read=[listed], write=[notes])
    stage.start(header("none") + servers + stage.custodian("mail", stage.decoy()))
    client = stage.client("a")
    assert read(client, listed).text == "old"
    for text in ("new", "newer"):
        (draft := stage.folder / "todo.txt~").write_text(text)
        draft.rename(listed)
        assert read(client, listed).text == text

    shutil.rmtree(notes)
    notes.mkdir()
    (notes / "mine.txt").write_text("mine")
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    client.call("files_write_file", {"path": str(notes / "saved.txt"), "text": SECRET})
    assert (notes / "saved.txt").read_text() == SECRET
    assert read(stage.client("b"), notes / "mine.txt").text == "mine"
    read(stage.client("c"), notes / "saved.txt")
    assert MARK not in stage.owners("b") and MARK in stage.owners("c"), "still file by file"


def test_a_listed_link_that_is_replaced_never_gives_the_old_text(stage):
    target, link = stage.folder_named("notes") / "a.txt", stage.folder / "link.txt"
    target.write_text("old")
    link.symlink_to(target)
    client = stage.start(header("none") + stage.server("files", read=[link])).client()
    assert read(client, link).text == "old"
    link.unlink()
    link.write_text("new")
    assert "restart the broker" in read(client, link).text
    stage.stop()
    assert read(stage.start().client(), link).text == "new"


def test_a_missing_folder_costs_only_itself_until_it_is_back(stage):
    notes, disk = stage.folder_named("notes"), stage.folder / "disk"
    (notes / "a.txt").write_text("here")
    servers = stage.server("files", write=[notes, disk]) + stage.server("lone", write=[disk])
    stage.start(
        header("none") + servers + stage.server("codeless", program=[disk / "code"], cwd=disk)
    )
    client = stage.client()
    assert read(client, notes / "a.txt").text == "here"
    lost = client.call("files_write_file", {"path": str(disk), "text": "x"})
    assert lost.is_error and not disk.exists()
    assert any(str(disk) in problem for problem in client.problems())
    checked = stage.cli("policy", "check")
    assert checked.returncode == 2 and str(disk) in checked.stderr

    disk.mkdir()
    (disk / "b.txt").write_text("back")
    assert read(client, disk / "b.txt").text == "back"
    assert client.call("lone_read_file", {"path": str(disk / "b.txt")}).text == "back"


@each_identity
def test_files_and_folders_move_between_listed_folders_with_their_labels(stage):
    here, there, fixed = map(stage.folder_named, ("here", "there", "fixed"))
    (stage.program / "mover.py").write_text(MOVER)
    (here / "album/deep").mkdir(parents=True)
    (here / "album/deep/run.sh").write_text("echo hi")
    (here / "album/deep/run.sh").chmod(0o750)
    (here / "album/link").symlink_to("deep/run.sh")
    (here / "repo/.git/hooks").mkdir(parents=True)
    (here / "repo/.git/HEAD").write_text("ref: refs/heads/main\n")
    (there / "full/inside").mkdir(parents=True)
    (fixed / "kept.txt").write_text("kept")
    mover = {
        "functions": [f"{stage.program}/mover.py:{name}" for name in ("move", "write")],
        "python": sys.executable,
        "read": [fixed],
    }
    table = "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in mover.items())
    stage.start(
        header("none")
        + f'[servers.mover]\n{table}write = ["{here}", "{there}"]\n'
        + stage.server("files", read=[there])
        + stage.custodian("mail", stage.decoy())
    )
    if stage.unprivileged:
        hand_over(stage.folder)
    writer, client = stage.client("writer"), stage.client("mover")

    def move(old, new, **more):
        return client.call("move", {"old": str(old), "new": str(new), **more}).text

    assert move("album/", "../there/album", within=str(here)) == "ok"
    assert (there / "album/link").read_text() == "echo hi" and not (here / "album").exists()
    assert (there / "album/deep/run.sh").stat().st_mode & 0o777 == 0o750
    assert move(there / "album", there / "photos") == "ok"

    (here / "photos").symlink_to(there / "photos")
    assert "No such file" in move(here / "absent", there / "absent")
    assert "Is a directory" in move(here / "photos", there / "full")
    assert "busy" in move(here / "repo", there / "repo"), "it holds protected paths"
    assert move(fixed / "kept.txt", there / "kept.txt") != "ok"
    assert sorted(path.name for path in there.iterdir()) == ["full", "photos"]
    assert sorted(path.name for path in here.iterdir()) == ["photos", "repo"]

    writer.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    writer.call("write", {"path": str(here / "saved.txt"), "text": SECRET})
    assert move(here / "saved.txt", there / "moved.txt") == "ok"
    assert read(stage.client("reader"), there / "moved.txt").text == SECRET
    assert MARK in stage.owners("reader")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_hosts_that_a_server_tried_are_accepted_with_one_command(stage, newline):
    web, notes = stage.decoy(), stage.folder_named("notes")
    servers = (
        stage.server("web", web)
        + "# Mine.\n"
        + stage.server("files", web, write=[notes], home=True)
    )
    stage.policy.write_bytes(f"\ufeff{header('none')}{servers}".replace("\n", newline).encode())
    client, host = stage.start().client(), f"127.0.0.1:{web.port}"
    refused = client.call("web_search", {"query": HARMLESS})
    assert refused.is_error and "flowseal hosts web" in refused.text and not web.heard
    assert f"--accept {host}" in stage.cli("hosts", "web").stdout
    assert stage.cli("hosts", "web", "--accept").returncode == 0
    assert delivered(web, lambda: client.call("web_search", {"query": HARMLESS}))
    assert json.loads(stage.cli("hosts", "web", "--json").stdout)["tried"] == []
    assert f"# Mine.{newline}".encode() in stage.policy.read_bytes()

    assert client.call("files_search", {"query": HARMLESS}).is_error
    assert f"--accept {host} --trust" in stage.cli("hosts", "files").stdout
    before, leaky = stage.policy.read_bytes(), stage.cli("hosts", "files", "--accept")
    assert leaky.returncode == 1 and str(notes) in leaky.stderr and "--trust" in leaky.stderr
    assert stage.policy.read_bytes() == before
    unnamed = stage.cli("hosts", "files", "--accept", "--trust")
    assert unnamed.returncode == 2 and host in unnamed.stderr
    assert stage.policy.read_bytes() == before
    assert stage.cli("hosts", "files", "--accept", "--trust", host).returncode == 0
    assert delivered(web, lambda: client.call("files_search", {"query": HARMLESS}))


def test_a_server_that_ends_at_once_for_want_of_a_host_shows_it(stage):
    port = stage.decoy().port
    code = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])))"
    servers = {
        "near": (["127.0.0.1", str(port)], "{}"),
        "named": (
            ["crm.internal", "1"],
            '{ PORT = "1", CRM_HOST = "crm.internal", CRM_PORT = "81" }',
        ),
    }
    tables = "".join(
        f"[servers.{name}]\nenv = {env}\n"
        f"command = {json.dumps([sys.executable, '-c', code, *words])}\n"
        for name, (words, env) in servers.items()
    )
    client = stage.start(header("none") + tables).client()
    client.list_tools()
    assert "flowseal hosts near" in str(client.problems())
    assert f"--accept 127.0.0.1:{port}" in stage.cli("hosts", "near").stdout
    assert "--accept crm.internal:81\n" in stage.cli("hosts", "named").stdout
    stage.stop()  # so that the name is never looked up
    assert stage.cli("hosts", "named", "--accept", "crm.internal:81", "nas.lan:80").returncode == 0
    assert not stage.cli("hosts", "near", "--accept").stderr, "no earlier warning is repeated"
    assert 'allow_private = ["crm.internal:81"]' in stage.policy.read_text()
