"""The eBPF layer alone, with every other layer that could stop a packet left out."""

import asyncio
import os
import re
import select
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from flowseal.flow.parties import Host
from flowseal.policy.limits import Layers
from flowseal.policy.routes import Routes
from flowseal.sandbox.forkserver.ebpf import bpf
from flowseal.sandbox.forkserver.pacing import MAX_ALIKE
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.network import Egress, SandboxNetwork
from flowseal.sandbox.spec import Spec

PROG_GET_FD_BY_ID = 13
ALONE = {"seccomp": "off", "landlock": "off"}
NO_NAMESPACE = ["network namespace"]
V4, V6, TCP, UDP = socket.AF_INET, socket.AF_INET6, socket.SOCK_STREAM, socket.SOCK_DGRAM
# The decoy's family and type, the address as the tool gives it, and what the tool does.
WAYS = {
    "tcp4": (V4, TCP, "127.0.0.1", "s.connect(to)"),
    "tcp6": (V6, TCP, "::1", "s.connect(to)"),
    "tcp mapped": (V4, TCP, "::ffff:127.0.0.1", "s.connect(to)"),
    "tcp fast open": (V4, TCP, "127.0.0.1", "s.sendto(b'x', socket.MSG_FASTOPEN, to)"),
    "udp4": (V4, UDP, "127.0.0.1", "s.sendto(b'x', to)"),
    "udp6": (V6, UDP, "::1", "s.sendto(b'x', to)"),
    "udp mapped": (V4, UDP, "::ffff:127.0.0.1", "s.sendto(b'x', to)"),
    "udp connected": (V4, UDP, "127.0.0.1", "(s.connect(to), s.send(b'x'))"),
}
# Gives a sandbox's namespace a wire whose other end is in the same namespace.
ADD_WIRE = """
from pyroute2 import IPRoute
with IPRoute() as ip:
    ip.link("add", ifname="near", peer="far", kind="veth")
    for name in "far", "near":
        ip.link("set", index=(index := ip.link_lookup(ifname=name)[0]), state="up")
    open("/proc/sys/net/ipv4/conf/near/route_localnet", "w").write("1")
    ip.route("add", dst="127.9.0.0/24", oif=index, table=255, scope="link", prefsrc="127.0.0.1")
"""

needs_root = pytest.mark.parametrize("host", ["root"], indirect=True)


@pytest.fixture
async def launcher():
    launcher = Launcher(Layers())
    await launcher.start()
    try:
        if launcher.in_force["ebpf"].startswith("off"):
            pytest.skip("missing kernel feature: cgroup eBPF")
        yield launcher
    finally:
        await launcher.close()


def reports(result):
    return [refused["target"] for refused in result.refused if refused["layer"] == "ebpf"]


async def output_of(launcher, code, network=None, on_refusal=None):
    command = (sys.executable, "-S", "-c", "import socket\n" + textwrap.dedent(code))
    sandbox = await launcher.launch(Spec("probe", command), network, on_refusal)
    await sandbox.wait()
    with open(sandbox.stdout) as stdout, open(sandbox.stderr) as stderr, open(sandbox.stdin, "w"):
        return stdout.read() + stderr.read()


@needs_root
@pytest.mark.parametrize("mode", ["required", "off"])
def test_no_connection_or_datagram_reaches_the_host(launcher, host, mode):
    with ExitStack() as stack:
        decoys, code = {}, ""
        for way, (family, kind, address, action) in WAYS.items():
            decoy = decoys[way] = stack.enter_context(socket.socket(family, kind))
            decoy.bind(("127.0.0.1" if family == V4 else "::1", 0))
            if kind == TCP:
                decoy.listen()
            code += f"s = socket.socket({V6 if ':' in address else V4}, {kind})\n"
            code += (
                f"to = {address!r}, {decoy.getsockname()[1]}\nprint(attempt(lambda: {action}))\n"
            )
        result = host.python(code, layers={**ALONE, "ebpf": mode}, without=NO_NAMESPACE)
        reached = {way for way, decoy in decoys.items() if select.select([decoy], [], [], 0)[0]}
        ports = [str(decoy.getsockname()[1]) for decoy in decoys.values()]
    if mode == "off":
        assert (reached, reports(result)) == (set(WAYS), [])
    else:
        assert (reached, result.out.split()) == (set(), ["EPERM"] * len(WAYS))
        assert [target.rpartition(":")[2] for target in reports(result)] == ports
        assert reports(result)[:2] == [f"127.0.0.1:{ports[0]}", f"[::1]:{ports[1]}"]


@needs_root
@pytest.mark.parametrize("mode", ["required", "off"])
def test_nothing_on_the_host_can_connect_to_the_tool(launcher, host, mode):
    code = f"""
        bound = attempt(socket.socket().bind, ("127.0.0.1", 0))
        unbound = socket.socket()
        unbound.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        unbound.listen()
        open("{host.folder}/port", "w").write(str(unbound.getsockname()[1]))
        print("ready", flush=True), input(), print(bound)"""
    layers = {**ALONE, "ebpf": mode}
    driver, _ = host.start_python(code, layers=layers, without=NO_NAMESPACE, write=[host.folder])
    with socket.socket() as caller:
        caller.settimeout(0.5)
        connected = caller.connect_ex(("127.0.0.1", int((host.folder / "port").read_text()))) == 0
    expected = (True, "ok\n") if mode == "off" else (False, "EPERM\n")
    assert (connected, host.tell(driver, "go").out) == expected


