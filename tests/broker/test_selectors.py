"""Rules for services whose calls are not simply a recipient and a text."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from support.stage import EMILY, HARMLESS, MARK, ME, SECRET, Stage, delivered, header

RULES = """
[servers.chat.places]
team.shared_with = ["*@example.org"]
mine.shared_with = []
"0a1b2c3d-0000-4000-8000-00000000000f".shared_with = ["mark@example.org"]

[servers.chat.tools]
play = { kind = "read", format = "csv", owner = "user", place = "record.channel" }
comment = { kind = "write", place = "args.channel" }
send_mail = { kind = "write", to = "args.to", attaches = "args.files" }

[servers.chat.tools.unruled]
operation = "args.action"
cases.search.kind = "read"
cases.send = { kind = "write", to = "args.to" }
"""


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("chat")) as stage:
        stage.service = stage.decoy()
        notes, public = stage.folder_named("notes"), stage.folder_named("public")
        for file in (notes / "diary", public / "menu"):
            file.write_text("text")
        (public / "link").symlink_to(notes / "diary")
        shared = f'[paths."{public}"]\nshared_with = ["*"]\n'
        server = stage.custodian("chat", stage.service, RULES, read=[notes, public])
        yield stage.start(header(retries=20) + shared + server)


@pytest.fixture
def sends(chat):
    chat.agent = agent = chat.client()
    yield lambda tool, **given: delivered(chat.service, lambda: agent.call(f"chat_{tool}", given))
    chat.clear()


def test_stated_audiences_and_csv_rows(chat, sends):
    rows = f'user,channel,text\r\n{MARK},dm,"{SECRET}"\r\nann@example.org,team,"{HARMLESS}"\r\n'
    chat.agent.call("chat_play", chat.scene(rows))
    assert chat.owners() == {MARK: 1, "ann@example.org": 1}
    for channel in ("team", "unlisted", None):
        assert not sends("comment", channel=channel, text=SECRET)
    for channel in ("mine", "0A1B2C3D00004000800000000000000F"):
        assert sends("comment", channel=channel, text=SECRET)
    assert sends("comment", channel="team", text=HARMLESS)
    assert not sends("comment", channel="unlisted", text=HARMLESS)


def test_an_argument_picks_the_rule_and_any_other_value_has_none(chat, sends):
    chat.agent.call("chat_play", chat.scene(f'user,text\n{MARK},"{SECRET}"'))
    assert sends("unruled", action="search", text=SECRET)
    assert sends("unruled", action="send", to=MARK, text=SECRET)
    assert not sends("unruled", action="send", to=EMILY, text=SECRET)
    assert not sends("unruled", action="Search", text=SECRET)


def test_an_attached_file_is_as_private_as_its_folder(chat, sends):
    def attaches(name):
        return sends("send_mail", to=EMILY, files=[f"{chat.folder}/{name}"])

    assert attaches("public/menu")
    for name in ("notes/diary", "public/link", "public/../notes/diary", "public"):
        assert not attaches(name)
    diary = {"to": EMILY, "files": [str(chat.folder / "notes/diary")]}
    ids = chat.agent.call("chat_send_mail", diary).block.record_ids
    asked = chat.agent.call("request_access", {"record_ids": ids, "destination": EMILY})
    chat.admin.answer_consent(asked.structured_content["request_ids"][0], "approve")
    assert attaches("notes/diary")
    (chat.folder / "notes/diary").write_text("more text")
    assert not attaches("notes/diary")


def test_a_file_cannot_be_rewritten_while_it_is_being_attached(stage):
    decoy, notes = stage.decoy(), stage.folder_named("notes")
    mail = stage.custodian("chat", decoy, RULES, read=[notes])
    client = stage.start(header("none") + mail + stage.server("files", write=[notes])).client()
    write = {"path": str(notes / "a"), "text": HARMLESS}
    client.call("files_write_file", write)
    with ThreadPoolExecutor() as pool:
        swaps = []

        def try_to_swap(_):
            swaps.append(pool.submit(client.call, "files_write_file", write | {"text": SECRET}))
            wait(swaps, timeout=1)
            decoy.reply = (notes / "a").read_text()

        decoy.before_reply = try_to_swap
        assert client.call("chat_send_mail", {"to": ME, "files": [write["path"]]}).text == HARMLESS
        assert swaps[0].result().text == "ok"
