"""What a sandboxed tool can and cannot reach, with the redirect and without it."""

import asyncio
import json
import sys
from dataclasses import replace

import pytest

from flowseal.flow import Host
from flowseal.messages.errors import SandboxError
from flowseal.sandbox.network import netlink
from flowseal.sandbox.network.namespace import MAX_LISTENERS
from flowseal.sandbox.network.probe import probe_redirect
from support import unprivileged
from support.networked import ObservedNetwork, routes, run, site

REFUSED, RESET, NO_NAME = "ConnectionRefusedError", "ConnectionResetError", "gaierror"


@pytest.mark.parametrize(
    ("listed", "address"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("[::1]", "::1"),
        ("localhost", "127.0.0.1"),
        ("localhost", "::1"),
    ],
)
async def test_a_listed_loopback_port_is_the_hosts(launcher, egress, nftables, listed, address):
    async with site(address=address) as web:
        network = ObservedNetwork(egress, routes(f"{listed}:{web.port}"), nftables)
        script = f"say([hear(host, {web.port}) for host in ({address!r}, 'localhost')])"
        assert await run(launcher, network, script) == ["hello", "hello"]
    assert network.denials == network.lookups == []


async def test_a_listed_name_is_resolved_once_and_open_on_no_other_port(launcher, egress, nftables):
    async with site() as web, site() as decoy:
        host = f"api.test:{web.port}"
        network = ObservedNetwork(egress, routes(host, private=[host]), nftables)
        script = f"say([hear('API.test', {web.port}), hear('api.test', {decoy.port})])"
        assert await run(launcher, network, script) == ["hello", REFUSED]
    assert not decoy.visits
    assert network.lookups == ["api.test"]
    assert network.targets == [f"api.test:{decoy.port}"]


async def test_a_name_that_resolves_to_a_private_address_is_refused(launcher, egress, nftables):
    async with site() as decoy:
        network = ObservedNetwork(egress, routes(f"api.test:{decoy.port}"), nftables)
        assert await run(launcher, network, f"say(hear('api.test', {decoy.port}))") == RESET
    assert not decoy.visits
    assert "allow_private" in network.denials[0].fix


async def test_a_wildcard_name_is_resolved_outside_only_for_a_connection(
    launcher, egress, nftables
):
    async with site() as web:
        below, bad = f"*.wild.test:{web.port}", f"bad.wild.test:{web.port}"
        rules = routes(below, private=[below], refused=[bad])
        network = ObservedNetwork(egress, rules, nftables, zone={"bad.wild.test": ["127.0.0.2"]})
        script = f"""
            socket.getaddrinfo('secret.wild.test', 0, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
            say([hear(name, {web.port}) for name in ('a.wild.test', 'bad.wild.test', 'wild.test')])
        """
        assert await run(launcher, network, script) == ["hello", NO_NAME, NO_NAME]
    assert network.lookups == ["bad.wild.test", "a.wild.test"]
    assert network.targets == ["bad.wild.test", "wild.test"]


async def test_a_sandbox_that_is_held_to_a_site_reaches_its_www_name_and_no_other(launcher, egress):
    names = ["a.wild.test", "www.a.wild.test", "m.a.wild.test", "b.wild.test"]
    async with site() as web:
        below = f"*.wild.test:{web.port}"
        held = replace(routes(below, private=[below]), only=Host(names[0], web.port))
        network = ObservedNetwork(egress, held)
        heard = await run(launcher, network, f"say([hear(name, {web.port}) for name in {names}])")
    assert heard[:2] == ["hello", "hello"] and "hello" not in heard[2:]
    assert network.lookups == names[:2]


async def test_no_other_name_reaches_an_untrusted_host(launcher, egress):
    zone = {
        "bad.test": ["127.0.0.2"],
        "www.worse.test": ["127.0.0.3"],
        "twin.wild.test": ["127.0.0.2"],
        "mapped.wild.test": ["::ffff:127.0.0.2"],
        "below.wild.test": ["127.0.0.3"],
        "cname.wild.test": ["deep.worse.test", "127.0.0.4"],
        "fine.wild.test": ["elsewhere.test", "127.0.0.1"],
    }
    names = [name for name in zone if "wild" in name]
    async with (
        site() as web,
        site(address="127.0.0.2", port=web.port) as bad,
        site(address="127.0.0.3", port=web.port) as worse,
        site(address="127.0.0.4", port=web.port) as deep,
    ):
        below, *refused = (f"{n}:{web.port}" for n in ("*.wild.test", "bad.test", "*.worse.test"))
        network = ObservedNetwork(
            egress, routes(below, private=[below], refused=refused), zone=zone
        )
        heard = await run(launcher, network, f"say([hear(name, {web.port}) for name in {names}])")
    assert heard == [RESET] * 4 + ["hello"]
    assert not bad.visits + worse.visits + deep.visits
    assert sorted(network.lookups) == sorted(zone)


@pytest.mark.parametrize("tls", [True, False], ids=["tls", "http"])
async def test_a_shared_address_is_not_asked_for_an_untrusted_site(launcher, egress, tls):
    received = []

    async def note(reader, writer):
        received.append(await reader.read(65536))

    async with site(note) as cdn:
        below = f"*.wild.test:{cdn.port}"
        rules = routes(below, private=[below], refused=["*.bad.test:443"])
        network = ObservedNetwork(egress, rules, zone={"www.bad.test": ["127.0.0.2"]})
        script = f"""
            import contextlib, ssl
            for name in ('A.bad.test', 'good.test'):
                with contextlib.suppress(OSError), dial('cdn.wild.test', {cdn.port}) as sock:
                    if {tls}:
                        ssl.create_default_context().wrap_socket(sock, server_hostname=name)
                    sock.sendall(f'GET / HTTP/1.1\\r\\nhost: {{name}}.:80\\r\\n\\r\\n'.encode())
                    sock.recv(1)
            say(None)
        """
        await run(launcher, network, script)
    assert b"good.test" in b"".join(received) and b"bad.test" not in b"".join(received)


