"""A server's egress process: what it is given, how long it lives, and what it can ask for."""

import asyncio
import os
import re
import signal
import ssl
import textwrap
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from flowseal.sandbox.network import process
from flowseal.sandbox.network.network import Egress
from flowseal.sandbox.network.process import EgressFailed
from flowseal.sandbox.network.terms import Secret
from flowseal.sandbox.network.trust import certificates_in
from support.networked import ObservedNetwork, routes, site, tool
from support.rig import eventually
from support.stage import Stage, header
from support.websites import PLACEHOLDER, VALUE, answer, permit, rule

OBEY = "while True: say(eval(input()))"
SEND = "fetch('/send', b'x')[0]"
AS_USER = f"fetch('/', headers={{'Authorization': 'Bearer {PLACEHOLDER}'}})"


@asynccontextmanager
async def puppet(launcher, egress, web):
    """A tool that evaluates what it is asked, on the terms that `web` was last listed with."""
    host = str(web.host)
    network = ObservedNetwork(egress, routes(host, private=[host]), terms=web.custody.terms)
    async with tool(launcher, network, web.script(OBEY)) as running:
        running.network = network
        yield running


def pid_of(egress):
    return egress.process().sandbox.pid


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text()):
            with suppress(OSError):
                yield os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))


async def test_a_tool_that_leaves_the_network_alone_costs_no_process(launcher, egress):
    network = ObservedNetwork(egress, routes())
    async with tool(launcher, network, OBEY) as running:
        network.warm()
        async with network.permitting(permit()):
            assert await running.asked("1") == 1
        await network.settle(in_doubt=True)
        assert egress.usage() is None
        assert await running.asked("hear('127.0.0.1', 9)") == "ConnectionRefusedError"
        await network.settle(in_doubt=False)
        assert network.targets == ["127.0.0.1:9"] and egress.usage().processes == 1


async def test_sandboxes_share_a_process_but_no_permit_and_it_ends_with_the_last(
    launcher, egress, web
):
    web.listed()
    async with puppet(launcher, egress, web) as one:
        async with puppet(launcher, egress, web) as other:
            assert await one.asked(SEND) == 403
            pid = pid_of(egress)
            async with one.network.permitting(permit(rule("POST /send"), rule("POST /send"))):
                assert [await other.asked(SEND), await one.asked(SEND)] == [403, 200]
            assert await one.asked(SEND) == 403
        async with one.network.permitting(permit(rule("POST /send"))):
            assert [await one.asked(SEND), await one.asked(SEND)] == [200, 403]
        assert pid_of(egress) == pid
    assert web.lines == ["POST /send"] * 2 and not psutil.pid_exists(pid)


async def test_a_cancelled_call_takes_its_permit_with_it(launcher, egress, web):
    async def call():
        async with running.network.permitting(permit(rule("POST /send"))):
            begun.set()
            await asyncio.Event().wait()

    web.listed()
    begun = asyncio.Event()
    async with puppet(launcher, egress, web) as running:
        calling = asyncio.create_task(call())
        await begun.wait()
        calling.cancel()
        await asyncio.wait([calling])
        assert (await running.asked(SEND), web.lines) == (403, [])


async def test_a_server_has_neither_the_secret_nor_the_authority_of_another(launcher, web):
    ours, theirs, their_value = Egress(launcher), Egress(launcher), os.urandom(16).hex()
    web.listed("GET /*", secret=True)
    async with puppet(launcher, ours, web) as one:
        web.listed(
            "GET /*", secrets=(Secret("T", their_value, PLACEHOLDER, frozenset({web.host})),)
        )
        async with puppet(launcher, theirs, web) as other:
            assert [await one.asked(AS_USER), await other.asked(AS_USER)] == [[200, "ok"]] * 2
            held = b"".join(memory_of(pid_of(ours)))
            bundle = await other.asked("open(os.environ['SSL_CERT_FILE']).read()")
    sent = [seen.headers["authorization"] for seen in web.seen]
    assert sent == [f"Bearer {VALUE}", f"Bearer {their_value}"]
    our_key, their_key = (egress.authority.splitlines()[2] for egress in (ours, theirs))
    assert VALUE.encode() in held and our_key in held
    assert their_value.encode() not in held and their_key not in held
    assert certificates_in(theirs.authority).decode() in bundle and "PRIVATE" not in bundle
    assert certificates_in(ours.authority).decode() not in bundle
    assert ssl.create_default_context(cadata=bundle).get_ca_certs()


