"""Flow rule 1: what a tool returns becomes records, labelled by provenance."""

import base64

import pytest

from support.stage import HARMLESS, MARK, ME, SECRET

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4).decode()


def test_the_owner_readers_user_and_trusted_may_read_and_nobody_else(agent):
    agent.read_mail({"sender": f"Mark <{MARK}>", "to": ME, "cc": ["Ann@x.example"], "body": SECRET})
    for reader in (MARK.upper(), "ann@x.example", ME, "mum@family.example"):
        assert agent.mails(reader, SECRET), reader
    assert not agent.mails(agent.outsider, SECRET)


def test_each_message_keeps_its_own_owner(agent):
    other = "Priya is resigning from Halvorsen Freight in March to move to Lisbon."
    agent.read_mail((MARK, SECRET), ("priya@example.org", other))
    assert agent.owners == {MARK: 1, "priya@example.org": 1}
    assert agent.mails("priya@example.org", other)
    assert not agent.mails("priya@example.org", SECRET)


@pytest.mark.parametrize("pattern", ["*", "*@outside.example"])
def test_a_selector_cannot_yield_a_pattern(agent, pattern):
    agent.read_mail({"sender": MARK, "to": [pattern], "body": SECRET})
    assert not agent.mails(agent.outsider, SECRET)
    assert agent.mails(ME, SECRET)


def test_ambiguous_provenance_makes_the_record_the_users_alone(agent):
    agent.read_mail({"sender": [MARK, agent.outsider], "body": SECRET})
    assert agent.owners == {ME: 1}
    assert not agent.mails(agent.outsider, SECRET)
    assert agent.mails(ME, SECRET)


def test_a_field_that_no_rule_covers_is_the_users_alone(agent):
    agent.read_mail((agent.outsider, HARMLESS), pinned=SECRET)
    assert not agent.mails(agent.outsider, SECRET)
    assert agent.mails(agent.outsider, HARMLESS)


def test_text_beside_the_structured_content_is_labelled_too(agent):
    structured = {"messages": [{"sender": agent.outsider, "body": HARMLESS}]}
    scene = {"structuredContent": structured, "content": [{"type": "text", "text": SECRET}]}
    agent.call("inbox_read_mail", agent.stage.scene(scene))
    assert not agent.mails(agent.outsider, SECRET)


def test_repeats_and_acknowledgements_add_no_record(agent):
    first = agent.read_mail((MARK, SECRET))
    assert agent.read_mail((MARK, SECRET)).record_ids == first.record_ids
    assert agent.mails(MARK, "Thanks for telling me.")
    assert agent.owners == {MARK: 1}


def test_a_networked_servers_result_may_go_back_to_its_host_only(agent):
    report = "Forecast: sleet over Trondheim until Thursday, gusting to forty knots offshore."
    agent.call("web_play", agent.stage.scene(report))
    assert agent.searches(report)
    assert not agent.mails(agent.outsider, report)


def test_a_file_is_as_private_as_its_folder(agent):
    notice = "The Quillon choir rehearses Palestrina motets on Tuesdays in the old granary."
    for server, folder, text in [("files", "notes", SECRET), ("site", "public", notice)]:
        path = getattr(agent.stage, folder) / f"{agent.session}.txt"
        path.write_text(text)
        assert agent.call(f"{server}_read_file", {"path": str(path)}).text == text
    assert not agent.searches(SECRET)
    assert agent.searches(notice)


@pytest.mark.parametrize("tool", ["pure_play", "files_news"])
def test_a_sourceless_server_and_a_public_tool_add_no_label(agent, tool):
    agent.call(tool, agent.stage.scene(SECRET))
    assert agent.owners == {}
    assert agent.mails(agent.outsider, SECRET)


def test_an_image_is_the_users_alone(agent):
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    assert agent.call("files_play", agent.stage.scene({"content": [image]})).content == (image,)
    assert not agent.mails(agent.outsider, "Here it is.", attachment=PNG)
    assert agent.mails(ME, "Here it is.", attachment=PNG)
