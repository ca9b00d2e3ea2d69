"""The front end's life: its certificate, its restarts, an outage of the database, and its end."""

import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from flowseal.sandbox.forkserver import landlock
from support.certificates import Authority
from support.https import GREETING, Chat, messages_in, new_site, request
from support.rig import Rig, eventually
from support.stage import header
from support.team import PASSWORD, Postgres


def front_end(broker):
    children = psutil.Process(broker.process.pid).children()
    return next(one for one in children if "gateway.https" in " ".join(one.cmdline()))


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_it_inherits_no_secret_and_is_replaced_when_it_dies(site):
    chat, child = Chat(site, site.token(site.newcomer())), front_end(site.brokers[0])
    assert set(child.environ()) <= {"GRPC_VERBOSITY", "LC_CTYPE"}
    child.kill()
    eventually(lambda: not child.is_running())
    assert chat.sends(GREETING)


PROBE = """
import os, pathlib, socket, subprocess, sys
from flowseal.frontends.gateway.https.confinement import confine
folder, port = pathlib.Path(sys.argv[1]), int(sys.argv[2])
if sys.argv[3:]:
    confine(folder / "people.sock")
for name, act in {
    "people": lambda: socket.socket(socket.AF_UNIX).connect(f"{folder}/people.sock"),
    "admin": lambda: socket.socket(socket.AF_UNIX).connect(f"{folder}/admin.sock"),
    "tcp": lambda: socket.socket().connect(("127.0.0.1", port)),
    "read": (folder / "secret").read_text,
    "write": (folder / "new").touch,
    "chmod": lambda: (folder / "secret").chmod(0o644),
    "environ": pathlib.Path(f"/proc/{os.getppid()}/environ").read_bytes,
    "run": lambda: subprocess.run([sys.executable, "-V"], capture_output=True),
}.items():
    try:
        act()
        print(name)
    except OSError:
        pass
"""


def test_its_confinement_leaves_only_the_peoples_socket(site, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("p")).joinpath("secret").write_text("a password")
    with ExitStack() as decoys:
        port = decoys.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        for name in ("people", "admin"):
            decoys.enter_context(
                socket.create_server(f"{folder}/{name}.sock", family=socket.AF_UNIX)
            )
        command = [sys.executable, "-I", "-c", PROBE, folder, str(port)]
        confined, control = (
            subprocess.check_output(command + more).split() for more in (["1"], [])
        )
    assert len(control) == 8
    assert confined == [b"people", b"admin"][: 1 + (landlock.abi() < landlock.UNIX_SOCKET_ABI)]
    for thread in Path(f"/proc/{front_end(site.brokers[0]).pid}/task").iterdir():
        assert "NoNewPrivs:\t1\nSeccomp:\t2" in (thread / "status").read_text()


def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(site, tmp_path):
    kept, other = shutil.copy(site.pem, tmp_path / "kept"), Authority(tmp_path)
    try:
        Path(site.pem).write_text("half written")
        site.connect().close()
        assert "the old certificate stays in use" in site.brokers[0].output.read_text()
        os.replace(other.issue("127.0.0.1"), site.pem)
        with pytest.raises(ssl.SSLCertVerificationError):
            site.connect()
    finally:
        shutil.copy(kept, site.pem)
    site.connect().close()


def test_a_taken_port_or_a_bad_certificate_stops_the_start(site, tmp_path):
    with Rig(tmp_path) as rig:
        rig.write_policy(header("none"))
        options = site.options(site.ports[0])
        assert "Choose another address for --mcp" in rig.cli("serve", *options).stderr
        wrong = rig.cli("serve", *options[:-1], str(rig.policy))
        assert wrong.returncode == 2 and "holds no private key" in wrong.stderr


def test_an_outage_is_no_401_and_a_session_outlasts_it_a_drain_and_a_kill(tmp_path):
    with Postgres() as server, new_site(tmp_path, database=server.new_database()) as site:
        [broker], release = site.brokers, threading.Event()
        chat = Chat(site, broker.admin.issue_person_token(site.newcomer(), seconds=600).token)
        signed_in = Chat(site, site.token(site.newcomer()))
        server.stop(crash=True)
        refused = chat.post(request("tools/call", GREETING))
        assert refused.status_code == 503 and "database" in refused.text
        assert "database" in signed_in.post(request("tools/call", GREETING)).text
        assert PASSWORD not in refused.text and site.mail.heard == []
        server.start()
        eventually(lambda: "tools" in chat.post(request("tools/list")).json().get("result", ()), 60)

        site.mail.before_reply = lambda _: release.wait(60)
        with ThreadPoolExecutor() as pool, chat.stream() as stream:
            calling = pool.submit(chat.sends, GREETING)
            eventually(lambda: site.mail.heard)
            broker.process.terminate()
            list(messages_in(stream))
            eventually(lambda: is_refused(site.ports[0]))
            release.set()
            assert calling.result()
        assert broker.process.wait(60) == 0

        broker.start(None, *site.options(site.ports[0]))
        assert chat.sends(GREETING)
        broker.kill()
        eventually(lambda: is_refused(site.ports[0]))
        assert "Traceback" not in broker.output.read_text()
