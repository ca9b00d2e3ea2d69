"""How a permitted connection behaves, and what is left when it ends."""

import asyncio
import hashlib
import os
import random
import socket
import time

import pytest

from flowseal.egress.sockets import reset_on_close
from flowseal.sandbox.network.fence import NoFence
from flowseal.sandbox.network.messages import MAX_CONNECTIONS
from flowseal.sandbox.network.network import Egress
from flowseal.sandbox.network.reports import MAX_REPORTS
from support.networked import ObservedNetwork, routes, run, site, tool

MIB = 1 << 20


def network_to(egress, web, **options):
    host = f"api.test:{web.port}"
    return ObservedNetwork(egress, routes(host, private=[host]), **options)


async def test_a_bulk_upload_is_answered_after_the_tool_half_closes(launcher, egress):
    async def digest(reader, writer):
        writer.write(hashlib.sha256(await reader.read()).hexdigest().encode())

    async with site(digest) as web:
        script = f"""
            import random
            sock = dial('api.test', {web.port})
            sock.sendall(random.Random(1).randbytes({16 * MIB}))
            sock.shutdown(socket.SHUT_WR)
            say(sock.makefile().read())
        """
        heard = await run(launcher, network_to(egress, web), script)
    assert heard == hashlib.sha256(random.Random(1).randbytes(16 * MIB)).hexdigest()


async def test_the_tool_can_still_send_after_the_host_half_closes(launcher, egress):
    received = asyncio.Queue()

    async def speak_first(reader, writer):
        writer.write(b"x" * (16 * MIB))
        writer.write_eof()
        received.put_nowait(await reader.read())

    async with site(speak_first) as web:
        script = f"""
            with dial('api.test', {web.port}) as sock:
                sock.sendall(b'%d' % len(sock.makefile().read()))
        """
        async with tool(launcher, network_to(egress, web), script):
            assert await received.get() == b"%d" % (16 * MIB)


async def test_a_host_that_does_not_read_holds_the_tool_back(launcher, egress):
    async with site(lambda *_: asyncio.Event().wait()) as web:
        script = f"""
            sock, sent = dial('api.test', {web.port}), 0
            sock.settimeout(0.5)
            try:
                while sent < {256 * MIB}:
                    sent += sock.send(bytes({MIB}))
            except TimeoutError:
                pass
            say(sent)
        """
        assert 0 < await run(launcher, network_to(egress, web), script) < 128 * MIB


async def test_a_broken_connection_gives_its_last_words_then_a_reset(launcher, egress):
    async def break_off(reader, writer):
        await reader.read(1)
        writer.write(b"goodbye")
        reset_on_close(writer.get_extra_info("socket"))

    async with site(break_off) as web:
        network = network_to(egress, web)
        script = f"""
            sock = dial('api.test', {web.port})
            sock.send(b'x')
            words = sock.recv(99).decode()
            try:
                say([words, sock.recv(99).decode()])
            except ConnectionResetError:
                say([words, 'reset'])
        """
        assert await run(launcher, network, script) == ["goodbye", "reset"]
    assert network.targets == [f"api.test:{web.port}"]
    assert "reset by peer" in network.denials[0].reason


@pytest.mark.parametrize(
    ("addresses", "cause"), [(["127.0.0.2"], "Connection refused"), ([], "not known")]
)
async def test_a_host_that_is_down_gives_a_reset_and_the_cause(launcher, egress, addresses, cause):
    async with site() as web:
        network = network_to(egress, web, addresses=addresses)
        heard = await run(launcher, network, f"say(hear('api.test', {web.port}))")
    assert heard == "ConnectionResetError"
    assert cause in network.denials[0].reason


async def test_a_hosts_next_address_is_tried_when_one_is_down(launcher, egress):
    async with site() as web:
        network = network_to(egress, web, addresses=["127.0.0.2", "127.0.0.1"])
        assert await run(launcher, network, f"say(hear('api.test', {web.port}))") == "hello"
    assert not network.denials


async def hold(reader, writer):
    writer.write(b"x")
    await reader.read()


async def test_connections_beyond_the_cap_are_refused_until_one_ends(launcher, egress):
    async with site(hold) as web:
        network = network_to(egress, web)
        script = f"""
            held = [dial('api.test', {web.port}) for _ in range({MAX_CONNECTIONS})]
            assert all(sock.recv(1) for sock in held)
            extra = hear('api.test', {web.port})
            for sock in held[:8]:
                sock.shutdown(socket.SHUT_WR)
                sock.recv(1)
            say([extra, dial('api.test', {web.port}).recv(1).decode()])
        """
        assert await run(launcher, network, script) == ["ConnectionResetError", "x"]
    assert len(web.visits) == MAX_CONNECTIONS + 1
    assert str(MAX_CONNECTIONS) in network.denials[0].reason


async def test_after_a_flood_reports_are_few_and_work_goes_on(launcher, egress):
    async with site() as web:
        network = network_to(egress, web)
        script = f"""
            sock = socket.socket(type=socket.SOCK_DGRAM)
            for i in range(5000):
                query = b'id\\0\\0\\0\\1' + bytes(6) + b'\\6n%05d\\0\\0\\1\\0\\1' % i
                sock.sendto(query, ('127.0.0.1', 53))
                hear('203.0.113.9', 1000 + i)
            say(hear('api.test', {web.port}))
        """
        assert await run(launcher, network, script) == "hello"
    assert MAX_REPORTS < len(network.denials) <= 3 * (MAX_REPORTS + 1)


async def test_closing_ends_connections_and_leaks_no_descriptor(launcher, egress, nftables):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    async def close_while_connected():
        async with site(hold) as web:
            network = network_to(egress, web, nftables=nftables)
            script = f"""
                sock = dial('api.test', {web.port})
                say(sock.recv(1).decode())
                try:
                    sock.recv(1)
                except ConnectionResetError:
                    say('reset')
            """
            async with tool(launcher, network, script) as running:
                assert await running.said() == "x"
                await network.close()
                assert await running.said() == "reset"
                await asyncio.wait(web.visits)
        await asyncio.sleep(0.05)

    await close_while_connected()
    before = descriptors()
    await close_while_connected()
    assert descriptors() == before


@pytest.mark.parametrize("is_told", [False, True])
async def test_what_a_host_has_yet_to_take_is_dropped_when_the_lease_ends(launcher, is_told):
    fence, listener = NoFence(), socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    fence.deadline = time.clock_gettime(time.CLOCK_BOOTTIME) + 600
    listed = f"api.test:{port}"
    network = ObservedNetwork(Egress(launcher, fence=fence), routes(listed, private=[listed]))
    script = f"""
        sock = dial('api.test', {port})
        sock.settimeout(1)
        try:
            for _ in range(4096):
                sock.send(bytes(65536))
        except TimeoutError:
            say('full')
        input()
    """
    async with tool(launcher, network, script) as running:
        assert await running.said() == "full"
        with listener, listener.accept()[0] as peer:
            waiting = len(peer.recv(64 * MIB, socket.MSG_PEEK))
            fence.deadline = 0 if is_told else time.clock_gettime(time.CLOCK_BOOTTIME) + 0.1
            for tell in list(fence.on_deadline):
                tell()
            await network.lost
            arrived = 0
            with pytest.raises(ConnectionResetError):
                while data := peer.recv(MIB):
                    arrived += len(data)
    assert arrived <= waiting and not fence.on_deadline
