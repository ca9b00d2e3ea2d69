"""Flow rule 6: only what changed holds anything, and it is inherited however it is read."""

import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from flowseal.broker.sessions.clearing import IDLE_SECONDS
from support.rig import eventually
from support.stage import MARK, ME, SECRET, Stage, header
from support.unprivileged import IDENTITIES

ITEM_RULES = """
[servers.NAME.tools.read_mail]
kind = "read"
item = "args.page"

[servers.NAME.tools.search]
kind = "read"

[servers.NAME.tools.send_mail]
kind = "write"
to = "args.to"
item = "args.page"
"""


class Scene(Stage):
    """With no declassifier nothing is ever cleared, so only the tracing keeps a reader clean."""

    def begin(self):
        self.notes = self.folder_named("notes")
        (self.notes / "old").mkdir()
        for name in ("a", "b", "old/c"):
            (self.notes / name).write_text(f"Nothing much in {name}.")
        self.sessions = 0
        return self.start(
            header("none")
            + self.custodian("mail", self.decoy())
            + self.custodian("wiki", self.decoy(), ITEM_RULES)
            + self.server("files", write=[self.notes])
        )

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def session(self, has_read_mail=False):
        self.sessions += 1
        client = self.client(f"s{self.sessions}")
        if has_read_mail:
            client.call("mail_read_mail", self.inbox((MARK, SECRET)))
        return client

    def do(self, client, tool, name, /, **arguments):
        return client.call(f"files_{tool}", {"path": str(self.notes / name), **arguments})

    def inherits(self, tool, name, client=None, **arguments):
        client = client or self.session()
        result = self.do(client, tool, name, **arguments)
        assert not result.is_error, result.text
        return holds_marks(client)


def holds_marks(client):
    return any(record.owner == MARK for record in client.list_records())


@pytest.fixture
def scene(tmp_path, request):
    with Scene(tmp_path, getattr(request, "param", IDENTITIES[0])) as scene:
        yield scene.begin()


@pytest.mark.parametrize("scene", IDENTITIES, indirect=True)
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_reading_leaves_nothing_and_writing_marks_one_file(scene, end):
    first = scene.session(has_read_mail=True)
    for name in ("a", "missing", "old/c"):
        scene.do(first, "read_file", name)
    scene.do(first, "write_file", "todo", text="buy milk")
    getattr(scene, end)()
    scene.start()
    for name in ("a", "b"):
        second = scene.session()
        scene.do(second, "read_file", name)
        assert len(second.list_records()) == 1
    assert scene.inherits("read_file", "todo")


@pytest.mark.parametrize("scene", IDENTITIES, indirect=True)
def test_an_idle_sandbox_is_not_blamed_for_what_others_do(scene):
    writer, bystander = scene.session(has_read_mail=True), scene.session()
    assert not scene.inherits("read_file", "a", bystander)
    time.sleep(0.3)
    scene.do(writer, "write_file", "note", text=SECRET)
    time.sleep(0.3)
    assert (scene.notes / "note").read_text() == SECRET
    (scene.notes / "b").write_text("The user's own edit.")
    assert not scene.inherits("read_file", "b", bystander)
    assert scene.inherits("read_file", "note", bystander)


def test_a_file_is_inherited_however_it_is_reached(scene):
    scene.do(scene.session(has_read_mail=True), "write_file", "old/note", text=SECRET)
    time.sleep(0.3)
    (scene.notes / "soft").symlink_to("old/note")
    os.link(scene.notes / "old/note", scene.notes / "hard")
    assert scene.inherits("read_file", "soft") and scene.inherits("read_file", "hard")
    assert scene.inherits("read_all", "")
    assert scene.inherits("list_folder", "old")
    scene.do(scene.session(), "copy_file", "old/note", to=str(scene.notes / "copy"))
    assert scene.inherits("read_file", "copy")
    assert not scene.inherits("read_file", "old/c")


def test_a_file_keeps_its_records_when_the_user_moves_or_rewrites_it(scene):
    scene.do(scene.session(has_read_mail=True), "write_file", "old/note", text=SECRET)
    time.sleep(0.3)
    (scene.notes / "old").rename(scene.notes / "new")
    assert scene.inherits("read_file", "new/note")
    (scene.notes / "new/note~").write_text(f"{SECRET} Edited.")
    (scene.notes / "new/note~").rename(scene.notes / "new/note")
    assert scene.inherits("read_file", "new/note")
    scene.stop()
    (scene.notes / "new/note").rename(scene.notes / "moved")
    scene.start()
    assert scene.inherits("read_file", "moved")
    assert not scene.inherits("read_file", "a")


