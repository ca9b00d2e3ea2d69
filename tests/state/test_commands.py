"""The commands, as a user runs them with FLOWSEAL_DATABASE set."""

import json
import shlex
import socket
import subprocess

import pytest

from flowseal import Client, SessionRevoked
from flowseal.demo.own_broker import own_broker
from flowseal.flow import Content, Label, Person
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.log import Entry
from flowseal.state.tables import State
from support.rig import MODELS, Rig, eventually
from support.stage import EMILY, HARMLESS, MAIL_RULES, MARK, ME, SECRET, Stage, delivered, header
from support.team import PASSWORD, Postgres, shared_postgres, team
from support.workload import open_engine

ANN = "ann@example.org"
PEOPLE = '[people]\nallowed = ["*@example.org"]\n'


def said(rig, *words, code=0):
    done = rig.cli(*words)
    text = done.stdout + done.stderr
    assert done.returncode == code and PASSWORD not in text and "Traceback" not in text, text
    return text


def tables_in(url):
    query = "SELECT count(*) FROM pg_tables WHERE schemaname = 'flowseal'"
    return int(shared_postgres().ask(url, query))


@pytest.fixture
def stage(tmp_path, url):
    with Stage(tmp_path / "stage") as stage:
        stage.use_postgres(url)
        stage.mail, stage.notes = stage.decoy(), stage.folder_named("notes")
        servers = stage.custodian("mail", stage.mail) + stage.server("files", write=[stage.notes])
        stage.text = header("none") + servers
        stage.write_policy(stage.text)
        yield stage


@pytest.fixture
async def with_ann(tmp_path, url):
    """She has a session that holds a record, and a log."""
    folder = StateFolder(tmp_path / "anns host")
    async with await open_engine(folder, url) as database:
        state = await State(database, folder).of_person(ANN, folder)
        record = await state.records.add(Content(Label(Person(MARK)), SECRET), "mail.read")
        await state.sessions.add_taint(await state.sessions.open("hers"), [record])
        await state.log.add(Entry("block", "hers", "mail", "send", records=(f"r{record}",)))
        return await state.people.issue(ANN, approves=True, speaks=False)


def sends(stage, client, to=EMILY):
    return delivered(
        stage.mail, lambda: client.call("mail_send_mail", {"to": to, "body": HARMLESS})
    )


def test_before_any_broker_has_run_reports_say_so_and_make_nothing(stage, url):
    for words in (["audit"], ["audit", "verify"], ["why", "d1"], ["state", "withdraw"]):
        assert "No broker has used" in said(stage, *words, code=2)
    assert "No session" in said(stage, "session", "list")
    assert "has not run yet" in said(stage, "policy", "suggest", "mail", code=2)
    assert "no state" in said(stage, "state", "move", code=2)
    said(stage, "policy", "check")
    assert ", empty" in said(stage, "doctor")
    assert not tables_in(url)
    said(stage, "hosts", "files")  # It starts the broker, to see what the server tries.


