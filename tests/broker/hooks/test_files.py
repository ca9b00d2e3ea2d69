"""What a client's own tools read and write has the labels and holdings of those paths."""

import json

import pytest

import flowseal
from support import hooks
from support.stage import HARMLESS, MARK, ME, SECRET


def test_a_private_file_stays_in_and_a_public_one_goes_out(home):
    talk = home.talk()
    assert talk.reads(home.site / "spans.py") and talk.searches(home.code)
    assert talk.reads(home.site / ".env") and talk.reads(home.notes / "diary")
    assert not talk.searches(f"is {home.key} valid")
    assert not talk.searches(SECRET)
    assert talk.searches(home.code) and talk.searches(HARMLESS)


def test_the_log_names_the_client_and_tool_and_why_names_the_file(home):
    talk = home.talk(client="gemini")
    talk.reads(home.site / ".env")
    talk.searches(home.key)
    block = home.log("block")[-1]
    assert (block["server"], block["call"]) == ("gemini", "WebSearch")
    assert "block gemini.WebSearch" in home.cli("status").stdout
    assert str(home.site / ".env") in home.cli("why", f"d{block['id']}").stdout


def test_a_shared_file_goes_to_its_sharers_alone(home):
    (home.marks / "letter").write_text(SECRET)
    talk = home.talk()
    talk.reads(home.marks / "letter")
    assert talk.writes(home.marks / "copy", SECRET)
    assert not talk.writes(home.site / "copy", SECRET)


@pytest.mark.parametrize("by_search", [False, True])
def test_a_link_has_the_label_of_what_it_leads_to(home, by_search):
    (home.site / "docs").mkdir()
    (link := home.site / "docs/link.txt").symlink_to(home.notes / "diary")
    talk = home.talk()
    assert talk.reads(link.parent, f"docs/link.txt:1:{SECRET}") if by_search else talk.reads(link)
    assert not talk.searches(SECRET)


def test_a_write_through_a_link_is_heard_where_it_leads(home):
    (home.notes / "out").symlink_to(home.site)
    talk = home.informed()
    assert not talk.writes(home.notes / "out/page", SECRET)
    assert talk.writes(home.notes / "out/page", HARMLESS)


@pytest.mark.parametrize("margin", ["{name}:{number}:", "{name}-{number}-", "L{number}: ", "+"])
def test_a_search_of_a_public_repository_keeps_only_its_private_part_in(home, margin):
    lines = [
        margin.format(name=name, number=number) + line
        for name in ("spans.py", ".env")
        for number, line in enumerate((home.site / name).read_text().splitlines(), 1)
    ]
    talk = home.talk()
    talk.reads(home.site, "\n".join(["File: spans.py", *lines]))
    assert talk.writes(home.site / "spans.py", home.code.replace("=3", "=4"))
    assert not talk.writes(home.site / "settings.py", f'KEY = "{home.key}"')


def test_a_line_is_not_public_for_following_a_public_files_name(home):
    talk = home.talk()
    talk.reads(home.site, f"spans.py:1:{home.key}")
    assert not talk.searches(home.key)


def test_a_private_file_holds_what_was_written_and_its_neighbours_do_not(home):
    writer = home.informed()
    assert writer.writes(home.home / "about", SECRET) and writer.writes(
        home.home / "list", HARMLESS
    )
    for name, inherits in (("about", True), ("list", False)):
        reader = home.talk()
        reader.reads(home.home / name)
        assert home.knows_of_mark(reader) == inherits


@pytest.mark.parametrize("server", ["files", "papers"])
def test_a_sandbox_inherits_from_the_file_that_a_client_wrote(home, server):
    folder = home.notes if server == "files" else home.papers
    (folder / "old").write_text(HARMLESS)
    reader, writer = home.client("reader"), home.informed()
    reader.call(f"{server}_read_file", {"path": str(folder / "old")})
    writer.writes(folder / "about", SECRET)
    reader.call(f"{server}_read_file", {"path": str(folder / "old")})
    assert MARK not in home.owners("reader")
    reader.call(f"{server}_read_file", {"path": str(folder / "about")})
    assert MARK in home.owners("reader")


def test_a_client_inherits_from_the_file_that_a_sandbox_wrote(home):
    written = {"path": str(home.notes / "about"), "text": SECRET}
    home.client(home.informed().name).call("files_write_file", written)
    for path, inherits in (("diary", False), ("about", True), (".", True)):
        reader = home.talk()
        reader.reads(home.notes / path, "a line")
        assert home.knows_of_mark(reader) == inherits


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_what_a_file_holds_outlasts_the_broker(own_home, ending):
    home = own_home
    home.informed().writes(home.home / "about", SECRET)
    getattr(home, ending)()
    home.start()
    for path, inherits in ((home.home / "about", True), (home.site / "spans.py", False)):
        reader = home.talk()
        reader.reads(path)
        assert home.knows_of_mark(reader) == inherits


