"""A front end gets its token without the admin socket, and can do nothing of the operator's."""

import json
import socket
import subprocess
import urllib.request

import grpc
import pytest

from flowseal import FlowsealError, SessionRevoked, UsageError
from flowseal.frontends.client.channel import open_channel
from flowseal.frontends.client.sign_in import SignIn
from flowseal.places.folders import StateFolder, socket_target
from flowseal.v1 import admin_pb2, sign_in_pb2
from support.peers.home import FLOWSEAL, Home

HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("home")) as home, home.client():
        yield home


@pytest.fixture
def no_admin(home):
    """Puts a decoy in the admin socket's place. Nobody may connect to it."""
    path = home.state / "admin.sock"
    real = path.rename(home.state / "aside.sock")
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as decoy:
        decoy.bind(socket_target(path).removeprefix("unix:"))
        decoy.listen()
        yield
        real.rename(path)
        with pytest.raises(BlockingIOError):
            decoy.accept()


def test_no_front_end_connects_to_the_admin_socket(home, no_admin):
    with home.client() as client:
        assert client.call("mirror", {"n": 1}).text == '{"n": 1}'
    assert home.run("call", "mirror", "n=2").stdout == '{"n": 2}\n'
    assert home.run("run", "--", "echo", "inside").stdout == "inside\n"
    assert "serverInfo" in home.run("mcp", input=json.dumps(HELLO) + "\n").stdout

    command = [*FLOWSEAL, "mcp", "--http"]
    with subprocess.Popen(command, env=home.env, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            url, authorization = (gateway.stdout.readline().strip() for _ in range(2))
            headers = dict([authorization.split(": ")]) | {
                "Content-Type": "application/json",
                "Accept": "application/json, text/event-stream",
            }
            request = urllib.request.Request(url, json.dumps(HELLO).encode(), headers)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as got:
                assert b"serverInfo" in got.read()
        finally:
            gateway.terminate()


@pytest.mark.parametrize(
    ("name", "service"),
    [
        ("sign-in.sock", admin_pb2.DESCRIPTOR.services_by_name["Admin"]),
        ("agent.sock", admin_pb2.DESCRIPTOR.services_by_name["Admin"]),
        ("agent.sock", sign_in_pb2.DESCRIPTOR.services_by_name["SignIn"]),
    ],
)
def test_a_socket_leads_to_no_method_with_more_rights(home, name, service):
    assert (home.state / name).stat().st_mode & 0o777 == 0o600
    with open_channel(home.state / name) as channel:
        for method in service.methods:
            with pytest.raises(grpc.RpcError) as refused:
                channel.unary_unary(f"/{service.full_name}/{method.name}")(b"")
            assert refused.value.code() == grpc.StatusCode.UNIMPLEMENTED
    assert home.admin.status().pid


def test_signing_in_gives_no_token_that_outlives_its_holder(home):
    broker = SignIn(StateFolder(home.state), None)
    for lease in (0, -1):
        with pytest.raises(UsageError, match="lease above 0"):
            broker.open("lasting", lease)
    with home.client(token=broker.open("lasting", 7)) as unheld, pytest.raises(SessionRevoked):
        unheld.call("mirror")


def test_a_broker_with_no_sign_in_socket_is_said_to_be_of_another_version(home):
    aside = (home.state / "sign-in.sock").rename(home.state / "aside.sock")
    try:
        with pytest.raises(FlowsealError, match=r"another version\. Run: flowseal stop"):
            home.client().call("mirror")
    finally:
        aside.rename(home.state / "sign-in.sock")
