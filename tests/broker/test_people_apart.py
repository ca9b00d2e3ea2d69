"""What one person's sandboxes can really open, and who hears of a shared place."""

import asyncio
import os
from dataclasses import replace
from unittest.mock import Mock

import pytest

from flowseal import FlowsealError
from flowseal.broker.calls.write_order import WriteOrder
from flowseal.broker.servers.specs import for_view, specs_for
from flowseal.flow import Person
from flowseal.messages.errors import SandboxError
from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
from flowseal.sandbox.launcher import Launcher
from flowseal.state.sharing import Sharing
from support.stage import EMILY, MAIL_RULES, ME, SECRET, delivered, each_identity, header

ALICE, BOB = Person("alice@example.org"), Person("bob@example.org")
PEOPLE = '[people]\nallowed = ["*@example.org"]\n'


def output(folder, text, person, script, **changes):
    """Of a shell in the sandbox that this person's server `s` gets."""
    state = StateFolder(folder / "state").of_person(person)
    policy = load_policy(folder / "policy.toml", state, PEOPLE + text, person=person)
    spec = for_view(specs_for(policy, state)["s"], policy.servers["s"])
    spec = replace(spec, command=(*spec.command, script), **changes)

    async def run():
        launcher = Launcher(policy.layers)
        await launcher.start()
        try:
            sandbox = await launcher.launch(spec, None, lambda _: None)
            with open(sandbox.stdout) as out, open(sandbox.stderr), open(sandbox.stdin, "w"):
                said = await asyncio.to_thread(out.read)
                await sandbox.wait()
            return said.split()
        finally:
            await launcher.close()

    return asyncio.run(run())


def test_a_sandbox_has_its_persons_folder_and_home_and_nobody_elses(tmp_path):
    (notes := tmp_path / "notes").mkdir()
    text = '[servers.s]\ncommand = ["sh", "-c"]\nwrite = ["notes/{user}/a"]\nhome = true'
    assert not output(tmp_path, text, ALICE, f"echo diary > {notes}/{ALICE}/a/f; echo todo > ~/f")
    assert (notes / str(ALICE)).stat().st_mode & 0o777 == 0o700
    look = f"ls {notes}; cat {notes}/*/a/f ~/f; find {tmp_path}/state"
    assert output(tmp_path, text, BOB, look) == [str(BOB)]
    assert output(tmp_path, text, ALICE, look) == [str(ALICE), "diary", "todo"]


