"""A question that one broker asks is answered at another, and allows one call at any."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from flowseal import FlowsealError
from support.stage import HARMLESS, SECRET


def waiting(broker, session):
    return [one for one in broker.admin.list_consents().calls if one.session == session]


def blocked(scene, client, to, body=SECRET):
    """Gives the question's id."""
    block = client.call("mail_send_mail", {"to": to, "body": body}).block
    assert block.question
    return block.question


def test_a_call_blocked_at_one_broker_is_allowed_at_the_other_and_made_once(pair):
    here, there, to = pair.a.client("once"), pair.b.client("once"), "once@outside.example"
    pair.reads(here)
    name = blocked(pair, here, to)
    assert waiting(pair.b, "once") == waiting(pair.a, "once") != []
    assert blocked(pair, there, to) == name
    assert pair.b.cli("consent", "approve", name).returncode == 0
    assert not pair.mails(here, to, f"{SECRET} ")
    assert pair.mails(here, to, SECRET)
    with pytest.raises(FlowsealError, match="no longer open"):
        pair.b.admin.answer_call(name, "allow")
    assert not pair.mails(there, to, SECRET)


def test_an_allowed_call_sent_to_both_brokers_at_once_arrives_once(pair):
    clients = [broker.client("race") for broker in pair.brokers] * 2
    pair.reads(clients[0])
    for number in range(4):
        mail = {"to": f"race@site{number}.example", "body": SECRET}
        pair.b.admin.answer_call(blocked(pair, clients[0], mail["to"]), "allow")
        with ThreadPoolExecutor(4) as pool:
            results = list(
                pool.map(lambda one, x: one.call("mail_send_mail", x), clients, [mail] * 4)
            )
        assert pair.mail.heard.count(mail) == sum(not one.is_error for one in results) == 1


def test_an_allowed_block_gives_back_the_retries_that_it_spent_at_both_brokers(pair):
    clients, to = [one.client("refund") for one in pair.brokers], "refund@outside.example"
    pair.reads(clients[0])
    [name] = {blocked(pair, clients[number % 2], to) for number in range(5)}
    assert not pair.mails(clients[0], to, HARMLESS)
    pair.b.admin.answer_call(name, "allow")
    assert pair.mails(clients[0], to, HARMLESS)
    assert (
        pair.a.sql("SELECT * FROM blocks JOIN sessions ON id = session WHERE name = 'refund'") == []
    )