def test_a_file_keeps_its_records_through_moves_that_are_too_quick_to_see(scene):
    scene.do(scene.session(has_read_mail=True), "write_file", "old/note", text=SECRET)
    time.sleep(0.3)
    with scene.paused():
        (scene.notes / "old").rename(scene.notes / "between")
        (scene.notes / "between").rename(scene.notes / "new")
    assert scene.inherits("read_file", "new/note")
    with scene.paused():
        os.renames(scene.notes / "new/note", scene.notes / "archive/2026/kept")
    assert scene.inherits("read_file", "archive/2026/kept")
    scene.stop()
    (scene.notes / "archive").rename(scene.notes / "attic")
    scene.start()
    assert scene.inherits("read_file", "attic/2026/kept")
    assert not scene.inherits("read_file", "a")


def test_a_clean_sessions_new_file_holds_nothing(scene):
    scene.do(scene.session(has_read_mail=True), "write_file", "note", text=SECRET)
    time.sleep(0.3)
    clean = scene.session()
    scene.do(clean, "write_file", "todo", text="buy milk")
    assert not scene.inherits("read_file", "todo") and not scene.inherits("read_file", "a", clean)


def test_no_record_is_lost_with_the_kernels_events(scene):
    scene.do(scene.session(has_read_mail=True), "write_file", "note", text=SECRET)
    time.sleep(0.3)
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with scene.paused():
        for _ in range(min(room, 100_000) // 2 + 1):
            (scene.notes / "a").read_bytes()
        (scene.notes / "note").rename(scene.notes / "moved")
    assert scene.inherits("read_file", "moved")
    assert not scene.inherits("read_file", "b")


def test_what_a_tool_does_between_calls_is_traced_too(scene):
    writer, reader = scene.session(has_read_mail=True), scene.session()
    scene.do(reader, "later", "late", tool="remember_file", seconds=0)
    scene.do(writer, "later", "late", tool="write_file", text=SECRET, seconds=0.5)
    eventually((scene.notes / "late").exists)
    time.sleep(0.5)
    assert "nothing" not in reader.call("files_recall").text
    assert holds_marks(reader)
    assert not scene.inherits("read_file", "a")


def test_a_crash_loses_no_record_that_a_tool_was_told_long_before_it_wrote(scene):
    writer = scene.session(has_read_mail=True)
    saved, door = scene.notes / "saved", scene.notes / "go"
    writer.call("files_remember", {"text": SECRET})
    scene.do(writer, "later", "saved", tool="save_memory", after=str(door), seconds=0)
    time.sleep(2 * IDLE_SECONDS)
    scene.process.send_signal(signal.SIGSTOP)
    door.touch()
    eventually(lambda: saved.exists() and saved.read_text())
    scene.kill()
    scene.start()
    assert scene.inherits("read_file", "saved") and not scene.inherits("read_file", "a")


@pytest.mark.parametrize("tool", ["map_file", "map_briefly"])
def test_a_file_that_stays_mapped_or_open_is_traced_too(scene, tool):
    writer, reader = scene.session(), scene.session()
    assert not scene.inherits(tool, "a", reader)
    scene.do(writer, tool, "a", text="x")
    writer.call("mail_read_mail", scene.inbox((MARK, SECRET)))
    scene.do(writer, tool, "a", text="gout")
    assert scene.inherits("read_file", "a")
    assert scene.inherits(tool, "a", reader)
    assert not scene.inherits("read_file", "b")


@pytest.mark.parametrize("way", ["link", "attribute", "new folder"])
def test_what_is_hidden_beside_a_files_content_is_inherited(scene, way):
    scene.do(scene.session(has_read_mail=True), "hide", "a", way=way, text=SECRET)
    reader = scene.session()
    assert scene.do(reader, "seek", "a", way=way).text == SECRET
    assert holds_marks(reader)


def test_a_folder_that_cannot_be_watched_holds_records_as_a_whole(scene):
    scene.notes.rename(scene.folder / "away")
    (scene.folder / "away").rename(scene.notes)
    scene.do(scene.session(has_read_mail=True), "write_file", "note", text=SECRET)
    assert scene.inherits("read_file", "a")


def test_a_custodian_holds_what_was_written_to_it_by_item(scene):
    def inherits(tool, **arguments):
        client = scene.session()
        client.call(tool, {**scene.scene("Nothing much."), **arguments})
        return holds_marks(client)

    writer = scene.session(has_read_mail=True)
    writer.call("wiki_search", {"query": SECRET})
    assert not inherits("wiki_search")
    writer.call("wiki_send_mail", {"to": ME, "page": "one", "text": SECRET})
    assert not inherits("wiki_read_mail", page="two")
    assert inherits("wiki_read_mail", page="one") and inherits("wiki_search")
    writer.call("wiki_send_mail", {"to": ME, "text": SECRET})
    assert inherits("wiki_read_mail", page="two")