async def test_a_guess_sent_by_one_server_is_not_confirmed_to_another_or_later(launcher, web):
    async def show(seen, writer):
        writer.write(answer(value.encode()))

    value, web.pages["/show"] = os.urandom(5).hex(), show
    web.listed("* /*", secrets=(Secret("T", value, PLACEHOLDER, frozenset({web.host})),))
    async with puppet(launcher, Egress(launcher), web) as reader:
        assert await reader.asked("fetch('/show')[1]") == PLACEHOLDER
        async with puppet(launcher, Egress(launcher), web) as guesser:
            assert await guesser.asked(f"fetch('/save', b'{value}')[0]") == 200
        assert await reader.asked("fetch('/show')[1]") == value
    async with puppet(launcher, Egress(launcher), web) as later:
        assert await later.asked("fetch('/show')[1]") == value


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "signal 9"), (signal.SIGSTOP, "did not answer")]
)
async def test_no_call_begins_on_a_dead_or_hung_process_and_the_next_sandbox_works(
    launcher, egress, web, monkeypatch, number, cause
):
    web.listed("GET /*")
    async with puppet(launcher, egress, web) as running:
        assert await running.asked("fetch('/')[0]") == 200
        os.kill(pid := pid_of(egress), number)
        with monkeypatch.context() as patch, pytest.raises(EgressFailed, match=cause):
            patch.setattr(process, "ANSWER_SECONDS", 0.2)
            async with running.network.permitting(permit(rule("POST /send"))):
                raise AssertionError("the call began")
        assert not psutil.pid_exists(pid)
        assert await running.asked("hear(NAME, PORT)") == "gaierror"
        async with puppet(launcher, egress, web) as fresh:
            assert [await fresh.asked("fetch('/')[0]"), await fresh.asked(SEND)] == [200, 403]


class Replaced(Egress):
    """Runs a script in the real process's place, under its filter. `N` is its sandbox's number."""

    PRELUDE = """
        import json, os, pickle, socket, sys
        sys.path += sys.argv[1:]
        from flowseal.egress.confinement import confine
        confine()
        channel = socket.socket(fileno=0)
        def receive():
            packet, descriptors, *_ = socket.recv_fds(channel, 1 << 16, 9)
            return pickle.loads(packet), [socket.socket(fileno=fd) for fd in descriptors]
        def tell(*message):
            channel.send(json.dumps(message).encode())
        N = receive()[0].what.sandbox
    """

    def __init__(self, launcher, script):
        super().__init__(launcher)
        self._script = textwrap.dedent(self.PRELUDE) + textwrap.dedent(script)

    def spec(self):
        real = super().spec()
        at = real.command.index("-c") + 1
        return replace(real, command=(*real.command[:at], self._script, *real.command[at + 1 :]))


async def taken_over(launcher, script, *listed):
    network = ObservedNetwork(Replaced(launcher, script), routes(*listed, private=listed))
    network.warm()
    network.ending = await network.lost
    await network.close()
    return network


@pytest.mark.parametrize(
    "packet",
    [
        "pickle.dumps(['done', 0])",
        "b'[' * 60000",
        "json.dumps(['denied', N, 'x' * 70000, '', '']).encode()",
        "json.dumps(['denied', N, '', '', 'x' * 2001]).encode()",
        "json.dumps(['denied', N, {}, '', '']).encode()",
        "json.dumps(['done', 99]).encode()",
    ],
)
async def test_a_malformed_message_ends_the_process(launcher, packet):
    network = await taken_over(launcher, f"channel.send({packet}); receive()", "api.test:443")
    assert network.ending.endswith("sent a malformed message") and not network.denials