async def test_every_public_host_means_no_private_one_and_no_other_port(launcher, egress, nftables):
    network = ObservedNetwork(egress, routes("*"), nftables)
    targets = [("any.test", 443), ("203.0.113.9", 80), ("2001:db8::9", 443), ("any.test", 22)]
    heard = await run(launcher, network, f"say([hear(*target) for target in {targets}])")
    assert heard == [RESET, RESET, RESET, REFUSED]
    assert network.targets == ["any.test:443", "203.0.113.9:80", "[2001:db8::9]:443", "any.test:22"]
    assert all("private" in denial.reason for denial in network.denials[:3])


async def test_with_no_routes_each_attempt_fails_at_once_and_is_named(launcher, egress):
    async with site() as decoy:
        network = ObservedNetwork(egress, routes())
        script = f"""
            socket.getfqdn()
            heard = [hear(host, {decoy.port}) for host in
                     ('secret.evil.test', '127.0.0.1', '203.0.113.9', '2001:db8::9')]
            for family, ip in (socket.AF_INET, '203.0.113.9'), (socket.AF_INET6, '2001:db8::9'):
                socket.socket(family, socket.SOCK_DGRAM).sendto(b'secret', (ip, 53))
            say([*heard, hear('last.test', 80)])
        """
        assert await run(launcher, network, script) == [NO_NAME, *[REFUSED] * 3, NO_NAME]
    assert not decoy.visits and not network.lookups
    assert set(network.targets) == {
        *("secret.evil.test", "last.test", "203.0.113.9:53", "[2001:db8::9]:53"),
        *(f"{host}:{decoy.port}" for host in ("127.0.0.1", "203.0.113.9", "[2001:db8::9]")),
    }


@pytest.mark.parametrize("listed", [(), ("api.test:8080",), ("*.wild.test:8080", "*")])
async def test_a_tools_own_listeners_work_even_on_a_listed_port(launcher, egress, listed):
    if listed and (why := await probe_redirect(launcher)):
        pytest.skip(f"missing kernel feature: nftables redirect ({why})")
    network = ObservedNetwork(egress, routes(*listed))
    script = """
        with socket.create_server(('', 8080), family=socket.AF_INET6, dualstack_ipv6=True) as own:
            heard = []
            for address in '127.0.0.1', '::1':
                client = dial(address, 8080)
                own.accept()[0].sendall(b'own')
                heard.append(client.recv(3).decode())
        say(heard)
    """
    assert await run(launcher, network, script) == ["own", "own"]
    assert not network.denials


async def test_a_long_list_of_hosts_keeps_each_to_its_own_port(launcher, egress, nftables):
    async with site() as web:
        hosts = [f"n{i}.test:{web.port}" for i in range(500)]
        rules = routes(*hosts, "mail.test:25", private=[f"*.test:{web.port}"])
        network = ObservedNetwork(egress, rules, nftables)
        script = f"say([hear(name, {web.port}) for name in ('n499.test', 'mail.test')])"
        assert await run(launcher, network, script) == ["hello", RESET]
    assert network.lookups == ["n499.test"]


async def test_too_many_ports_for_a_host_without_nftables_stop_the_start(launcher, egress):
    rules = routes(*(f"api.test:{2000 + i}" for i in range(MAX_LISTENERS + 1)))
    with pytest.raises(SandboxError, match=f"at most {MAX_LISTENERS} ports"):
        await run(launcher, ObservedNetwork(egress, rules, nftables=False), "say(1)")


async def test_a_kernel_that_rejects_the_rule_gets_the_fallback(launcher, egress, monkeypatch):
    monkeypatch.setattr(netlink, "_rule", lambda *_: [netlink.genex("cmp", {})])
    monkeypatch.setattr(netlink, "_redirect_batch", netlink._redirect_batch.__wrapped__)
    assert "listens on each listed port" in await probe_redirect(launcher)
    async with site() as web:
        network = ObservedNetwork(egress, routes(f"localhost:{web.port}"))
        assert await run(launcher, network, f"say(hear('localhost', {web.port}))") == "hello"


UNPRIVILEGED_BROKER = """
import asyncio, json, sys
sys.path[:] = json.loads(sys.argv[1])
from flowseal.sandbox.network.probe import probe_redirect
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.network import Egress
from flowseal.policy.limits import Layers
from support.networked import ObservedNetwork, routes, run

async def main(port):
    launcher = Launcher(Layers())
    await launcher.start()
    for nftables in True, False:
        host = f"api.test:{port}"
        network = ObservedNetwork(Egress(launcher), routes(host, "*", private=[host]), nftables)
        heard = await run(launcher, network, f"say([hear('api.test', p) for p in ({port}, 22)])")
        print(*heard, *network.targets)
    print(await probe_redirect(launcher))
    await launcher.close()

asyncio.run(main(int(sys.argv[2])))
"""


async def test_a_broker_without_root_relays_and_reports_alike(launcher):
    async with site() as web:
        broker = await asyncio.create_subprocess_exec(
            *unprivileged.command_prefix(),
            *(sys.executable, "-c", UNPRIVILEGED_BROKER, json.dumps(sys.path), str(web.port)),
            stdout=asyncio.subprocess.PIPE,
        )
        output, _ = await broker.communicate()
    expected = [f"hello {REFUSED} api.test:22"] * 2 + [str(await probe_redirect(launcher))]
    assert output.decode().splitlines() == expected
    assert len(web.visits) == 2
