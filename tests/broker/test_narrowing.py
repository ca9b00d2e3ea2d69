"""Consent for one host, on a server that can reach every public one. None of those is dialled."""

import pytest

from flowseal.messages.errors import FlowsealError
from support.rig import eventually
from support.stage import MARK, SECRET, delivered, each_identity, header

LOOKS_UP = """
[servers.NAME.tools.comment]
kind = "read"
lookup.page = { tool = "get_page", arguments = "{id: args.id}" }
[servers.NAME.tools.get_page]
kind = "read"
"""


@pytest.fixture
def client(stage):
    stage.site, stage.other = stage.decoy(), stage.decoy()
    hosts = ["*", *(f"127.0.0.1:{decoy.port}" for decoy in (stage.site, stage.other))]
    web = stage.server("web", stage.site, LOOKS_UP, network=hosts)
    client = stage.start(header("none") + stage.custodian("mail", stage.decoy()) + web).client()
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    return client


def url(decoy):
    return f"http://127.0.0.1:{decoy.port}/?q={SECRET}"


def fetches(stage, client, decoy):
    return delivered(stage.site, lambda: client.call("web_search", {"url": url(decoy)}))


def none_is_left(stage):
    return all(box.session == "" for box in stage.admin.status().sandboxes if box.server == "web")


def consent(stage, client):
    block = client.call("web_search", {"url": url(stage.site)}).block
    host = f"127.0.0.1:{stage.site.port}"
    assert f'destination="{host}"' in block.next_step
    client.call("request_access", {"record_ids": block.record_ids, "destination": host})
    stage.admin.answer_consent("c1", "approve")


def test_the_blocks_next_step_releases_the_call_to_that_host_until_it_is_revoked(stage, client):
    consent(stage, client)
    assert fetches(stage, client, stage.site)
    assert not fetches(stage, client, stage.other)
    both = {"url": url(stage.site), "also": url(stage.other)}
    assert client.call("web_search", both).block
    stage.admin.answer_consent("c1", "revoke")
    assert not fetches(stage, client, stage.site)


@each_identity
def test_the_tool_can_take_what_it_was_told_to_no_other_host_then_or_later(stage, client):
    consent(stage, client)
    result = client.call("web_dial", {"url": url(stage.site), "port": stage.other.port})
    assert stage.other.heard == []
    assert "can reach nothing else" in result.text
    eventually(lambda: none_is_left(stage))


def test_the_calls_lookups_are_held_to_the_same_host(stage, client):
    arguments = {"url": url(stage.site), **stage.scene("A page.")}
    assert client.call("web_comment", arguments).block
    consent(stage, client)
    # The lookup was made, and its result may repeat what it was told, so that needs consent too.
    looked_up = client.call("web_comment", arguments).block.record_ids
    host = f"127.0.0.1:{stage.site.port}"
    client.call("request_access", {"record_ids": looked_up, "destination": host})
    stage.admin.answer_consent("c2", "approve")
    assert delivered(stage.site, lambda: client.call("web_comment", arguments))


def test_the_sandbox_ends_when_the_call_is_not_made_after_all(stage, client):
    consent(stage, client)
    stage.offer("web", search="A changed description.")
    with pytest.raises(FlowsealError, match="withheld"):
        fetches(stage, client, stage.site)
    eventually(lambda: none_is_left(stage))


def test_a_call_that_is_allowed_once_is_held_to_the_host_that_the_question_named(stage, client):
    def allow():
        [call] = stage.admin.list_consents().calls
        assert f"Who would hear: 127.0.0.1:{stage.site.port}\n" in call.question
        stage.admin.answer_call(call.id, "allow")

    stray = {"url": url(stage.site), "port": stage.other.port}
    assert client.call("web_dial", stray).block
    allow()
    assert "can reach nothing else" in client.call("web_dial", stray).text
    assert stage.other.heard == []
    assert not fetches(stage, client, stage.site)
    allow()
    assert fetches(stage, client, stage.site) and not fetches(stage, client, stage.site)