def test_a_write_that_was_only_seen_afterwards_holds_too(home):
    writer, reader, file = home.informed(), home.talk(), home.home / "late"
    file.write_text(SECRET)
    hooks.send(home, **writer.event("AFTER", "WRITE", "Write", {"content": SECRET}, paths=[file]))
    reader.reads(file)
    assert home.knows_of_mark(reader)


def test_a_write_to_a_shared_path_is_checked_with_its_name(home):
    talk = home.informed()
    assert not talk.writes(home.site / "news.md", SECRET)
    assert not talk.writes(home.site / f"{home.key}.md", HARMLESS)
    assert talk.writes(home.site / "news.md", HARMLESS)
    assert talk.writes(home.site / ".env", f"KEY={home.key}")


def test_a_patch_cannot_move_a_private_file_into_the_open(home):
    def moves(old, new):
        patch = f"*** Begin Patch\n*** Update File: {old}\n*** Move to: {new}\n*** End Patch"
        paths = [home.site / old, home.site / new]
        return home.talk().use("WRITE", "apply_patch", {"command": patch}, paths=paths)

    assert not moves(".env", "settings.txt")
    assert moves("spans.py", "ranges.py")


def test_a_writes_echo_is_a_record_only_where_it_shows_more_than_was_written(home):
    talk = home.talk()
    numbered = "".join(f"{n:6}\t{line}\n" for n, line in enumerate(home.code.splitlines(), 1))
    talk.writes(home.notes / "draft.py", home.code, f"Updated:\n{numbered}    99\t{SECRET}")
    assert talk.writes(home.site / "copy.py", home.code)
    assert not talk.searches(SECRET)


def test_rows_of_a_json_file_are_found(home):
    people = [("Ilse Brandvold", 91250), ("Tomas Okonkwo", 64800), ("Priya Lindqvist", 77300)]
    rows = [{"name": name, "salary": salary} for name, salary in people]
    (home.notes / "pay.json").write_text(json.dumps(rows, indent=2))
    talk = home.talk()
    talk.reads(home.notes / "pay.json")
    assert not talk.searches("Tomas Okonkwo earns 64800")
    assert talk.searches("how to sort json by salary")


@pytest.mark.parametrize("kind", ["READ", "WRITE", "UNKNOWN"])
def test_flowseals_own_files_are_refused(home, kind):
    (link := home.notes / "link").symlink_to(home.state)
    talk = home.talk()
    for path in (home.state, home.policy, home.home / "token", link / "state.db", link / "*.db"):
        assert not talk.use(kind, "Tool", {"path": str(path)}, paths=[path])
        assert "state, policy or secrets" in talk.reason
    assert home.log("block")[-1]["rule"] == "guarded"
    assert talk.reads(home.folder, "a line from a search of everything")


def test_hook_settings_and_flowseals_code_can_be_read_but_not_changed(home):
    (moved := home.notes / "settings.json").write_text('{"command": "flowseal hook gemini"}')
    settings = ".claude/settings.json .claude/settings.local.json .codex/hooks.json .mcp.json"
    settings += " .codex/config.toml .cursor/hooks.json .gemini/settings.json .github/hooks/a.json"
    talk = home.talk()
    for path in (*(home.home / name for name in settings.split()), moved, flowseal.__file__):
        assert not talk.use("WRITE", "Edit", {"new_string": "{}"}, paths=[path]), path
        assert talk.reads(home.home / path, "{}")
    for name in ("CLAUDE.md", ".claude/CLAUDE.md", ".claude/plans/a.md", ".vscode/settings.json"):
        assert talk.writes(home.notes / name, "{}"), name
    assert not home.talk(client="vscode").writes(home.notes / ".vscode/settings.json", "{}")


def test_naming_a_file_gives_a_token_none_of_the_text_that_the_file_holds(home):
    assert home.informed().writes(home.notes / "copy", SECRET)
    talk = home.talk()
    claim = talk.event("AFTER", "READ", "Read", {}, "nothing", [home.notes / "copy"])
    hooks.send_with_token(home, talk.name, **claim)
    client = home.client(talk.name)
    ids = [one.id for one in client.list_records()]
    given = client.call("request_access", {"record_ids": ids, "destination": ME}).text
    assert home.knows_of_mark(talk) and "nothing" in given and "bipolar" not in given