async def test_a_process_that_only_asks_and_never_reads_is_ended(launcher):
    script = "for _ in range(50_000): tell('dial', N, 0, 'no name', 80)"
    assert (await taken_over(launcher, script, "api.test:443")).ending.endswith("stopped reading")


async def test_a_process_that_cannot_start_says_why(launcher):
    network = await taken_over(launcher, "import no_such_parser", "api.test:443")
    assert "status 1" in network.ending and "no_such_parser" in network.ending


async def test_the_broker_connects_only_to_what_that_sandboxs_routes_permit(launcher):
    async with site() as web, site() as decoy:
        below = f"*.wild.test:{web.port}"
        names = ("evil.test", "evil.test\0.wild.test", "a b.wild.test", "127.0.0.1", "0x7f.1", "")
        refused = [*((name, web.port) for name in names), ("a.wild.test", decoy.port)]
        refused += [("a.wild.test", port) for port in (web.port + 65536, -1)]
        script = f"""
            tell('dial', N + 1, 0, 'a.wild.test', {web.port})
            for name, port in {[*refused, ("a.wild.test", web.port)]}:
                tell('dial', N, 0, name, port)
                tell('denied', N, str(len(receive()[1])), name, str(port))
        """
        network = await taken_over(launcher, script, below)
    assert network.targets == ["0"] * len(refused) + ["1"]
    assert (network.lookups, len(web.visits), decoy.visits) == (["a.wild.test"], 1, [])


async def test_a_passed_connection_carries_bytes_and_cannot_be_put_to_other_use(launcher):
    async with site() as web, site() as decoy:
        script = f"""
            tell('dial', N, 0, 'localhost', {web.port})
            (sock,), decoy = receive()[1], ('127.0.0.1', {decoy.port})
            sock.setblocking(True)
            tell('denied', N, sock.recv(5).decode(), '', '')
            for attempt in (
                lambda: sock.connect(decoy),
                lambda: sock.sendto(b'x', socket.MSG_FASTOPEN, decoy),
                lambda: sock.sendmsg([b'x'], [], socket.MSG_FASTOPEN, decoy),
                lambda: sock.bind(('127.0.0.1', 0)),
                lambda: sock.listen(),
                lambda: sock.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, b''),
                lambda: socket.send_fds(channel, [b'[]'], [sock.fileno()]),
            ):
                try:
                    attempt()
                except OSError as error:
                    tell('denied', N, type(error).__name__, '', '')
        """
        network = await taken_over(launcher, script, f"localhost:{web.port}")
    assert (network.targets, decoy.visits) == (["hello"] + ["PermissionError"] * 7, [])


def test_a_call_whose_egress_dies_fails_with_the_cause_and_none_outlives_the_broker(tmp_path):
    def egress():
        children = psutil.Process(stage.process.pid).children(recursive=True)
        (found,) = (one for one in children if "flowseal.egress.worker" in " ".join(one.cmdline()))
        return found

    with Stage(tmp_path) as stage:
        web = stage.decoy()
        client = stage.start(header("none") + stage.networked("web", web)).client()
        web.before_reply = lambda arguments: arguments["query"] == "kill" and egress().kill()
        failed = client.call("web_search", {"query": "kill"})
        assert failed.is_error and "its egress process was ended by signal 9" in failed.text
        assert client.call("web_search", {"query": "again"}).text == "sent"
        (server,) = stage.admin.status().servers
        assert server.egress.processes == 1
        assert re.search(r"Egress MiB\n.*yes +\d", stage.cli("status").stdout, re.DOTALL)
        last = egress()
        stage.kill()
        eventually(lambda: not last.is_running() or last.status() == psutil.STATUS_ZOMBIE)