@pytest.mark.parametrize(
    "words", ["audit", "session list", "session reset s", "doctor", "state withdraw"]
)
def test_with_the_database_away_a_command_says_so(stage, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{closed.getsockname()[1]}/team"
        stage.use_postgres(f"postgresql://team:{PASSWORD}@{where}")
        stage.env["FLOWSEAL_LEASE_SECONDS"] = "1"
        assert f"Cannot use the database {where}" in said(stage, *words.split(), code=1)


def test_an_empty_folder_reads_and_resets_what_a_live_broker_has(stage, url, tmp_path):
    client = stage.start().client("work")
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    assert not sends(stage, client)
    with Rig(tmp_path / "laptop") as laptop:
        laptop.use_postgres(url)
        laptop.write_policy(stage.text)
        block = json.loads(said(laptop, "audit", "--event", "block", "--jsonl"))["id"]
        assert "mail.read_mail" in said(laptop, "why", block)
        said(laptop, "audit", "report", page := tmp_path / "page.html")
        assert MARK in page.read_text() and MARK in said(laptop, "session", "list")
        assert "Nothing to suggest" in said(laptop, "policy", "suggest", "files")
        assert "brokers serving: 1" in said(laptop, "doctor")
        said(laptop, "session", "reset", "work")
    with pytest.raises(SessionRevoked):
        sends(stage, client)
    assert sends(stage, stage.client("work"))


def test_each_person_has_a_log_and_sessions_and_verify_checks_everybodys(stage, url, with_ann):
    hers = "--person", "Ann@Example.org"
    assert "hers" in said(stage, "audit", *hers) and "hers" not in said(stage, "audit")
    assert "hers" not in said(stage, "audit", "--person", ME)
    assert "mail.read" in said(stage, "why", "d1", *hers)
    for words in (["audit", *hers, "report"], ["audit", "report", *hers]):
        said(stage, *words, page := stage.folder / f"{words[1]}.html")
        assert "mail.send in hers" in page.read_text()
    assert "Nobody has signed in" in said(stage, "audit", "--person", "bob@example.org", code=2)
    assert "not one plain address" in said(stage, "audit", "--person", "", code=2)

    assert MARK in said(stage, "session", "list", *hers)
    assert "no session" in said(stage, "session", "reset", "hers", code=2)
    said(stage, "session", "reset", "hers", *hers)
    assert MARK not in said(stage, "session", "list", *hers)

    [chain] = json.loads(said(stage, "audit", "verify", "--json"))["people"]
    assert f"{ANN}: 2 entries are sound" in said(stage, "audit", "verify")
    said(stage, "audit", "verify", *hers, "--head", chain["head"])
    shared_postgres().ask(url, "UPDATE flowseal.all_log SET event = 'allow' WHERE id = 1")
    assert f"{ANN}: The log has been changed" in said(stage, "audit", "verify", code=1)


def test_status_names_the_database_and_says_when_it_is_away(tmp_path):
    with Postgres() as server, team(tmp_path, header("none"), url=server.new_database()) as (a, _):
        status = said(a, "status")
        assert f"Database: 127.0.0.1:{server.port}/" in status and "2 brokers share it" in status
        server.stop()
        away = said(a, "status", code=1)
        assert "cannot use its database" in away and f":{server.port}/" in away
        server.start()
        eventually(lambda: a.cli("status").returncode == 0)


def test_an_erasure_reaches_other_brokers_and_other_people(stage, url, with_ann, tmp_path):
    def copies():
        query = "SELECT count(*) FROM flowseal.all_records WHERE position('bipolar' IN text) > 0"
        return int(shared_postgres().ask(url, query))

    policy = header("none") + PEOPLE + stage.server("mail", rules=MAIL_RULES)
    stage.start(policy).client("work").call("mail_read_mail", stage.inbox((MARK, SECRET)))
    (log := StateFolder(stage.state).server_log("mail")).write_text(SECRET)
    with team(tmp_path, policy, 1, url) as [other]:
        assert copies() == 2
        told = said(other, "state", "erase", MARK)
        assert "write-ahead log" in told and "--everybody" in told and copies() == 1
        eventually(lambda: not log.exists())
        assert "Erased 1 " in said(other, "state", "erase", MARK, "--everybody") and not copies()
    assert stage.owners("work") == {MARK: 1}


def test_the_way_to_back_up_and_restore_keeps_labels_but_no_token_or_consent(stage, with_ann):
    def follow(line):
        program, *words = shlex.split(
            line.replace("$FLOWSEAL_DATABASE", stage.env["FLOWSEAL_DATABASE"])
        )
        subprocess.run([shared_postgres().program(program), *words], cwd=stage.folder, check=True)

    work, note = stage.start().client("work"), {"path": str(stage.notes / "n")}
    ids = work.call("mail_read_mail", stage.inbox((MARK, SECRET))).record_ids
    assert not work.call("files_write_file", {**note, "text": SECRET}).is_error
    stage.admin.answer_consent(work.request_access(ids, EMILY).request_ids[0], "approve")
    token, home = stage.admin.issue_token("work").token, homes.make(StateFolder(stage.state), 1)
    assert sends(stage, work)
    way = said(stage, "state", "backup", "FILE", code=2)
    assert way.strip() in said(stage, "state", "restore", "FILE", code=2)
    dump, restore, withdraw = (line for line in way.splitlines() if line.startswith(" "))
    follow(dump)
    assert "Stop them all" in said(stage, "state", "withdraw", code=1)
    stage.stop()

    url = stage.use_postgres()
    follow(restore)
    said(stage, *withdraw.split()[1:])
    stage.start()
    assert stage.owners("work") == {MARK: 1} and not sends(stage, stage.client("work"))
    with pytest.raises(SessionRevoked), Client(token=token, state=stage.state) as old:
        old.list_tools()
    assert shared_postgres().ask(url, "SELECT count(*) FROM flowseal.all_peoples_tokens") == "0"
    stage.client("new").call("files_read_file", note)
    assert MARK in stage.owners("new") and not home.exists()
    assert "restored" in said(stage, "audit") and "restored" in said(
        stage, "audit", "--person", ANN
    )
    said(stage, "audit", "verify")


def test_a_backup_of_sqlite_has_no_persons_token(tmp_path):
    with Rig(tmp_path) as rig:
        rig.start(header("none")).admin.issue_person_token(ME, seconds=600)
        said(rig, "state", "backup", "copy")
        rig.stop()
        assert rig.sql("SELECT 1 FROM peoples_tokens")
        said(rig, "state", "restore", "copy")
        assert not rig.sql("SELECT 1 FROM peoples_tokens")


def test_the_service_gets_the_database_from_a_file_and_not_from_its_unit(stage):
    steps = said(stage, "service", "install", "--user", "--into", stage.folder)
    unit, file = (
        (stage.folder / "flowseal.service").read_text(),
        stage.folder / "credentials/database.env",
    )
    assert f"EnvironmentFile={file}\n" in unit and str(file) in steps and PASSWORD not in unit


def test_a_broker_that_a_command_starts_has_the_database_but_no_tool_or_agent_does(stage, url):
    named = {"env_from.GIVEN": "FLOWSEAL_DATABASE", "env_from.USUAL": "FLOWSEAL_MODELS"}
    stage.write_policy(header("none") + stage.server("files", **named))
    assert str(MODELS) in said(stage, "call", "files_getenv", '{"name": "USUAL"}')
    assert tables_in(url)
    assert PASSWORD not in stage.client().call("files_getenv", {"name": "GIVEN"}).text
    project = stage.folder_named("project")
    assert "HOME=" in said(stage, "run", "--write", project, "--", "env")


def test_a_client_without_the_variable_does_not_begin_a_state_of_its_own(stage):
    (config := stage.home / ".claude.json").write_text("{}")
    assert "not given FLOWSEAL_DATABASE" in said(stage, "import", config, "--rewrite")
    assert not any(PASSWORD in file.read_text() for file in stage.home.rglob("*.json"))
    stage.start().stop()
    del stage.env["FLOWSEAL_DATABASE"]
    assert "start the broker yourself" in said(stage, "call", "--list", code=2)
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(stage.notes)}
    event |= {"tool_name": "WebFetch", "tool_input": {"url": "https://a.example"}}
    hooked = stage.cli("hook", "claude-code", stdin=json.dumps(event))
    assert '"deny"' in hooked.stdout
    event |= {"hook_event_name": "UserPromptSubmit", "prompt": "Hello."}
    hooked = stage.cli("hook", "claude-code", stdin=json.dumps(event))
    assert "start the broker yourself" in hooked.stdout + hooked.stderr
    assert not (stage.state / "state.db").exists()


def test_a_scratch_broker_keeps_out_of_the_database(url, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWSEAL_DATABASE", url)
    with own_broker(header("none")) as (_, folder):
        assert folder.database.exists() and not tables_in(url)
