"""The address rules are tested as pure functions: nothing here opens a socket."""

from dataclasses import replace
from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.flow.hosts import parse_endpoint
from flowseal.flow.parties import ANYONE, Host, Subdomains
from flowseal.policy.addresses import STUB_RANGE, is_public
from flowseal.policy.routes import Routes
from flowseal.sandbox.network.doors import Door, bindable, doors_for
from flowseal.sandbox.network.stubs import MAX_WILDCARD_NAMES, Stubs

PUBLIC = ip_address("93.184.216.34")
PRIVATE = ip_address("10.0.0.7")
API = Host("api.example.org", 443)
BELOW = Subdomains("example.org", 443)

NAMES = st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=3).map(".".join)
PORTS = st.sampled_from([25, 80, 443])
HOSTS = st.builds(Host, NAMES, PORTS)
PARTIES = st.frozensets(HOSTS | st.builds(Subdomains, NAMES, PORTS) | st.just(ANYONE), max_size=4)


def routes(*allowed, private=(), refused=()):
    return Routes(frozenset(allowed), frozenset(private), frozenset(refused))


def among(parties, host):
    labels = host.name.split(".")
    parents = {Subdomains(".".join(labels[i:]), host.port) for i in range(1, len(labels))}
    return host in parties or bool(parents & parties)


@given(PARTIES, PARTIES, HOSTS)
def test_hosts_are_permitted_as_a_naive_model_says(allowed, refused, host):
    reachable = among(allowed, host) or (ANYONE in allowed and host.port != 25)
    barred = ANYONE in refused or any(among(refused, Host(host.name, p)) for p in (25, 80, 443))
    expected = host in allowed or (reachable and not barred)
    assert (routes(*allowed, refused=refused).check_host(host) is None) == expected


@given(PARTIES, PARTIES, NAMES)
def test_a_name_resolves_exactly_when_some_port_of_it_is_open(allowed, refused, name):
    rules = routes(*allowed, refused=refused)
    some_open = any(rules.check_host(Host(name, port)) is None for port in (25, 80, 443))
    assert (rules.check_name(name) is None) == some_open


@given(PARTIES, HOSTS)
def test_every_permitted_host_has_a_door(allowed, host):
    rules = routes(*allowed)
    stubs = Stubs(rules)
    if rules.check_host(host) is None:
        door = Door(stubs.address_of(host.name), host.port)
        assert {door, door.widened()} & set(bindable(doors_for(rules, stubs)))


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "127.0.0.1", "10.1.2.3", "172.31.0.1", "192.168.0.1", "100.100.100.200"),
        *("169.254.169.254", "168.63.129.16", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "::127.0.0.1", "fe80::1", "fec0::1", "fd00:ec2::254", "ff0e::1"),
        *("64:ff9b:1::1", "2001::1", "2002:7f00:1::", "::ffff:0:7f00:1"),
    ],
)
def test_an_address_that_is_not_globally_routable_is_private(address):
    assert not is_public(ip_address(address))


@given(st.ip_addresses())
def test_nothing_is_public_that_python_calls_private(address):
    if is_public(address) and address.packed[:4] != b"\x00\x64\xff\x9b":
        plain = getattr(address, "ipv4_mapped", None) or address
        assert plain.is_global and not plain.is_multicast


@given(st.ip_addresses(v=4), st.sampled_from(["::ffff:", "64:ff9b::"]))
def test_a_wrapped_address_is_judged_by_what_it_wraps(address, prefix):
    wrapped = IPv6Address(f"{prefix}{address}")
    assert is_public(wrapped) == is_public(address)
    assert not is_public(wrapped, own={address})


def test_a_listed_name_is_reached_at_public_addresses():
    addresses = [PUBLIC, ip_address("2606:2800:220:1::1")]
    assert routes(API).check_addresses(API, addresses, own=()) is None


def test_one_private_address_refuses_the_name_until_the_policy_allows_it():
    denial = routes(API).check_addresses(API, [PUBLIC, PRIVATE], own=())
    assert denial.target == "api.example.org:443"
    assert "10.0.0.7" in denial.reason and "allow_private" in denial.fix
    for private in (API, BELOW):
        assert routes(API, private=[private]).check_addresses(API, [PRIVATE], own=()) is None


