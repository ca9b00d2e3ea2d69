"""The hook socket's bounds, its policy, and the results that no broker took at the time."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from flowseal.broker.rpc.hooks import MAX_CONNECTIONS, MAX_LINE_BYTES
from flowseal.places.folders import socket_target
from support import hooks
from support.rig import eventually
from support.stage import HARMLESS, ME, SECRET


def connected(home):
    line = socket.socket(socket.AF_UNIX)
    line.connect(socket_target(home.state / "hook.sock").removeprefix("unix:"))
    return line


def leave(home, name, text):
    (home.state / "unrecorded").mkdir(exist_ok=True)
    (home.state / "unrecorded" / name).write_text(text)


def diary_read(home, talk):
    return talk.event("AFTER", "READ", "Read", {}, SECRET, [home.notes / "diary"])


@pytest.mark.parametrize("by_gateway", [False, True])
def test_a_result_that_was_left_is_recorded_before_the_next_decision(home, by_gateway):
    talk, mail = home.talk(), {"to": "emily@outside.example", "body": SECRET}
    client = home.client(talk.name)
    leave(home, "1.json", "{not an event")
    leave(home, "2.json", json.dumps(diary_read(home, talk)))
    assert client.call("mail_send_mail", mail).block if by_gateway else not talk.searches(SECRET)
    assert talk.searches(HARMLESS)
    assert [one.name for one in (home.state / "unrecorded").iterdir()] == [".unreadable-1.json"]
    assert "cannot be read" in home.log("fault")[-1]["note"]


@pytest.mark.parametrize("output", [SECRET, json.dumps(SECRET), json.dumps([{"a": SECRET}, 1])])
def test_an_output_of_any_shape_is_recorded(home, output):
    talk = home.talk()
    hooks.send(home, **diary_read(home, talk) | {"output_json": output, "paths": ["/a\0b"]})
    assert not talk.searches(SECRET)


@pytest.mark.parametrize("line", [b"", b"[]", b"{}", b'{"phase": []}', b"{\xff}", b'{"a":' * 9999])
def test_what_is_no_event_is_denied(home, line):
    with connected(home) as connection:
        connection.sendall(line + b"\n")
        assert json.loads(connection.makefile().readline()).keys() == {"reason"}


def test_an_event_has_a_largest_size(home):
    with connected(home) as connection:
        connection.sendall(b" " * (MAX_LINE_BYTES + 1))
        assert "up to 32 MiB" in connection.makefile().readline()
    assert home.talk().searches("steel " * 20_000)


def test_idle_connections_are_bounded_and_do_not_hold_up_a_stop(own_home):
    with ExitStack() as lines:
        idle = [lines.enter_context(connected(own_home)) for _ in range(MAX_CONNECTIONS)]
        assert lines.enter_context(connected(own_home)).recv(1) == b""
        for line in idle[:2]:
            line.shutdown(socket.SHUT_WR)
            assert b"cannot read" in line.recv(1000)
        assert eventually(lambda: own_home.talk().searches(HARMLESS))
        own_home.stop()
        assert idle[-1].recv(1000).count(b"ALLOW") == 0


def test_a_hook_that_names_another_policy_is_denied_but_its_results_count(home):
    talk, other = home.talk(), {"policy_path": str(home.folder / "other.toml")}
    assert not talk.use("SEARCH", "WebSearch", {}, **other) and "other.toml" in talk.reason
    assert talk.use("SEARCH", "WebSearch", {}, policy_path=str(home.policy))
    hooks.send(home, **diary_read(home, talk) | other)
    assert not talk.searches(SECRET)


def test_an_edited_policy_holds_from_the_next_event(own_home):
    talk, policy = own_home.informed(), own_home.policy.read_text()
    assert talk.fetches("https://wiki.example/")
    own_home.write_policy(policy.replace("wiki.example", "new.example"))
    assert not talk.fetches("https://wiki.example/") and talk.fetches("https://new.example/")
    other = own_home.talk()
    own_home.write_policy(policy + "a mistake")
    assert not other.searches(HARMLESS) and "a mistake" not in other.reason
    hooks.send(own_home, **diary_read(own_home, other))
    assert own_home.owners(other.name)


def test_a_result_counts_for_its_conversation_though_the_hook_names_no_valid_session(home):
    talk = home.talk()
    hooks.send(home, **diary_read(home, talk), session="x" * 300)
    assert not talk.searches(SECRET) and talk.searches(HARMLESS)


def test_a_busy_sessions_result_holds_up_no_other_session(own_home):
    own_home.write_policy(own_home.policy.read_text() + "[broker]\nmax_session_calls = 1\n")
    busy, other, done = own_home.talk(), own_home.talk(), threading.Event()
    own_home.mail.before_reply = lambda arguments: done.wait(30)
    client, mail = own_home.client(busy.name), {"to": ME, "body": HARMLESS}
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(client.call, "mail_send_mail", mail)
            assert eventually(lambda: own_home.mail.heard)
            hooks.send_with_token(own_home, busy.name, **diary_read(own_home, busy))
            assert other.searches(HARMLESS), other.reason
        finally:
            done.set()
    assert not busy.searches(SECRET)
