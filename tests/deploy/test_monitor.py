"""The probes and the metrics, as a kubelet and Prometheus see them."""

import random
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from deploy.probing import Probe
from flowseal.broker.monitor import MAX_CONNECTIONS, MAX_REQUEST_BYTES
from support.afar import Afar
from support.rig import Rig, eventually
from support.stage import EMILY, HARMLESS, MARK, ME, SECRET, Stage, header
from support.team import Postgres, team


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("monitor")) as stage:
        mail, probe = stage.decoy(), Probe()
        stage.start(header("none") + stage.custodian("mail", mail), *probe.options)
        eventually(probe.is_ready)
        yield stage, mail, probe


def test_calls_are_counted_by_outcome_with_no_person_session_or_text(running):
    stage, mail, probe = running
    client, go = stage.client("quarterly-plans"), threading.Event()
    mail.before_reply = lambda arguments: go.wait(60)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(client.call, "mail_send_mail", {"to": EMILY, "body": HARMLESS})
        eventually(lambda: mail.heard)
        assert (probe.value("calls_in_flight"), probe.value("sandboxes")) == (1, 1)
        go.set()
        assert not sending.result().is_error
    client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
    rule = client.call("mail_send_mail", {"to": EMILY, "body": SECRET}).block.rule
    with suppress(Exception):
        client.call("mail_bipolar", {})

    for tool, outcome in (("send_mail", "ok"), ("read_mail", "ok"), ("send_mail", rule)):
        assert probe.value("calls_total", server="mail", tool=tool, outcome=outcome) == 1
    assert probe.value("call_duration_seconds_count", server="mail") == 3
    assert probe.value("calls_in_flight") == 0
    shown = probe.get("/metrics")[1]
    assert [one for one in (MARK, EMILY, ME, "bipolar", "quarterly") if one in shown] == []


def test_nothing_else_is_served_and_no_request_is_repeated(running):
    *_, probe = running
    assert probe.get("/readyz?verbose") == (200, "ok\n")
    assert probe.get("/<script>")[0] == 404 and "script" not in probe.get("/<script>")[1]
    assert probe.send(b"POST /metrics HTTP/1.1\r\n\r\n").startswith(b"HTTP/1.1 501")
    assert probe.send(b"HEAD /readyz HTTP/1.0\r\n\r\n").endswith(b"Length: 3\r\n\r\n")
    assert probe.send(b"GET /healthz HTTP/1.1\r\n%b\r\n\r\n" % (b"x" * MAX_REQUEST_BYTES)) == b""


def test_malformed_requests_and_idle_connections_do_not_fail_a_probe(running):
    stage, _, probe = running
    pieces = [b"GET", b" ", b"/metrics", b"?", b"\r\n", b"\r\n\r\n", b"\0", b"\xff", b"%", b"HEAD"]
    chance = random.Random(16)
    for _ in range(200):
        answer = probe.send(b"".join(chance.choices(pieces, k=chance.randrange(9))))
        assert answer[:9] in (b"", b"HTTP/1.1 ")
    with ExitStack() as held:
        for _ in range(2 * MAX_CONNECTIONS):
            held.enter_context(socket.create_connection(("127.0.0.1", probe.port)))
        assert probe.get("/healthz")[0] == 200
    assert "Traceback" not in stage.output.read_text()


def test_a_port_that_is_taken_is_named(running, tmp_path):
    with Rig(tmp_path) as rig:
        rig.write_policy(header("none"))
        done = rig.cli("serve", *running[2].options)
    assert done.returncode == 2 and "--monitor cannot listen" in done.stderr, done.stderr


@pytest.mark.slow
def test_a_broker_that_waits_for_its_database_is_alive_and_not_ready(tmp_path):
    probe = Probe()
    with Postgres() as database, Rig(tmp_path) as rig:
        rig.env |= {"FLOWSEAL_DATABASE": database.new_database(), "FLOWSEAL_LEASE_SECONDS": "120"}
        rig.write_policy(header("none"))
        database.stop()
        with rig.output.open("w") as output:
            command = rig.argv("serve", *probe.options)
            rig.process = subprocess.Popen(command, env=rig.env, stderr=output)
        eventually(lambda: probe.get("/healthz")[0] == 200, 100)
        assert probe.get("/readyz") == (503, "starting\n")
        assert probe.value("ready") == 0
        database.start()
        eventually(probe.is_ready, 100)

        database.stop()
        eventually(lambda: probe.get("/readyz") == (503, "no database\n"), 100)
        assert (probe.get("/healthz")[0], probe.value("database_held")) == (200, 0)
        database.start()
        eventually(probe.is_ready, 100)
        assert (probe.value("ready"), probe.value("database_held")) == (1, 1)


@pytest.mark.slow
def test_people_are_counted_and_a_tool_that_only_one_of_them_has_is_not_named(tmp_path):
    probe = Probe()
    with Stage(tmp_path / "stage") as stage, Afar(tmp_path) as afar:
        stage.offer(MARK, divorce_papers="Reads them.")
        policy = header("none") + '[people]\nallowed = ["*@example.org"]\n'
        policy += stage.networked("own", stage.decoy(), **{"env.SCHEME": "{user}"})
        options = (*probe.options, *afar.options)
        with team(tmp_path, policy, 1, options=lambda number: options) as [broker]:
            token = broker.cli("token", "issue", "--person", MARK).stdout.strip()
            assert afar.client(token).call("own_divorce_papers", {}).text == "sent"
            assert (probe.value("people"), probe.value("sandboxes") >= 1) == (1, True)
            assert probe.value("call_duration_seconds_count", server="own") == 1
            shown = probe.get("/metrics")[1]
            assert 'tool="other"' in shown and "divorce" not in shown and MARK not in shown
