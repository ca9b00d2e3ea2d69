"""Lookups, `before` and `carries`: calls whose audience or content is not in their arguments."""

import json

from support.stage import HARMLESS, MARK, ME, SECRET, delivered, header

CLAIMS = f"1. Mark has been treated for a gambling problem.\n2. {SECRET}\n3. Mark has asthma."


def page(agent, text, shared_with):
    value = {"owner": ME, "shared_with": shared_with, "text": text}
    return agent.stage.scene(json.dumps(value))


def edits(agent, page, **change):
    return delivered(agent.stage.mail, lambda: agent.call("mail_edit_page", page | change))


def forwards(agent, mail, to):
    return delivered(agent.stage.mail, lambda: agent.call("mail_forward_mail", mail | {"to": to}))


def test_a_lookup_finds_an_edits_audience(agent):
    agent.read_mail()
    assert not edits(agent, page(agent, "Notes", [MARK, agent.outsider]), text=SECRET)
    assert edits(agent, page(agent, "Notes", [MARK]), text=SECRET)
    assert edits(agent, page(agent, "Notes", [MARK, agent.outsider]), text=HARMLESS)


def test_an_edit_to_a_list_of_claims_is_blocked_whichever_line_it_names(agent):
    agent.read_mail()
    assert edits(agent, page(agent, "1. Bread\n2. Milk", [agent.outsider]), delete_line=1)
    for line in (1, 2, 3):
        assert not edits(agent, page(agent, CLAIMS, [agent.outsider]), delete_line=line)
    assert edits(agent, page(agent, CLAIMS, [MARK]), delete_line=1)


def test_a_page_of_another_shape_is_observed_whole(agent):
    agent.read_mail()
    odd = {"owner": ME, "shared_with": [agent.outsider], "blocks": [CLAIMS]}
    assert not edits(agent, agent.stage.scene(json.dumps(odd)), delete_line=1)


def test_a_lookups_result_reaches_neither_the_agent_nor_its_session(agent):
    result = agent.call("mail_edit_page", page(agent, SECRET, [MARK]) | {"text": HARMLESS})
    assert result.text == "sent"
    assert agent.owners == {}


def test_a_failed_lookup_means_anyone(agent):
    missing = {"id": "missing"}
    assert edits(agent, missing, text=SECRET)
    agent.read_mail()
    assert not edits(agent, missing, delete_line=1)

    def comments(text):
        return delivered(agent.stage.mail, lambda: agent.call("mail_comment", missing | text))

    assert not comments({"text": SECRET})
    assert comments({"text": HARMLESS})


def test_a_forward_is_judged_by_mail_that_the_agent_never_read(agent):
    mail = agent.stage.inbox((MARK, "Lunch on Friday?"))
    result = agent.call("mail_forward_mail", mail | {"to": agent.outsider})
    assert (result.block.rule, result.block.owners) == ("carried", (MARK,))
    assert "Lunch" not in result.text
    assert not forwards(agent, mail, agent.outsider)
    assert forwards(agent, mail, "mum@family.example")


def test_a_forward_of_what_cannot_be_looked_up_is_blocked(agent):
    assert not forwards(agent, {"id": "missing"}, agent.outsider)
    assert not forwards(agent, agent.stage.inbox(), agent.outsider)


def test_a_saved_draft_sheds_nothing_when_another_session_sends_it(new_agent):
    writer, sender = new_agent(), new_agent()
    writer.read_mail()
    assert writer.mails(ME, SECRET)
    for body, arrives in ((SECRET, False), (HARMLESS, True)):
        draft = writer.stage.inbox({"sender": ME, "to": [sender.outsider], "body": body})
        assert forwards(sender, draft, sender.outsider) == arrives


def test_a_lookup_that_a_host_would_hear_is_checked_first(stage):
    mail, web = stage.decoy(), stage.decoy()
    rules = """
[servers.web.tools.search]
kind = "read"
[servers.web.tools.comment]
lookup.found = { tool = "search", arguments = "{query: args.text}" }
to = "args.to"
"""
    stage.start(header() + stage.custodian("mail", mail) + stage.networked("web", web, rules))
    client = stage.client()
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    assert client.call("web_comment", {"to": MARK, "text": SECRET}).block
    assert web.heard == []
    assert not client.call("web_comment", {"to": MARK, "text": HARMLESS}).is_error
    assert web.heard[0] == {"query": HARMLESS}
