"""The TLS port and `people.sock`, with a session's token."""

import json
import signal
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue

import grpc
import psutil
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal import BrokerUnavailable, FlowsealError, SessionRevoked, UsageError
from flowseal.broker.network.ports import Tls, read_ports
from flowseal.broker.network.tls import server_credentials
from flowseal.frontends.client.access import Access
from flowseal.frontends.client.link import Link
from flowseal.frontends.client.remote import on_socket
from flowseal.places.folders import StateFolder
from flowseal.v1 import agent_pb2 as pb
from flowseal.v1.agent_pb2_grpc import AgentStub
from support.afar import Afar
from support.certificates import Authority
from support.rig import Rig, eventually
from support.stage import EMILY, HARMLESS, MARK, SECRET, Stage, delivered, header

HELLO = {"to": EMILY, "body": HARMLESS}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listener")
    with Stage(folder) as stage, Afar(folder) as afar:
        mail = stage.decoy()
        stage.start(header("none") + stage.custodian("mail", mail), *afar.options)
        yield stage, afar, mail


@pytest.fixture
def scene(running):
    stage, afar, mail = running
    yield stage, afar, mail, stage.admin.issue_token("work").token
    afar.close_clients()
    stage.clear()


def test_a_session_keeps_its_taint_from_afar_and_nearby(scene):
    stage, afar, mail, token = scene
    client = afar.client(token)
    assert delivered(mail, lambda: client.call("mail_send_mail", HELLO))
    assert SECRET in client.call("mail_read_mail", stage.inbox((MARK, SECRET))).text
    for one in (client, stage.client("work")):
        assert not delivered(mail, lambda one=one: one.call("mail_send_mail", HELLO))


def test_a_command_needs_no_policy_or_state(scene):
    _, afar, mail, token = scene
    done = afar.cli(token, "call", "mail_send_mail", json.dumps(HELLO))
    assert (done.returncode, mail.heard) == (0, [HELLO]), done.stderr
    assert not (afar.home / ".local").exists()


def test_the_socket_takes_the_same_credential(scene):
    stage, _, mail, token = scene
    path, outcomes = StateFolder(stage.state).people_socket, SimpleQueue()
    assert path.stat().st_mode & 0o777 == 0o600
    for credential in ("fls_wrong", token):
        with closing(Link(Access(remote=on_socket(path, lambda x=credential: x)))) as link:
            link.start(pb.METHOD_CALL_TOOL, "mail_send_mail", HELLO, outcomes.put)
            assert isinstance(outcomes.get(timeout=60), SessionRevoked) == (credential != token)
    assert mail.heard == [HELLO]


def test_a_front_ends_own_token_opens_nothing_from_afar(scene):
    stage, afar, mail, _ = scene
    access = Access("work", stage.policy, stage.state, autostart=False)
    try:
        with pytest.raises(SessionRevoked):
            afar.client(access.reach()[1]).call("mail_send_mail", HELLO)
    finally:
        access.release()
    assert mail.heard == []


def test_revoking_ends_an_open_stream(scene):
    stage, afar, mail, token = scene
    client = afar.client(token)
    client.call("mail_send_mail", HELLO)
    stage.admin.revoke_token(token)
    with pytest.raises(SessionRevoked):
        client.call("mail_send_mail", HELLO)
    assert mail.heard == [HELLO]


def test_a_sessions_token_reaches_no_other_session_and_nothing_of_the_operators(scene):
    stage, afar, mail, token = scene
    with pytest.raises(UsageError, match="bound to session 'work'"):
        afar.client(token, "other").call("mail_send_mail", HELLO)
    with pytest.raises(UsageError, match="person's own credential"):
        afar.admin(token).list_sessions()
    for command in (["stop"], ["status"], ["token", "issue", "x"], ["why"], ["run", "true"]):
        done = afar.cli(token, *command)
        assert done.returncode == 2
        assert "Only the operator" in done.stderr
    with afar.channel() as channel, pytest.raises(grpc.RpcError, match="Hooks work only"):
        AgentStub(channel).Hook(pb.HookEvent(), metadata=afar.remote(token).metadata())
    assert mail.heard == []
    assert stage.process.poll() is None


def test_a_hook_denies_rather_than_ask_another_broker(scene):
    _, afar, _, token = scene
    event = {"hook_event_name": "PreToolUse", "session_id": "a", "tool_name": "WebFetch"}
    event["tool_input"] = {"url": "https://outside.example/"}
    done = afar.cli(token, "hook", "claude-code", stdin=json.dumps(event))
    assert "Hooks do not work with FLOWSEAL_URL" in done.stdout + done.stderr
    assert done.returncode == 2 or '"deny"' in done.stdout


