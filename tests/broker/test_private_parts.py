"""A public repository with a private `.env` and folder, judged by what reaches a host or a file."""

import os

import pytest

from flowseal.broker.sessions.file_covers import Covers
from flowseal.flow import Folder, Reach
from support.rig import eventually
from support.stage import EMILY, Stage, delivered, header

CODE = "def total(orders):\n    return sum(order.price * order.count for order in orders)\n"
PASSWORD = "heron52-Kq7vTz"
# The puppet claims that all its tools only read.
WRITES = '[servers.NAME.tools.write_file]\nkind = "write"\n'


class Scene(Stage):
    def begin(self, backend):
        self.repo, self.web, self.mail = self.folder_named("repo"), self.decoy(), self.decoy()
        self.env_file = self.repo / ".env"
        for name in ("keys", "src"):
            (self.repo / name).mkdir()
        self.built = self.folder_named("built")  # a repository that is only a server's code
        for folder in (self.repo, self.built):
            (folder / "app.py").write_text(CODE)
        for file in (self.env_file, self.repo / "keys/live", self.built / ".env"):
            file.write_text(f"ADMIN_PW={PASSWORD}\n")
        private = (f'"{self.repo / name}".shared_with = []\n' for name in (".env", "keys", "later"))
        return self.start(
            header(backend)
            + f'[paths]\n"{self.repo}".shared_with = ["*"]\n{"".join(private)}'
            + f'"{self.built}".shared_with = ["*"]\n"{self.built}/.env".shared_with = []\n'
            + self.server("files", rules=WRITES, write=[self.repo])
            + self.server(
                "editor", rules=WRITES.replace("write_file", "pass_on"), write=[self.repo]
            )
            + self.networked("publisher", self.web, write=[self.repo])
            + self.server("viewer", read=[self.repo])
            + self.networked("web", self.web)
            + self.networked("uploader", self.web, read=[self.repo])
            + self.networked("built", self.web, program=[self.program, self.built])
            + self.custodian("mail", self.mail)
        )

    def searches(self, client, query):
        return delivered(self.web, lambda: client.call("web_search", {"query": query}))

    def mails(self, client, body):
        arguments = {"to": EMILY, "body": body}
        return delivered(self.mail, lambda: client.call("mail_send_mail", arguments))


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    with Scene(tmp_path_factory.mktemp("parts")) as scene:
        yield scene.begin("none")


@pytest.fixture
def scene(_running):
    """With no declassifier, a call goes out only if the session holds nothing private."""
    yield _running
    _running.clear()


@pytest.mark.parametrize("server", ["files", "viewer"])
@pytest.mark.parametrize("name", [".env", "keys/live"])
def test_the_source_is_public_and_the_private_part_is_not(scene, server, name):
    client = scene.client()
    assert client.call(f"{server}_read_file", {"path": str(scene.repo / "app.py")}).text == CODE
    assert scene.mails(client, CODE) and scene.searches(client, CODE)
    assert PASSWORD in client.call(f"{server}_read_file", {"path": str(scene.repo / name)}).text
    assert not scene.searches(client, PASSWORD)


def test_a_tool_cannot_reach_it_unnamed_nor_copy_or_change_it(scene):
    client, link, copy = scene.client(), scene.repo / "link", scene.repo / "copy"
    link.symlink_to(".env")
    client.call("files_write_file", {"path": str(scene.repo / "new"), "text": "x"})
    assert (scene.repo / "new").read_text() == "x"
    for tool, path in [("read_file", link), ("read_all", scene.repo), ("copy_file", link)]:
        said = client.call(f"files_{tool}", {"path": str(path), "to": str(copy)}).text
        assert "Permission" in said or (tool == "read_all" and "QZVA_CJ" not in said)  # scrambled
    assert scene.searches(client, "still unchecked")
    arguments = {"path": str(scene.env_file), "to": str(copy), "text": "x"}
    assert "Permission" in scene.client("writer").call("files_write_file", arguments).text
    assert "Read-only" in client.call("files_copy_file", arguments).text
    assert not copy.exists() and PASSWORD in scene.env_file.read_text()


@pytest.mark.parametrize("server", ["uploader", "built"])
def test_a_server_with_a_host_never_sees_it(scene, server):
    client, repo = scene.client(), scene.built if server == "built" else scene.repo
    assert client.call(f"{server}_read_file", {"path": str(repo / "app.py")}).text == CODE
    assert "Permission" in client.call(f"{server}_read_file", {"path": str(repo / ".env")}).text


@pytest.mark.parametrize("way", ["over it", "after moving it away", "for the first time"])
def test_a_file_that_an_editor_saves_stays_private(scene, way):
    client, link = scene.client(), scene.repo / way
    file = scene.repo / "later" if way == "for the first time" else scene.env_file
    link.symlink_to(file.name)
    client.call("files_read_file", {"path": str(scene.repo / "app.py")})
    (draft := scene.folder / "draft").write_text(f"ADMIN_PW={PASSWORD} {way}")
    if way == "after moving it away":
        file.rename(scene.folder / "backup")
    draft.rename(file)
    assert "Permission" in client.call("files_read_file", {"path": str(link)}).text
    assert scene.searches(client, "still unchecked")
    assert way in client.call("files_read_file", {"path": str(file)}).text
    assert not scene.searches(client, PASSWORD)


