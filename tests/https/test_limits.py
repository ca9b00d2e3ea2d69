"""One person, or one stranger, cannot use up the room of the others."""

import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from flowseal.frontends.gateway.https.door import IN_FLIGHT
from support.https import ALLOW, GREETING, LEAK, Chat, messages_in, new_site, request
from support.rig import eventually


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A broker with room for one person besides the user."""

    def people(site):
        return f"max_people = 1\ncalls_per_minute = 3\n{site.issuer.settings()}"

    with new_site(tmp_path_factory.mktemp("small"), 1, people) as site:
        yield site


@pytest.fixture(scope="module")
def tight(two_brokers):
    with two_brokers.hurried(
        HTTP_REQUESTS=("door", (4, 100)),
        LISTENERS=("door", (2, 100)),
        MEBIBYTES=("door", (2, 100)),
        LINKS=("door", (2, 100)),
        MAX_HANDSHAKES=("tls", 8),
        RECHECK_SECONDS=("endpoint", 0.2),
    ) as at:
        yield at


def head(chat, length, *more):
    lines = "POST /mcp HTTP/1.1", "Host: a.example", "Content-Type: application/json", *more
    lines += f"Authorization: Bearer {chat.token}", f"Mcp-Session-Id: {chat.id}"
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def is_closed(connection):
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_requests_in_flight_are_limited_for_each_person(site):
    chat, release = Chat(site, site.token(site.newcomer())), threading.Event()
    pings = [request("ping") for _ in range(IN_FLIGHT[0])]
    site.mail.before_reply = lambda _: release.wait(60)
    with ThreadPoolExecutor() as pool:
        pool.submit(chat.call, GREETING)
        eventually(lambda: site.mail.heard)
        refused, others = chat.post(pings), Chat(site, site.token(site.newcomer())).post(pings)
        release.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert others.status_code == chat.post(pings).status_code == 200


def test_open_requests_and_large_bodies_are_limited_for_each_person(site, tight):
    token, other = site.token(site.newcomer()), Chat(site, site.token(site.newcomer()), at=tight)
    chats = [Chat(site, token, at=tight) for _ in range(3)]
    assert chats[0].post(request("ping", {"x": "x" * (3 << 20)})).status_code == 429
    for _ in range(3):
        assert chats[0].post(request("ping", {"x": "x" * (1 << 20)})).status_code == 200
    with ExitStack() as streams:
        for chat, status in zip(chats, (200, 200, 429), strict=True):
            assert streams.enter_context(chat.stream()).status_code == status
        assert chats[0].post(request("ping")).status_code == 200
        for _ in range(2):
            bodiless = streams.enter_context(site.connect(tight))
            bodiless.sendall(head(chats[0], 10, "Expect: 100-continue"))
            assert bodiless.recv(12) == b"HTTP/1.1 100"
        assert chats[0].post(request("ping")).status_code == 429
        assert other.sends(GREETING)
    eventually(lambda: chats[0].post(request("ping")).status_code == 200)


def test_a_large_result_arrives_whole_and_an_oversized_request_is_refused(site):
    chat, text = Chat(site, site.token(site.newcomer())), "word " * 200_000
    result = chat.call({"name": "mail_read_mail", "arguments": site.stage.scene(text)})
    assert result["content"][0]["text"] == text
    connection = http.client.HTTPSConnection("127.0.0.1", site.ports[0], context=site.trust)
    headers = {"authorization": f"Bearer {chat.token}", "content-type": "application/json"}
    connection.request("POST", "/mcp", headers=headers | {"content-length": str(1 << 30)})
    assert "32 MiB" in json.load(connection.getresponse())["error"]["message"]
    connection.close()


def test_a_result_that_is_not_read_counts_against_its_person_alone(site, tight):
    chat, other = (Chat(site, site.token(site.newcomer()), at=tight) for _ in range(2))
    large = {"name": "mail_read_mail", "arguments": site.stage.scene("word " * 1_600_000)}
    body = json.dumps(request("tools/call", large)).encode()
    with site.connect(tight) as unread:
        unread.sendall(head(chat, len(body)) + body)
        eventually(lambda: chat.post(request("ping")).status_code == 429, 60)
        assert other.post(request("ping")).status_code == 200
    eventually(lambda: chat.post(request("ping")).status_code == 200)


def test_a_form_whose_client_hangs_up_gives_its_room_back(site):
    chat = Chat(site, site.token(site.newcomer(), approves=True))
    pings = [request("ping") for _ in range(IN_FLIGHT[0])]
    chat.call(site.inbox)
    with chat.stream(request("tools/call", LEAK)) as response:
        form = next(messages := messages_in(response))
        assert chat.post(pings).status_code == 429
        messages.close()
    eventually(lambda: chat.post(pings).status_code == 200)
    assert chat.answer(form, ALLOW) == 202 and site.mail.heard == []


def test_an_idle_link_makes_way_and_its_client_is_told_to_list_again(site, tight):
    token = site.token(site.newcomer())
    first = Chat(site, token, "/mcp/first", at=tight)
    with first.stream() as stream:
        for name in ("second", "third"):
            Chat(site, token, f"/mcp/{name}", at=tight)
        assert first.sends(GREETING)
        assert next(messages_in(stream))["method"].endswith("list_changed")


def test_a_stream_ends_with_its_credential(site, tight):
    admin, person = site.brokers[0].admin, site.newcomer()
    chat = Chat(site, admin.issue_person_token(person, seconds=600).token, at=tight)
    with chat.stream() as stream:
        admin.revoke_person_tokens(person)
        assert stream.status_code == 200 and list(messages_in(stream)) == []


def test_connections_that_never_shake_hands_keep_nobody_out(site, tight):
    with ExitStack() as stack:
        address = "127.0.0.1", site.ports[tight]
        silent = [stack.enter_context(socket.create_connection(address, 5)) for _ in range(40)]
        with site.connect(tight) as honest:
            honest.sendall(b"GET /mcp HTTP/1.1\r\nHost: a.example\r\n\r\n")
            assert honest.recv(12) == b"HTTP/1.1 401"
        assert all(map(is_closed, silent[:32]))


def test_a_slow_head_is_dropped_and_a_mere_listener_lets_its_person_be_put_away(small):
    patience = {"IDLE_SECONDS": ("door", 0.2), "FIRST_REQUEST_SECONDS": ("listener", 2)}
    with small.hurried(**patience) as at, small.connect(at) as slow:
        slow.sendall(b"POST /mcp HTTP/1.1\r\nHo")
        first = Chat(small, small.token(small.newcomer()), at=at)
        with first.stream():
            assert first.sends(GREETING)
            second = Chat(small, small.token(small.newcomer()), at=at)
            eventually(lambda: "result" in second.post(request("tools/list")).json(), 60)
        assert is_closed(slow)


def test_a_call_beyond_the_rate_is_not_made_and_says_when_to_try(small):
    chat = Chat(small, small.brokers[0].admin.issue_token("eager").token)
    assert chat.sends(GREETING)
    assert not all(chat.sends(GREETING) for _ in range(8))
    assert "calls_per_minute" in str([chat.call(GREETING) for _ in range(2)])