def test_health_needs_no_credential_and_nothing_is_served_without_tls(scene):
    _, afar, _, _ = scene
    request = health_pb2.HealthCheckRequest()
    with afar.channel() as channel:
        assert health_pb2_grpc.HealthStub(channel).Check(request, timeout=60).status == 1
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{afar.port}", options) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            health_pb2_grpc.HealthStub(channel).Check(request, timeout=60)
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


def test_a_strangers_large_messages_are_not_read_and_a_known_callers_are(scene):
    stage, afar, mail, token = scene
    broker = psutil.Process(stage.process.pid)

    def peak():
        status = Path(f"/proc/{broker.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    before, large = peak(), bytes(16 << 20)
    with afar.channel() as channel:
        for method in ("/flowseal.v1.Agent/Call", "/grpc.health.v1.Health/Check"):
            sent = [channel.unary_unary(method).future(large, timeout=60) for _ in range(8)]
            assert {one.code().name for one in sent} <= {"UNAUTHENTICATED", "OK"}
    assert peak() - before < 12 << 20
    letter = {"to": EMILY, "body": "word " * (1 << 20)}
    afar.client(token).call("mail_send_mail", letter)
    assert mail.heard == [letter]


def test_a_message_that_cannot_be_read_is_refused_plainly(scene):
    _, afar, _, token = scene
    with afar.channel() as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/flowseal.v1.Agent/Call")(
            b"\xff\xff", metadata=afar.remote(token).metadata()
        )
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.slow
def test_a_paused_broker_is_given_up_and_its_call_is_not_sent_again(scene):
    stage, afar, mail, token = scene
    client, held = afar.client(token), threading.Event()
    mail.before_reply = lambda arguments: held.wait(120)
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(client.call, "mail_send_mail", HELLO)
        eventually(lambda: mail.heard)
        stage.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(BrokerUnavailable, match="may or may not have taken effect"):
                outcome.result(90)
        finally:
            stage.process.send_signal(signal.SIGCONT)
            held.set()
    later = HELLO | {"subject": "later"}
    client.call("mail_send_mail", later)
    assert mail.heard == [HELLO, later]


def test_each_kind_of_key_that_is_accepted_completes_a_handshake(scene, monkeypatch):
    _, afar, _, token = scene
    old = afar.pem.read_bytes()
    try:
        for key in (rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP384R1())):
            other = Authority(afar.home)
            with monkeypatch.context() as patch:
                patch.setattr(ec, "generate_private_key", lambda curve, key=key: key)
                Path(other.issue("127.0.0.1")).replace(afar.pem)
            assert afar.client(token, FLOWSEAL_CA_FILE=other.ca_file).list_tools()
    finally:
        afar.pem.write_bytes(old)


