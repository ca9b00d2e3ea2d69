"""SIGTERM, while a call is in flight."""

import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from deploy.probing import Probe
from flowseal import BrokerUnavailable
from support.afar import Afar, free_port
from support.rig import eventually
from support.stage import MARK, Stage, header
from support.team import team


@contextmanager
def held_call(client, web):
    """Gives a call that has reached the decoy, and the event that lets it end."""
    go = threading.Event()
    web.before_reply = lambda arguments: arguments["q"] != "held" or go.wait(200)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.call, "web_search", {"q": "held"})
        try:
            eventually(lambda: web.heard, 60)
            yield call, go
        finally:
            go.set()


def is_open(port):
    with socket.socket() as peer:
        return peer.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def balancer(port, backends):
    """Passes each connection to the first backend that takes it."""

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def relay(near, *_):
        for backend in backends:
            with suppress(OSError), socket.create_connection(("127.0.0.1", backend)) as far:
                threading.Thread(target=copy, args=(near, far), daemon=True).start()
                return copy(far, near)
        return None

    with socketserver.ThreadingTCPServer(("127.0.0.1", port), relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield
        server.shutdown()


def test_a_call_in_flight_ends_well_and_a_new_one_is_not_made(tmp_path):
    with Stage(tmp_path) as stage, Afar(tmp_path) as afar:
        web, probe = stage.decoy(), Probe()
        options = (*afar.options, *probe.options, "--drain-seconds", "200")
        stage.start(header("none") + stage.networked("web", web), *options)
        token = stage.admin.issue_token("work").token
        client = afar.client(token)
        with held_call(client, web) as (call, go):
            stage.process.terminate()
            eventually(lambda: probe.get("/readyz") == (503, "draining\n"))
            assert probe.get("/healthz")[0] == 200
            eventually(lambda: not is_open(afar.port))
            late = client.call("web_search", {"q": "late"})
            assert late.is_error and "was not made" in late.text
            with pytest.raises(BrokerUnavailable, match="Nothing was sent"):
                afar.client(token).call("web_search", {"q": "new"})
            go.set()
            assert call.result().text == "sent"
        assert stage.process.wait(60) == 0
        assert web.heard == [{"q": "held"}]
        assert "Traceback" not in stage.output.read_text()


def test_a_call_that_outlasts_the_drain_does_not_keep_the_broker(tmp_path):
    with Stage(tmp_path) as stage:
        web = stage.decoy()
        stage.env["FLOWSEAL_DRAIN_SECONDS"] = "1"
        stage.start(header("none") + stage.networked("web", web))
        with held_call(stage.client(), web) as (call, _):
            stage.stop()
            with suppress(BrokerUnavailable):
                assert call.result().is_error


@pytest.mark.slow
def test_a_client_moves_to_another_broker_and_still_gets_the_first_ones_answer(tmp_path):
    with Stage(tmp_path / "stage") as stage, Afar(tmp_path) as afar:
        web, ports = stage.decoy(), [free_port(), free_port()]
        policy = header("none") + '[people]\nallowed = ["*@example.org"]\n'
        policy += stage.networked("web", web)

        def options(number):
            listen = "--listen", f"127.0.0.1:{ports[number]}"
            return *afar.options, *listen, "--drain-seconds", "200"

        with team(tmp_path, policy, options=options) as [first, _], balancer(afar.port, ports):
            client = afar.client(first.cli("token", "issue", "--person", MARK).stdout.strip())
            with held_call(client, web) as (call, go):
                first.process.terminate()
                eventually(lambda: not is_open(ports[0]))
                assert client.call("web_search", {"q": "late"}).text == "sent"
                go.set()
                assert call.result().text == "sent"
            assert first.process.wait(60) == 0
            assert client.call("web_search", {"q": "after"}).text == "sent"
            assert [one["q"] for one in web.heard] == ["held", "late", "after"]