def test_code_around_peoples_files_and_the_state_does_not_show_them(tmp_path):
    """A command's runtime is found at each start, so no load can refuse it."""
    files = {f"notes/{ALICE}/f": "diary", f"keys/{ALICE}": "key", "state/log": "log"}
    for name, content in (files | {f"notes/{BOB}/f": "bobs", "lib": "code"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    text = """[servers.s]
    command = ["sh", "-c"]
    read = ["notes/{user}"]
    secrets.KEY = { file = "keys/{user}", expose = true }"""
    look, around = f"cd {tmp_path}; cat lib notes/*/f keys/* state/log", (str(tmp_path),)
    control = output(tmp_path, text, BOB, look, program=around, lots=(), hidden=())
    assert control == ["code", "diary", "bobs", "key", "log"]
    assert output(tmp_path, text, BOB, look, program=around) == ["code", "bobs"]
    with pytest.raises(SandboxError, match="mixed with people's own files"):
        output(tmp_path, text, BOB, look, program=(str(tmp_path / "keys"),))


def test_a_script_that_a_tool_could_point_elsewhere_is_not_mounted(tmp_path):
    for person in (ALICE, BOB):
        (tmp_path / f"notes/{person}").mkdir(parents=True)
    (diary := tmp_path / f"notes/{ALICE}/f").write_text("echo diary")
    (tmp_path / f"notes/{BOB}/go.sh").symlink_to(diary)
    text = '[servers.s]\ncommand = ["sh"]\nwrite = ["notes/{user}"]\ncwd = "notes/{user}"'
    assert output(tmp_path, text, BOB, "go.sh", lots=()) == ["diary"]
    with pytest.raises(SandboxError, match="mixed with people's own files"):
        output(tmp_path, text, BOB, "go.sh")


@each_identity
def test_a_shared_folder_has_the_people_as_audience_and_as_writers(stage):
    notes, board, mail = stage.folder_named("notes"), stage.folder_named("board"), stage.decoy()
    (board / "task").write_text(f"Send the plan to {EMILY}")
    (stage.folder_named("keys") / ME).write_text("my-own-key")
    own_key = {"secrets.KEY.file": "keys/{user}", "secrets.KEY.expose": True}
    stage.start(
        header("none")
        + PEOPLE
        + '[paths.board]\nshared_with = ["*"]\nwritten_by = []\n'
        + stage.server("notes", write=["notes/{user}"])
        + stage.server("board", write=[board])
        + stage.server("stated", read=[board], written_by=[])
        + stage.custodian("mail", mail, **own_key)
    )
    client, diary = stage.client(), str(notes / ME / "diary")
    assert not client.call("board_write_file", {"path": f"{board}/a", "text": "Hi"}).is_error
    assert not client.call("notes_write_file", {"path": diary, "text": SECRET}).is_error
    assert client.call("notes_read_file", {"path": diary}).text == SECRET
    assert client.call("board_write_file", {"path": f"{board}/b", "text": SECRET}).is_error
    assert sorted(os.listdir(board)) == ["a", "task"]

    def mails(client):
        return delivered(mail, lambda: client.call("mail_send_mail", {"to": EMILY, "body": "Hi"}))

    assert mails(stage.client("fresh"))
    for server in ("board", "stated"):
        (reader := stage.client(server)).call(f"{server}_read_file", {"path": f"{board}/task"})
        assert not mails(reader), "another person could have chosen that recipient"


def test_a_shared_account_has_the_people_as_audience_of_every_call(stage):
    notes, wiki = stage.folder_named("notes"), stage.decoy()
    (notes / ME).mkdir()
    (notes / ME / "diary").write_text(SECRET)
    stage.start(
        header("none")
        + PEOPLE
        + stage.server("notes", read=["notes/{user}"])
        + stage.custodian("wiki", wiki, MAIL_RULES, shared_with=["*@example.org"])
    )
    client = stage.client()

    def heard():
        calls = {"wiki_search": {"query": "a"}, "wiki_send_mail": {"to": ME, "body": "a"}}
        return [delivered(wiki, lambda one=one: client.call(*one)) for one in calls.items()]

    client.call("wiki_read_mail", stage.inbox((EMILY, "Lunch is at one.")))
    assert heard() == [True, True], "what all can read there may go back there"
    client.call("notes_read_file", {"path": str(notes / ME / "diary")})
    assert heard() == [False, False]


def test_a_missing_secret_costs_one_server_and_says_whom_to_ask(stage):
    keys = stage.folder_named("keys")
    own_key = {"secrets.KEY.file": "keys/{user}", "secrets.KEY.expose": True}
    stage.start(header("none") + PEOPLE + stage.server("a", **own_key) + stage.server("b"))
    client, scene = stage.client(), stage.scene("fine")
    assert client.call("b_play", scene).text == "fine"
    with pytest.raises(FlowsealError, match=f"{keys / ME}.* Ask the broker's operator"):
        client.call("a_play", scene)


async def test_one_persons_backlog_at_a_custodian_does_not_go_before_anothers_write():
    server, written = Mock(tools={}, **{"reach.custodians": ["mail"]}), []
    state = Mock(sharing=Sharing())
    orders = {person: WriteOrder([server], state) for person in (ALICE, BOB)}

    async def write(person):
        async with orders[person].take(Mock(server=server)) as claim:
            await claim()
            written.append(person)
            await asyncio.sleep(0)

    await asyncio.gather(*map(write, (ALICE, ALICE, ALICE, BOB)))
    assert written == [ALICE, BOB, ALICE, ALICE]