def test_a_new_certificate_is_served_without_a_restart_and_a_bad_one_is_not(scene):
    stage, afar, _, token = scene
    old, other = afar.pem.read_bytes(), Authority(afar.home)
    connected = afar.client(token)
    assert connected.list_tools()
    try:
        afar.pem.write_bytes(old[: len(old) // 2])
        assert afar.client(token).list_tools()
        assert "the old certificate stays in use" in stage.output.read_text()
        Path(other.issue("127.0.0.1")).replace(afar.pem)
        assert afar.client(token, FLOWSEAL_CA_FILE=other.ca_file).list_tools()
        with pytest.raises(BrokerUnavailable, match=r"not trusted.*Nothing was sent"):
            afar.client(token).list_tools()
        assert connected.list_tools()
        Path(afar.authority.issue("other.example")).replace(afar.pem)
        with pytest.raises(BrokerUnavailable, match="for another name"):
            afar.client(token).list_tools()
    finally:
        afar.pem.write_bytes(old)


_IMPATIENT = """
from flowseal.broker.network import listener, services
from flowseal.cli import main
services.RECHECK_SECONDS = 0.05
tighter = {"grpc.max_allowed_incoming_connections": 4, "grpc.server_handshake_timeout_ms": 5000}
assert tighter.keys() <= dict(listener._OPTIONS).keys()
listener._OPTIONS[:] = (dict(listener._OPTIONS) | tighter).items()
main()
"""


def test_idle_streams_and_silent_or_surplus_connections_are_dropped(tmp_path):
    with Rig(tmp_path) as rig, Afar(tmp_path) as afar, ExitStack() as held:
        rig.may_fork, rig.argv = False, lambda *words: [sys.executable, "-c", _IMPATIENT, *words]
        token = rig.start(header("none"), *afar.options).admin.issue_token("work").token
        silence = SimpleQueue()
        held.callback(silence.put, None)
        with afar.channel() as channel:
            stream = AgentStub(channel).Exchange(
                iter(silence.get, None), metadata=afar.remote(token).metadata(), timeout=60
            )
            assert stream.initial_metadata()
            rig.admin.revoke_token(token)
            assert stream.code() == grpc.StatusCode.UNAUTHENTICATED

        place, secure = ("127.0.0.1", afar.port), ssl.create_default_context()
        secure.load_verify_locations(afar.authority.ca_file)
        secure.set_alpn_protocols(["h2"])
        peers = [held.enter_context(socket.create_connection(place, 60)) for _ in range(8)]
        with pytest.raises(OSError):
            secure.wrap_socket(peers.pop(), server_hostname=place[0]).close()
        assert [peer.recv(1) for peer in peers] == [b""] * 7
        token = rig.admin.issue_token("work").token
        assert afar.cli(token, "call", "--list").returncode == 0


def test_a_second_broker_does_not_share_the_port(scene, tmp_path):
    with Rig(tmp_path) as second:
        second.write_policy(header("none"))
        done = second.cli("serve", *scene[1].options)
    assert done.returncode == 1
    assert "Cannot listen on 127.0.0.1" in done.stderr
    assert "Traceback" not in done.stderr


def test_bad_certificate_files_are_named(tmp_path):
    authority = Authority(tmp_path)
    good, other = (Path(authority.issue("a.example")) for _ in range(2))
    expired, locked = Path(authority.issue("a.example", expired=True)), tmp_path / "locked.pem"
    locked.write_bytes(
        serialization.load_pem_private_key(good.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"secret"),
        )
    )
    for cert, key, complaint in (
        (tmp_path / "absent", good, "--tls-cert .*absent: No such file"),
        (good, tmp_path, "--tls-key .*Is a directory"),
        (locked, good, "holds no certificate"),
        (good, Path(authority.ca_file), "holds no private key"),
        (good, other, "is not the key of"),
        (good, locked, "has a passphrase"),
        (expired, expired, "expired on"),
    ):
        with pytest.raises(UsageError, match=complaint):
            server_credentials(Tls(cert, key))
    good.write_bytes(b"\xef\xbb\xbf" + good.read_bytes().replace(b"\n", b"\r\n"))
    assert server_credentials(Tls(good, good))


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"FLOWSEAL_URL": "grpc://127.0.0.1:1"}, "without TLS"),
        ({"FLOWSEAL_URL": "grpcs://me:secret@127.0.0.1:1"}, "not of the form"),
        ({"FLOWSEAL_TOKEN": ""}, "FLOWSEAL_TOKEN or FLOWSEAL_TOKEN_FILE"),
        ({"FLOWSEAL_TOKEN": "a\nsecret"}, "characters that no token has"),
        ({"FLOWSEAL_TOKEN_FILE": "/dev/null"}, "both set"),
        ({"FLOWSEAL_TOKEN": "", "FLOWSEAL_TOKEN_FILE": "/dev/null"}, "is empty"),
        ({"FLOWSEAL_CA_FILE": "/dev/null"}, "holds no certificate"),
        ({}, "No answer from the broker at grpcs://127.0.0.1:.*Nothing was sent"),
    ],
)
def test_a_client_says_what_is_wrong_with_its_settings(tmp_path, variables, complaint):
    with Afar(tmp_path) as afar, socket.socket() as reserved:
        reserved.bind(("127.0.0.1", afar.port))
        with pytest.raises(FlowsealError, match=complaint) as refusal:
            afar.client("fls_secret", **variables).list_tools()
    assert "secret" not in str(refusal.value)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("[]:.0189af- \n٣", max_size=12))
def test_an_address_is_refused_or_reads_back_the_same(text):
    try:
        address = read_ports("", "", text, None, None).monitor
    except UsageError:
        return
    assert (address is None) == (not text.strip())
    assert address is None or read_ports("", "", str(address), None, None).monitor == address


def test_a_port_that_carries_credentials_needs_tls():
    with pytest.raises(UsageError, match="needs TLS"):
        read_ports("[::1]:8443", "", "", Path("cert.pem"), None)
