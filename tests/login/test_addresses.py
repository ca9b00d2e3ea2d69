"""Where a server's metadata may lead a login. The only socket here is a decoy."""

import socket
from ipaddress import ip_address

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.flow import Host
from flowseal.login.addresses import Bounds, Misled
from flowseal.login.transport import Transport
from flowseal.policy.routes import Routes

PUBLIC, OWN = "93.184.215.14", "93.184.215.99"
SERVER = Host("mcp.example", 443)
REMOTE = Bounds("https://mcp.example/mcp", Routes(frozenset({SERVER})))
INNER = Bounds("https://mcp.example/mcp", Routes(frozenset({SERVER}), frozenset({SERVER})))
NAMED = Bounds(REMOTE.url, REMOTE.routes, "https://sso.example/realm")
LOCAL = Bounds("http://localhost:81/", Routes(frozenset({Host("localhost", 81)}), page_port=99))


def passes(bounds, url, *resolved):
    try:
        host = bounds.host(url)
        addresses = [ip_address(address) for address in resolved or [host.name]]
        bounds.check(host, addresses, {ip_address(OWN)})
    except Misled:
        return False
    return True


@pytest.mark.parametrize("bounds", [REMOTE, INNER, NAMED, LOCAL])
@pytest.mark.parametrize(
    "address",
    [
        *("169.254.169.254", "10.0.0.1", "192.168.1.1", "100.100.100.200", "168.63.129.16"),
        *("0.0.0.0", "fd00:ec2::254", "fe80::1", "::ffff:10.0.0.1", "64:ff9b::a9fe:a9fe", OWN),
    ],
)
def test_no_private_address_is_reached_by_number_or_by_name(bounds, address):
    assert not passes(bounds, f"https://{f'[{address}]' if ':' in address else address}/token")
    assert not passes(bounds, "https://auth.example/token", PUBLIC, address)


@pytest.mark.parametrize(
    "url",
    [
        *(
            "http://auth.example/",
            "http://mcp.example/",
            "javascript:alert(1)",
            "file:///etc/passwd",
        ),
        *("vscode://a/b", "--new-window", "", "https:///a", "https://a.example:99999/"),
        *(
            "https://a.example@b.example/",
            "https://a.example\\@b.example/",
            "https://a.example/\x1b",
        ),
        *("https://0x7f.1/", "https://2130706433/", "https://%31.example/", "https://[::1%25lo]/"),
    ],
)
@pytest.mark.parametrize("bounds", [REMOTE, LOCAL])
def test_only_plain_https_urls_are_followed_or_shown(bounds, url):
    assert not passes(bounds, url, PUBLIC)


@pytest.mark.parametrize("name", ["localhost", "LOCALHOST.", "127.0.0.1", "127.8.8.8", "[::1]"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_loopback_is_only_for_a_server_that_is_there(scheme, name):
    assert passes(LOCAL, f"{scheme}://{name}:82/token", "127.0.0.1")
    assert not passes(REMOTE, f"{scheme}://{name}:82/token", "127.0.0.1")
    assert not passes(LOCAL, f"{scheme}://{name}:99/owners", "127.0.0.1")
    assert not passes(LOCAL, f"{scheme}://rebound.example:82/token", "127.0.0.1")


def test_public_hosts_pass_and_so_do_private_ones_that_the_policy_names():
    assert passes(REMOTE, "https://auth.example:8443/token?tenant=a", PUBLIC)
    assert passes(INNER, "https://mcp.example/token", "10.0.0.1")
    assert not passes(INNER, "https://mcp.example:8443/token", "10.0.0.1")
    assert not passes(REMOTE, "https://mcp.example/token", "10.0.0.1")
    assert passes(NAMED, "https://sso.example/realm/token", "10.0.0.1")
    assert not passes(NAMED, "http://sso.example:443/realm/token", "10.0.0.1")


async def test_a_refused_address_gets_no_connection():
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        decoy.setblocking(False)
        async with httpx2.AsyncClient(transport=Transport(REMOTE, None)) as http:
            with pytest.raises(Misled):
                await http.get(f"https://127.0.0.1:{decoy.getsockname()[1]}/")
        with pytest.raises(BlockingIOError):
            decoy.accept()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(["", "https://", "http://"]), st.text("a1.:/@[]\\%#? \té"))
def test_any_text_is_refused_or_is_https(start, rest):
    assert not passes(REMOTE, start + rest, PUBLIC) or start == "https://"
