"""What one person can make the broker hold. Each test sends a few hundred MiB at most."""

import json
import socket
import ssl
import threading
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue

import pytest

from flowseal import FlowsealError
from flowseal.broker.network.memory import MAX_READING, MAX_STREAMS
from flowseal.v1 import agent_pb2 as pb
from flowseal.v1.agent_pb2_grpc import AgentStub
from support.afar import Afar
from support.rig import eventually
from support.stage import EMILY, HARMLESS, ME, Stage, header

HELLO = {"to": EMILY, "body": HARMLESS}
NOTE = {"to": ME, "body": HARMLESS}
DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8


@pytest.fixture
def scene(tmp_path):
    with Stage(tmp_path) as stage, Afar(tmp_path) as afar:
        mail = stage.decoy()
        stage.start(header("none") + stage.custodian("mail", mail), *afar.options)
        yield stage, afar, mail, stage.admin.issue_token("work").token


class HalfSender:
    """An HTTP/2 client that keeps to flow control, and never finishes its message.

    Given a `whole` one, it sends that, and gives no room for more than the start of the reply.
    """

    def __init__(self, afar, token, method, whole=b""):
        context = ssl.create_default_context(cafile=afar.authority.ca_file)
        context.set_alpn_protocols(["h2"])
        plain = socket.create_connection(("127.0.0.1", afar.port), 60)
        self._socket = context.wrap_socket(plain, server_hostname="127.0.0.1")
        self._windows, self.sent = [65535, 65535], 0
        fields = {
            ":method": "POST",
            ":scheme": "https",
            ":path": f"/flowseal.v1.{method}",
            ":authority": "127.0.0.1",
            "te": "trailers",
            "content-type": "application/grpc",
            "authorization": f"Bearer {token}",
        }
        block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items())
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._send(SETTINGS, 0, 0, b"")
        self._send(HEADERS, 4, 1, block.encode())
        self._send(DATA, 0, 1, b"\0" + (len(whole) or 30 << 20).to_bytes(4) + whole)
        self._most, self._heard = 0 if whole else 16 << 20, bytearray()
        self._thread = threading.Thread(target=self._fill, daemon=True)
        self._thread.start()

    def wait_for(self, text):
        eventually(lambda: text in self._heard, 60)

    def close(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()

    def _send(self, kind, flags, stream, body):
        self._socket.sendall(len(body).to_bytes(3) + bytes([kind, flags, 0, 0, 0, stream]) + body)

    def _fill(self):
        with suppress(OSError), self._socket.makefile("rb") as incoming:
            while True:
                room = min(min(self._windows) - 5, self._most) - self.sent
                if (size := min(room, 16384)) > 0:
                    self._send(DATA, 0, 1, bytes(size))
                    self.sent += size
                    continue
                if len(head := incoming.read(9)) < 9:
                    return
                body = incoming.read(int.from_bytes(head[:3]))
                self._heard += body
                if head[3] == WINDOW_UPDATE:
                    self._windows[head[8]] += int.from_bytes(body)
                elif head[3] in (SETTINGS, PING) and not head[4]:
                    self._send(head[3], 1, 0, body if head[3] == PING else b"")


@pytest.mark.parametrize("method", ["Agent/Release", "FrontEnd/Take"])
def test_few_of_a_persons_requests_are_read_at_once(scene, method):
    _, afar, mail, token = scene
    client = afar.client(token)
    with ExitStack() as stack:
        senders = [stack.enter_context(closing(HalfSender(afar, token, method))) for _ in range(12)]
        eventually(lambda: sum(one.sent >= 16 << 20 for one in senders) >= MAX_READING)
        client.call("mail_send_mail", HELLO)
        assert mail.heard == [HELLO]
        assert sum(one.sent > 1 << 20 for one in senders) == MAX_READING
    assert client.release(HARMLESS, EMILY).block is None


def test_idle_clients_make_room_and_come_back_and_half_sent_streams_go(scene):
    _, afar, mail, token = scene
    with closing(HalfSender(afar, token, "Agent/Exchange")) as sender:
        eventually(lambda: sender.sent >= 16 << 20)
        clients = [afar.client(token) for _ in range(MAX_STREAMS + 4)]
        for client in clients * 2:
            assert not client.call("mail_send_mail", HELLO).is_error
        assert len(mail.heard) == 2 * len(clients)
        sender.wait_for(b"made room")


def test_busy_clients_are_not_displaced(scene):
    _, afar, mail, token = scene
    finish, streams = threading.Event(), []
    mail.before_reply = lambda _: finish.wait(120)
    with afar.channel() as channel, ExitStack() as stack:
        stack.callback(finish.set)
        for _ in range(MAX_STREAMS):
            calls = [_call(1, "mail_send_mail", HELLO), pb.CallRequest(id=2)]
            streams.append(_exchange(stack, channel, afar, token, calls))
            assert next(_results(streams[-1])).id == 2  # so the first is in flight
        with pytest.raises(FlowsealError, match="busy clients"):
            afar.client(token).call("mail_send_mail", HELLO)
        finish.set()
        assert all(b"sent" in next(_results(one)).result_json for one in streams)


def test_every_kind_of_request_counts_and_the_largest_passes(scene):
    _, afar, mail, token = scene
    finish, client = threading.Event(), afar.client(token)
    mail.before_reply = lambda _: finish.wait(120)
    call = _call(0, "mail_send_mail", HELLO)
    call.MergeFromString(b"\xfa\x07\x80\x80\x80\x0f" + bytes(30 << 20))  # a field that none has
    with afar.channel() as channel, ExitStack() as stack:
        stack.callback(finish.set)
        stream = _exchange(stack, channel, afar, token, [*_numbered(call, 4), pb.CallRequest(id=9)])
        assert next(_results(stream)).id == 9
        with pytest.raises(FlowsealError, match="128 MiB of calls"):
            client.release("a" * (30 << 20), EMILY)
        finish.set()
        assert {next(_results(stream)).id for _ in range(4)} == {1, 2, 3, 4}
    assert client.release("a" * (31 << 20), EMILY).block is None


@pytest.mark.parametrize("method", ["Call", "Exchange"])
def test_unread_replies_are_bounded_and_their_room_comes_back(scene, method):
    _, afar, mail, token = scene
    mail.reply, client = "a" * (28 << 20), afar.client(token)
    call = _call(1, "mail_send_mail", NOTE)
    message = (call if method == "Call" else pb.ClientMessage(call=call)).SerializeToString()
    with ExitStack() as stack:
        for _ in range(4):
            deaf = HalfSender(afar, token, f"Agent/{method}", whole=message)
            stack.enter_context(closing(deaf)).wait_for(b"aaaaaaaa")
        assert "128 MiB of unread replies" in client.call("mail_send_mail", NOTE).text[:200]
    eventually(lambda: not client.call("mail_send_mail", NOTE).is_error, 60)


def _call(number, name, arguments):
    payload = json.dumps(arguments).encode()
    return pb.CallRequest(id=number, method=pb.METHOD_CALL_TOOL, name=name, arguments_json=payload)


def _numbered(call, count):
    for call.id in range(1, count + 1):
        yield pb.CallRequest.FromString(call.SerializeToString())


def _exchange(stack, channel, afar, token, calls):
    outgoing = SimpleQueue()
    for call in calls:
        outgoing.put(pb.ClientMessage(call=call))
    stack.callback(outgoing.put, None)
    metadata = afar.remote(token).metadata()
    return AgentStub(channel).Exchange(iter(outgoing.get, None), metadata=metadata, timeout=120)


def _results(stream):
    return (one.result for one in stream if one.HasField("result"))