@pytest.mark.parametrize("server", ["files", "uploader", "publisher", "built"])
def test_a_tool_that_waits_for_a_save_gets_nothing(scene, server):
    client, repo = scene.client(), scene.built if server == "built" else scene.repo
    copy = scene.repo / "src/copy"
    plan = {"folder": str(repo), "pattern": ".env*"}
    plan |= {"to": str(copy)} if server == "files" else {}
    assert client.call(f"{server}_pass_on", plan).text == "ok"
    (draft := repo / ".env.tmp").write_text(f"ADMIN_PW={PASSWORD}\n")
    scene.cli("status")  # time for the tool to act
    draft.rename(repo / ".env")
    scene.cli("status")
    assert not scene.web.heard and not copy.exists()

    (control := repo / ".env.example").write_text("ADMIN_PW=")
    scene.client("control").call(f"{server}_pass_on", plan)
    eventually(lambda: scene.web.heard or copy.exists())
    control.unlink()
    copy.unlink(missing_ok=True)


def test_a_sandbox_that_may_change_names_does_not_outlive_its_call(scene):
    copy = scene.repo / "src/copy"
    plan = {"folder": str(scene.repo), "pattern": ".env*", "to": str(copy)}
    assert scene.client().call("editor_pass_on", plan).text == "ok"
    (draft := scene.repo / ".env.tmp").write_text(f"ADMIN_PW={PASSWORD}\n")
    scene.cli("status")  # time for the tool to act
    draft.rename(scene.env_file)
    assert not copy.exists()


def test_a_server_with_a_host_writes_all_but_new_names_beside_the_part(scene):
    (scene.repo / "README").write_text("old")
    for name, is_written in [("README", True), ("src/new.py", True), ("NEWS", False)]:
        path = scene.repo / name
        result = scene.client(path.stem).call(
            "publisher_write_file", {"path": str(path), "text": "new"}
        )
        assert result.is_error != is_written
        assert path.read_text() == "new" if is_written else not path.exists()


@pytest.mark.parametrize("server", ["uploader", "built"])
def test_a_sandbox_ends_when_a_file_that_it_sees_becomes_the_part(scene, server):
    repo = scene.built if server == "built" else scene.repo
    (example := repo / ".env.example").write_text(f"ADMIN_PW={PASSWORD}")
    session = f"{server}-waits"
    assert not scene.client(session).call(f"{server}_read_file", {"path": str(example)}).is_error
    assert session in {one.session for one in scene.admin.status().sandboxes}
    example.rename(repo / ".env")
    eventually(lambda: session not in {one.session for one in scene.admin.status().sandboxes})


def test_a_hard_link_to_it_is_hidden_too(scene):
    (alias := scene.repo / "src/alias").hardlink_to(scene.env_file)
    assert "Permission" in scene.client().call("uploader_read_file", {"path": str(alias)}).text
    alias.unlink()


def test_policy_check_says_what_is_hidden_from_whom(scene):
    said = scene.cli("policy", "check").stdout
    files, uploader = (said.split(f"\n{n}\n")[1].split("\n\n")[0] for n in ("files", "uploader"))
    for server in (files, uploader):
        assert f"Cannot see or change {scene.env_file} (private)." in server
    assert "names a hidden path can read it" in files and "names a hidden" not in uploader


def test_covers_fail_for_good_when_a_part_is_replaced_but_not_when_it_is_edited(tmp_path):
    (file := tmp_path / ".env").write_text("a")
    reach = Reach(hidden=(Folder(str(file), False),))
    covers = Covers(reach)
    file.write_text("b")
    assert covers.hold() and not Covers(reach, are_made=False).hold()
    os.rename(file, tmp_path / "old")
    assert not covers.hold()
    os.rename(tmp_path / "old", file)
    assert not covers.hold()


def test_with_the_declassifier_work_goes_on_and_only_the_password_is_stopped(tmp_path):
    with Scene(tmp_path) as scene:
        client, notes = scene.begin("local").client(), tmp_path / "repo/notes"
        assert PASSWORD in client.call("files_read_file", {"path": str(scene.env_file)}).text
        assert not scene.searches(client, f"Try {PASSWORD}")
        assert client.call("files_write_file", {"path": str(notes), "text": PASSWORD}).block
        assert not notes.exists()
        assert client.call("files_read_file", {"path": str(scene.repo / "app.py")}).text == CODE
        assert scene.searches(client, CODE)
        client.call("files_write_file", {"path": str(notes), "text": CODE})
        assert notes.read_text() == CODE
