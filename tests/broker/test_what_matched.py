"""A block tells the operator what matched, and tells the agent and the log nothing of it."""

import json

from support.stage import MARK, ME, SECRET

SUBJECT = 'Kestrel "results"\x1b[2J'


def test_the_operator_alone_sees_the_source_and_the_words_until_they_are_erased(agent):
    stage = agent.stage
    agent.read_mail({"sender": MARK, "to": [ME], "subject": SUBJECT, "body": SECRET})
    leak = {"to": agent.outsider, "body": f"Between us: {SECRET}"}
    blocked = agent.call("mail_send_mail", leak)
    decision, [record] = blocked.block.decision_id, blocked.block.record_ids
    asked = agent.call("request_access", {"record_ids": [record], "destination": agent.outsider})

    [match] = json.loads(stage.cli("why", decision, "--json").stdout)["matches"]
    assert (match["id"], match["source"]) == (record, "inbox.read_mail")
    assert match["source_name"] == SUBJECT and SECRET[:-1] in match["matched_words"]
    [request] = json.loads(stage.cli("consent", "list", "--json").stdout)["requests"]
    [listed] = request["records"]
    assert listed.items() >= {**match, "matched_in": decision}.items()
    for command in (["why", decision], ["consent", "list"]):
        said = stage.cli(*command).stdout
        assert r'from inbox.read_mail "Kestrel \"results\"\u001b[2J"' in said
        assert "the call shared" in said and f'"{SECRET[:-1]}"' in said and "\x1b" not in said

    others = [blocked.text, asked.text, agent.call("list_records").text, str(stage.log())]
    for text in (*others, stage.output.read_text()):
        assert "Kestrel" not in text and "bipolar" not in text

    assert stage.cli("state", "erase", MARK).returncode == 0
    [match] = json.loads(stage.cli("why", decision, "--json").stdout)["matches"]
    assert (match["source_name"], match["matched_words"]) == ("", [])
    for file in stage.state.glob("state.db*"):
        assert b"Kestrel" not in file.read_bytes()


def test_a_file_is_named_by_its_path(agent):
    (file := agent.stage.notes / "mark.txt").write_text(SECRET)
    agent.call("files_read_file", {"path": str(file)})
    block = agent.call("web_search", {"query": SECRET}).block
    assert f'from files.read_file "{file}"' in agent.stage.cli("why", block.decision_id).stdout
