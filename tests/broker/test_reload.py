"""A reload keeps the sandboxes that it does not change, and no others."""

import psutil

from support.stage import EMILY, HARMLESS, MAIL_RULES, MARK, SECRET, delivered, header


def remember(stage, client, server):
    """Puts something in the server's memory, and gives every server's process."""
    assert not client.call(f"{server}_remember", {"text": "plum"}).is_error
    running = stage.admin.status().sandboxes
    return {one.server: psutil.Process(one.pid) for one in running if one.session}


def alive(processes):
    return {server for server, process in processes.items() if process.is_running()}


def reload(stage, policy):
    stage.write_policy(policy)
    stage.admin.reload()


def test_only_the_sandboxes_that_an_edit_bears_on_are_ended(stage):
    web, notes, more = stage.decoy(), stage.folder_named("notes"), stage.folder_named("more")
    (key := stage.folder / "key").write_text("a-key-of-some-length")
    (notes / "token").write_text("another-key-of-some-length")
    (more / "code").mkdir()

    def secret(file):
        return {"secrets.KEY.file": file, "secrets.KEY.expose": True}

    same = header("none") + stage.networked("web", web) + stage.server("key", **secret(key))
    same += stage.server("own", write=[stage.folder_named("own")])
    same += stage.server("hidden", read=[notes]) + stage.server("protected", write=[more])
    before = stage.server("rules") + stage.server("env") + stage.networked("route", web)
    stage.start(same + before + stage.server("gone"))
    kept, ended = {"web", "own", "rules"}, {"key", "hidden", "protected", "env", "route"}
    clients = {server: stage.client(server) for server in (*kept, *ended, "gone")}
    for server, client in clients.items():
        processes = remember(stage, client, server)

    key.write_text("a-rotated-key-of-some-length")
    after = stage.server("rules", rules='tools.recall.kind = "read"\n')
    after += stage.server("env", **{"env.X": "1"}) + stage.server("route", web)
    after += stage.server("new", program=[stage.program, more / "code"], **secret(notes / "token"))
    reload(stage, same + after)
    assert alive(processes) == kept
    fresh = stage.client("fresh")
    assert not fresh.call("web_search").is_error
    assert {s for s in kept | ended if clients[s].call(f"{s}_recall").text != "nothing"} == kept

    reload(
        stage, (same + after).replace("[declassifier]", '[sandbox]\nebpf = "off"\n[declassifier]')
    )
    assert alive(processes) == set()
    assert clients["own"].call("own_recall").text == "nothing"


def test_a_refused_or_failed_edit_ends_nothing_and_an_erasure_everything(stage):
    stage.env["OTEL_BSP_MAX_QUEUE_SIZE"] = "100"  # less than a batch, so telemetry cannot start
    policy = header("none") + stage.server("a")
    client = stage.start(policy).client()
    processes = remember(stage, client, "a")
    failing = header("none") + '[broker]\ntelemetry = true\n[sandbox]\nebpf = "off"\n'
    for edit in ("trustd = []", failing + stage.server("b")):
        stage.write_policy(edit)
        assert stage.cli("reload").returncode == 2
        assert client.call("a_recall").text != "nothing"
    stage.write_policy(policy)
    assert alive(processes) == {"a"}
    stage.admin.erase_owner(MARK)
    assert alive(processes) == set()
    assert client.call("a_recall").text == "nothing"


def test_trust_and_rules_apply_to_the_next_call_of_a_kept_sandbox(stage):
    mail = stage.decoy()
    client = stage.start(header("none", trusted=[EMILY]) + stage.custodian("mail", mail)).client()
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    processes = remember(stage, stage.client("other"), "mail")

    def send():
        return delivered(mail, lambda: client.call("mail_send_mail", {"to": EMILY, "body": SECRET}))

    [pid] = (one.pid for one in stage.admin.status().sandboxes if one.session == "default")
    assert send()
    for trusted, rules, arrives in [
        ([], MAIL_RULES, False),
        ([EMILY], "", False),
        ([EMILY], MAIL_RULES, True),
    ]:
        reload(stage, header("none", trusted=trusted) + stage.custodian("mail", mail, rules))
        assert send() == arrives
    assert alive(processes) and psutil.pid_exists(pid)


def test_a_sandbox_that_holds_a_record_ends_when_its_host_is_no_longer_trusted(stage):
    web = stage.decoy()
    servers = stage.custodian("mail", stage.decoy()) + stage.networked("web", web)
    client = stage.start(header("none", trusted=[f"127.0.0.1:{web.port}"]) + servers).client()
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    told = remember(stage, client, "web")["web"]
    (other := stage.client("other")).call("web_remember", {"text": HARMLESS})
    reload(stage, header("none") + servers)
    assert not told.is_running()
    assert other.call("web_recall").text != "nothing"


def test_what_a_kept_sandbox_holds_still_follows_it_into_files(stage):
    notes = stage.folder_named("notes")
    policy = header("none") + stage.custodian("mail", stage.decoy())
    policy += stage.server("reader", read=[notes])
    client, reader = stage.start(policy).client(), stage.client("reader")
    reader.call("reader_recall")
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))

    # The reader's folder was not watched when it started, and the writer is told before a reload.
    policy += stage.server("writer", write=[notes])
    reload(stage, policy)
    client.call("writer_remember", {"text": SECRET})
    reload(stage, policy + stage.server("more"))
    client.call("writer_write_file", {"path": str(notes / "note"), "text": "x"})
    assert MARK not in stage.owners("reader")
    assert not reader.call("reader_read_file", {"path": str(notes / "note")}).is_error
    assert MARK in stage.owners("reader")


def test_a_policy_that_an_editor_replaces_is_hidden_from_a_tool_that_sees_its_folder(stage):
    stage.policy = stage.folder_named("project") / "policy.toml"
    policy = header("none") + stage.server("a", read=[stage.policy.parent])
    stage.env["FLOWSEAL_POLICY"] = str(stage.policy)
    client = stage.start(policy).client()
    client.call("a_recall")
    for _ in range(2):  # the second file may get the number of the first
        (draft := stage.policy.with_name("draft")).write_text(f"{policy}# marker\n")
        draft.replace(stage.policy)
    stage.admin.reload()
    assert "marker" not in client.call("a_read_file", {"path": str(stage.policy)}).text