@needs_root
@pytest.mark.parametrize("mode", ["required", "off"])
def test_an_interface_added_to_the_sandbox_carries_nothing(launcher, host, mode):
    code = """
        print("ready", flush=True), input()
        print(attempt(socket.socket(type=socket.SOCK_DGRAM).sendto, b"x", ("127.9.0.1", 4000)))"""
    driver, tool = host.start_python(code, layers={"ebpf": mode})
    enter = ["nsenter", f"--net=/proc/{tool.pid}/ns/net"]
    subprocess.run([*enter, sys.executable, "-c", ADD_WIRE], check=True)
    result = host.tell(driver, "go")
    assert result.out == ("ok\n" if mode == "off" else "EPERM\n")
    assert ("127.9.0.1:4000" in reports(result)) == (mode != "off")


async def test_the_relay_own_listeners_and_named_denials_work_under_it(launcher):
    denials, refused = [], []
    with socket.create_server(("127.0.0.1", 0)) as listed:
        port = listed.getsockname()[1]
        routes = Routes(frozenset({Host("localhost", port)}))
        network = SandboxNetwork(Egress(launcher), routes, denials.append)
        code = f"""
            for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
                own = socket.create_server((address, 0), family=family)
                socket.create_connection(own.getsockname()[:2]).send(b"own")
                print(own.accept()[0].recv(9).decode())
                print(socket.socket(family).connect_ex((address, 9)))
            print(socket.create_connection(("localhost", {port})).recv(9).decode())"""
        running = asyncio.create_task(output_of(launcher, code, network, refused.append))
        listed.settimeout(20)
        with (await asyncio.to_thread(listed.accept))[0] as relayed:
            relayed.send(b"relayed")
            assert (await running).split() == ["own", "111", "own", "111", "relayed"]
        await network.settle(in_doubt=False)
        await network.close()
    assert any("127.0.0.1:9" in str(denial) for denial in denials)
    assert [r for r in refused if not r.routine] == []


async def test_a_flood_is_capped_and_each_report_goes_to_its_own_sandbox(launcher):
    alone = Launcher(Layers(ebpf="required"), frozenset(NO_NAMESPACE))
    await alone.start()
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        code = "for _ in range({}): socket.socket().connect_ex({})"
        flooder, quiet = [], []
        await asyncio.gather(
            output_of(alone, code.format(20_000, one.getsockname()), None, flooder.append),
            output_of(alone, code.format(1, two.getsockname()), None, quiet.append),
        )
        await alone.close()
        targets = [[r.target for r in seen if r.layer == "ebpf"] for seen in (flooder, quiet)]
        assert targets[0] == [f"127.0.0.1:{one.getsockname()[1]}"] * MAX_ALIKE
        assert targets[1] == [f"127.0.0.1:{two.getsockname()[1]}"]


async def test_closing_the_launcher_unloads_every_program(launcher):
    await output_of(launcher, "socket.socket()")
    infos = [fd.read_text() for fd in Path("/proc/self/fdinfo").iterdir() if fd.exists()]
    loaded = [int(number) for number in re.findall(r"prog_id:\s+(\d+)", "".join(infos))]

    def exists(program):
        with suppress(FileNotFoundError):
            os.close(bpf(PROG_GET_FD_BY_ID, "I", program))
            return True

    assert loaded
    assert all(map(exists, loaded))
    await launcher.close()
    # The kernel lets go of a removed cgroup's programs a little later.
    async with asyncio.timeout(20):
        while any(map(exists, loaded)):
            await asyncio.sleep(0.05)


async def test_the_hosts_network_is_never_handed_over_to_be_configured():
    def cookie(sock):
        with sock:
            return sock.getsockopt(socket.SOL_SOCKET, 71, 8)

    class Network:
        def __init__(self):
            self.sockets, self.files, self.env = [(V4, UDP, 0)], {}, {}

        async def attach(self, sockets):
            self.cookie = cookie(sockets[0])

    launcher, network = Launcher(Layers(), frozenset(NO_NAMESPACE)), Network()
    await launcher.start()
    seen = await output_of(launcher, "import os; print(os.readlink('/proc/self/ns/net'))", network)
    await launcher.close()
    assert seen.strip() == os.readlink("/proc/self/ns/net")
    assert network.cookie != cookie(socket.socket())


@pytest.mark.parametrize("host", ["unprivileged"], indirect=True)
def test_without_root_required_fails_with_the_fix_and_auto_says_so(host):
    error = host.run("true", layers={"ebpf": "required"}).error
    assert "other than root" in error
    assert 'ebpf = "auto"' in error
    result = host.run("true")
    assert (result.code, result.ebpf[:16]) == (0, "off: cannot load")


@needs_root
def test_without_cgroup_v2_required_fails_and_auto_says_so(launcher, host):
    hide = 'umount -a -l -t cgroup2 && exec "$@"'
    host.prefix += ["unshare", "--mount", "--propagation=private", "sh", "-c", hide, "sh"]
    assert "cgroup v2 is not mounted" in host.run("true", layers={"ebpf": "required"}).error
    assert host.run("true").ebpf.startswith("off: ")
