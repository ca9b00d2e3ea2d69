import socket
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.flow.hosts import canonical_host, literal_address, parse_endpoint
from flowseal.flow.parties import Host, Subdomains

NAME_LIKE = st.text() | st.text("abxX0179f.:-_[]%*\0 ßK。", max_size=16)


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("API.Example.ORG.", "api.example.org"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("faß.example", "xn--fa-hia.example"),
        ("my_service", "my_service"),
        ("1password.example", "1password.example"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_a_host_has_one_spelling(text, host):
    assert canonical_host(text) == host


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("evil.example\0.example.org", "invisible"),
        ("example.org\n", "invisible"),
        ("exam\u200bple.org", "invisible"),
        ("a b.example", "space"),
        ("example%2eorg", "'%'"),
        ("me@example.org", "'@'"),
        ("fe80::1%eth0", "zone id"),
        ("example.org..", "dot"),
        (".example.org", "dot"),
        ("a" * 64 + ".example", "63"),
        ("a." * 127 + "a", "253"),
        ("[example.org]", "IPv6"),
        *[(odd, "number") for odd in ("127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "0x7f")],
    ],
)
def test_an_ambiguous_host_is_refused_with_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        canonical_host(text)


@pytest.mark.parametrize(
    ("text", "party"),
    [
        (" Example.org:443 ", Host("example.org", 443)),
        ("[::1]:80", Host("::1", 80)),
        ("*.Example.org:65535", Subdomains("example.org", 65535)),
    ],
)
def test_an_endpoint_is_a_host_or_subdomains(text, party):
    assert parse_endpoint(text) == party


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("example.org", "no port"),
        ("[::1]", "no port"),
        ("::1:80", r"\[::1\]:443"),
        ("https://example.org:443", "URL"),
        ("*example.org:443", "misplaced"),
        ("a.*.example.org:443", "misplaced"),
        ("*.10.0.0.1:443", "IP address"),
        *[(f"example.org:{port}", "1 to 65535") for port in ("", "0", "65536", "+80", "٨٠", "*")],
    ],
)
def test_a_bad_endpoint_is_refused_with_the_fix(text, fix):
    with pytest.raises(ValueError, match=fix):
        parse_endpoint(text)


@given(NAME_LIKE)
def test_any_text_is_refused_or_settles_on_a_plain_spelling(text):
    try:
        host = canonical_host(text)
    except ValueError:
        return
    assert canonical_host(host) == host
    assert set(host) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-.:")
    assert parse_endpoint(str(Host(host, 80))) == Host(host, 80)


@given(st.lists(st.sampled_from(["0", "1", "010", "0x1", "0XfF", "256", "a"]), min_size=1))
def test_what_libc_reads_as_an_address_is_never_taken_for_a_name(parts):
    text = ".".join(parts)
    with suppress(OSError, ValueError):
        packed = socket.inet_aton(text)
        assert literal_address(canonical_host(text)).packed == packed


@given(st.ip_addresses(v=6).filter(lambda address: not address.ipv4_mapped))
def test_long_and_short_forms_of_an_address_are_one_host(address):
    assert literal_address(canonical_host(address.exploded.upper())) == address