def test_this_machines_own_public_address_is_private():
    denial = routes(ANYONE).check_addresses(API, [PUBLIC], own={PUBLIC})
    assert "`network` and `allow_private`" in denial.fix


def test_a_private_literal_must_be_listed_exactly():
    host = Host(str(PRIVATE), 80)
    assert routes(ANYONE, private=[ANYONE, host]).check_addresses(host, [PRIVATE], own=())
    assert routes(host).check_addresses(host, [PRIVATE], own=()) is None


def test_a_wildcard_name_does_not_lead_to_an_untrusted_address():
    rules = routes(ANYONE, refused=[Host(str(PUBLIC), 443)])
    assert "untrusted" in rules.check_addresses(API, [PUBLIC], own=()).reason


@pytest.mark.parametrize("spelling", ["{}", "::ffff:{}", "64:ff9b::{}"])
@pytest.mark.parametrize("port", [80, 443])
def test_an_untrusted_names_address_is_refused_in_any_form_unless_the_name_is_listed(
    spelling, port
):
    host, at = Host(API.name, port), frozenset({Host(str(PUBLIC), 8443)})
    theirs, next_door = (ip_address(spelling.format(one)) for one in (PUBLIC, PUBLIC + 1))
    assert routes(ANYONE).check_addresses(host, [next_door, theirs], (), at)
    assert routes(ANYONE).check_addresses(host, [next_door], (), at) is None
    assert routes(ANYONE, host).check_addresses(host, [theirs], (), at) is None


@pytest.mark.parametrize("address", ["127.0.0.2", "::1", "::ffff:127.0.0.1", "0.0.0.0", PRIVATE])
def test_not_even_a_listed_name_reaches_the_consent_page(address):
    page, other = Host(API.name, 8700), Host(API.name, 8701)
    rules = Routes(frozenset({page, other}), frozenset({page, other}), page_port=8700)
    assert "consent" in rules.check_addresses(page, [ip_address(address)], {PRIVATE}).reason
    assert rules.check_addresses(other, [ip_address(address)], {PRIVATE}) is None
    assert rules.check_addresses(page, [PUBLIC], {PRIVATE}) is None


def test_a_local_service_may_be_called_localhost_although_the_consent_page_is():
    service = Host("127.0.0.1", 3000)
    assert (
        routes(service, refused=[Host("localhost", 8700)]).check_alias(service, "localhost") is None
    )


def test_stubs_pass_a_tools_own_guard_against_private_addresses():
    assert STUB_RANGE[1].is_global and STUB_RANGE[-2].is_global


def test_a_listed_literal_is_never_given_out_as_a_stub():
    literal = Host(str(STUB_RANGE[1]), 443)
    assert Stubs(routes(literal, API)).host_at(STUB_RANGE[1], 443) == literal


def test_beyond_the_cap_the_oldest_wildcard_name_is_forgotten():
    stubs = Stubs(routes(API, BELOW))
    listed = stubs.address_of(API.name)
    given_out = [stubs.address_of(f"n{i}.example.org") for i in range(MAX_WILDCARD_NAMES + 1)]
    assert len(set(given_out)) == len(given_out)
    assert stubs.host_at(given_out[0], 443).name == str(given_out[0])
    assert stubs.host_at(given_out[1], 443).name == "n1.example.org"
    assert stubs.host_at(listed, 443) == API


@pytest.mark.parametrize(
    ("only", "reached"),
    [
        ("a.example:80", "a.example:80 a.example:443 www.a.example:80 www.a.example:443"),
        ("www.a.example:443", "a.example:443 www.a.example:443"),
        ("www.example:443", "www.example:443"),
        ("93.184.216.34:80", "93.184.216.34:80 93.184.216.34:443"),
        ("b.example:443", "b.example:443"),
    ],
)
def test_a_consented_call_follows_its_sites_ordinary_redirects_and_no_others(only, reached):
    names = "a.example www.a.example m.a.example www.www.a.example example www.example"
    names += " b.example www.b.example 93.184.216.34"
    held = replace(routes(ANYONE, refused=[Host("www.b.example", 443)]), only=parse_endpoint(only))
    hosts = (Host(name, port) for name in names.split() for port in (80, 443, 8080))
    assert {str(host) for host in hosts if not held.check_host(host)} == set(reached.split())
