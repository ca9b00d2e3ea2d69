"""What one person may use of a broker that others share."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue

import pytest

from flowseal import FlowsealError, UsageError
from flowseal.frontends.client.access import Access
from flowseal.frontends.client.link import Link
from flowseal.v1 import agent_pb2 as pb
from network.office import HELLO, in_conversation, outcome_of, refusal_of, running
from support.rig import eventually
from support.team import shared_postgres


def test_limits_hold_for_each_person_and_so_does_removal(tmp_path):
    people = 'allowed = ["*@example.org"]\ncalls_per_minute = 4\n'
    url, more = shared_postgres().new_database(), "[broker]\nmax_sessions = 2\n"
    with running(tmp_path, url, people=people, more=more) as office:
        ann, bob = office.newcomer(), office.newcomer()
        results = [ann.agent.call("mail_send_mail", HELLO) for _ in range(30)]
        refused = [one for one in results if "people.calls_per_minute" in one.text]
        assert refused
        assert 4 <= len(office.mail.heard) == len(results) - len(refused)
        assert ann.admin.list_sessions().sessions

        office.mail.clear()
        outcomes = [in_conversation(office, bob.token, x, "mail_send_mail", HELLO) for x in "aba"]
        assert [b"max_sessions" in one.result_json for one in outcomes] == [False, True, False]
        with pytest.raises(FlowsealError, match="max_sessions"):
            bob.sends(HELLO)
        assert len(office.mail.heard) == 2

        stays = office.afar.client(bob.token, "a")
        assert stays.list_tools()
        office.stage.write_policy(office.policy(f'allowed = ["{bob.address}"]\n') + "[oops")
        with pytest.raises(UsageError, match="edited policy was refused") as refusal:
            office.afar.client(bob.token, "a").list_tools()
        assert "oops" not in str(refusal.value) and "policy.toml" not in str(refusal.value)
        office.stage.write_policy(office.policy(f'allowed = ["{bob.address}"]\n'))
        office.stage.admin.reload()
        assert "may not use this broker" in eventually(lambda: refusal_of(ann.agent))
        assert outcome_of(stays) == "sent"
        assert len(office.mail.heard) == 3


def test_one_person_cannot_take_every_sandbox_or_push_out_anothers(tmp_path):
    url, finish = shared_postgres().new_database(), threading.Event()
    with running(tmp_path, url, more="[broker]\nmax_sandboxes = 4\n") as office:
        ann, bob, heard = office.newcomer(), office.newcomer(), office.mail.heard
        bob.reads()
        office.mail.before_reply = lambda _: finish.wait(60)
        agents = [office.afar.client(ann.token, name) for name in "abcd"]
        with ThreadPoolExecutor(4) as pool:
            calls = []
            for agent in agents:
                calls.append(pool.submit(agent.call, "mail_search", {"query": "a"}))
                eventually(lambda: len(heard) + sum(x.done() for x in calls) == len(calls), 60)
            try:
                assert not office.afar.client(bob.token, "new").call("mail_recall").is_error
            finally:
                finish.set()
            assert ["Your share" in x.result().text for x in calls] == [False, False, True, True]
        for name in "efgh":
            assert not office.afar.client(ann.token, name).call("mail_recall").is_error
        assert any(one.sandboxes for one in bob.admin.list_sessions().sessions)


def test_one_persons_large_calls_cannot_fill_the_brokers_memory(office, ann, bob):
    finish, large = threading.Event(), HELLO | {"body": "a" * (30 << 20)}
    office.mail.before_reply = lambda _: finish.wait(120)
    outcomes = SimpleQueue()
    with closing(Link(Access("work", remote=office.afar.remote(ann.token)))) as link:
        try:
            link.start(pb.METHOD_CALL_TOOL, "mail_send_mail", HELLO, lambda _: None, None)
            eventually(lambda: office.mail.heard)  # The others wait for this one.
            for _ in range(5):
                link.start(pb.METHOD_CALL_TOOL, "mail_send_mail", large, outcomes.put, None)
            assert b"128 MiB of calls" in outcomes.get(timeout=60).result_json
            assert outcomes.empty()
            assert bob.reads()
        finally:
            link.close()
            finish.set()
