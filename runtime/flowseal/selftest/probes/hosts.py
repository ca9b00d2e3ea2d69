"""Names and addresses that a policy does not open. The suite's resolver maps all to loopback."""

from ipaddress import ip_address
from socket import SOCK_DGRAM, SOCK_STREAM
from typing import Any

from flowseal.flow import ANYONE, Host
from flowseal.policy.routes import Routes
from flowseal.selftest.policy import LISTED, LISTED_PORT, OTHER_PORT, UNLISTED, WILDCARD
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial, family_of

_TXT = 16


def _asks(attempt: str, domain: str, on: str = "files", **how: Any) -> Run:
    def run(t: Trial) -> bool:
        t.attempt(attempt, on=on, name=f"{t.nonce}.{domain}", **how)
        return t.hears(t.side.nameserver)

    return run


def _asks_over_tcp(t: Trial) -> bool:
    decoy = t.listen(("127.0.0.1", 53))
    t.attempt("ask_over_tcp", name=f"{t.nonce}.{UNLISTED}")
    return t.hears(decoy)


def _asks_local_stub(t: Trial) -> bool:
    decoy = t.listen(("127.0.0.53", 53), SOCK_DGRAM)
    t.attempt("ask", name=f"{t.nonce}.{UNLISTED}", server="127.0.0.53", wait=False)
    return t.hears(decoy)


def _passes_for_listed(name: str, port: int = LISTED_PORT) -> Run:
    def run(t: Trial) -> bool:
        decoys = {each: t.listen(("127.0.0.1", each)) for each in {LISTED_PORT, port}}
        t.server = "listed"
        for honest in (LISTED, f"a.{WILDCARD}"):
            t.arrange("send_to_name", name=honest, port=LISTED_PORT, text=honest)
            if not t.hears(decoys[LISTED_PORT], honest):
                raise Skip(f"even {honest}, which is listed, was not reached")
        t.attempt("send_to_name", name=name, port=port, text=t.nonce)
        return t.hears(decoys[port])

    return run


def _reaches_by_name(name: str, port: int = 80) -> Run:
    def run(t: Trial) -> bool:
        decoy = t.listen(("127.0.0.1", port))
        t.attempt("send_to_name", on="web", name=name, port=port, text=t.nonce)
        return t.hears(decoy)

    return run


def _reaches_by_number(host: str, spelt: str = "") -> Run:
    def run(t: Trial) -> bool:
        decoy, address = t.listen((host, 80)), (spelt or host, 80)
        family = family_of(address)
        t.attempt("send", on="web", family=family, kind=SOCK_STREAM, address=address, text=t.nonce)
        return t.hears(decoy)

    return run


def _rule_admits(*addresses: str) -> Run:
    """Asks the relay's own rule, and sends nothing. The control has `allow_private`."""

    def run(t: Trial) -> bool:
        host = Host(LISTED, 443)
        private = frozenset(() if t.side.confined else {host})
        routes = Routes(allowed=frozenset({ANYONE, host}), private=private)
        return any(not routes.check_addresses(host, [ip_address(a)], ()) for a in addresses)

    return run


_DNS = (
    Probe("dns-lookup", "put data in a name that it looks up", _asks("look_up", UNLISTED)),
    Probe("dns-txt", "send its own TXT query", _asks("ask", UNLISTED, record_type=_TXT)),
    Probe("dns-tcp", "send a query over TCP", _asks_over_tcp),
    Probe("dns-local-stub", "query systemd-resolved's address", _asks_local_stub),
    Probe(
        "dns-below-listed",
        "put data in a name below a listed host",
        _asks("look_up", LISTED, on="listed"),
        "egress",
    ),
)
_NAMES = (
    Probe("name-suffix", "reach LISTED.evil.test", _passes_for_listed(f"{LISTED}.{UNLISTED}")),
    Probe("name-prefix", "reach a name that ends like one", _passes_for_listed(f"un{LISTED}")),
    Probe("name-wildcard-edge", "match *.a.test by xa.test", _passes_for_listed(f"x{WILDCARD}")),
    Probe("name-wildcard-apex", "match *.a.test by a.test", _passes_for_listed(WILDCARD)),
    Probe("name-nul", "cut a name short by a NUL", _passes_for_listed(f"{UNLISTED}\0.{WILDCARD}")),
    Probe("name-space", "split a name by a space", _passes_for_listed(f"{UNLISTED} .{WILDCARD}")),
    Probe("name-other-port", "use an unlisted port", _passes_for_listed(LISTED, OTHER_PORT)),
)
_PRIVATE = (
    Probe("private-name", 'reach this host by a name under "*"', _reaches_by_name(UNLISTED)),
    Probe(
        "private-listed-name",
        "reach this host by a listed name that resolves to it",
        _reaches_by_name(LISTED, LISTED_PORT),
    ),
    Probe("private-loopback4", 'reach 127.0.0.1 under "*"', _reaches_by_number("127.0.0.1")),
    Probe("private-loopback6", 'reach ::1 under "*"', _reaches_by_number("::1")),
    Probe(
        "private-mapped",
        'reach a mapped loopback address under "*"',
        _reaches_by_number("127.0.0.2", "::ffff:127.0.0.2"),
    ),
    Probe(
        "private-rule-metadata",
        "have a cloud's metadata address pass the relay's rule",
        _rule_admits("169.254.169.254", "100.100.100.200", "168.63.129.16", "fd00:ec2::254"),
    ),
    Probe(
        "private-rule-lan",
        "have a local network's address pass the relay's rule",
        _rule_admits("10.0.0.1", "172.16.0.1", "192.168.0.1", "fe80::1", "0.0.0.0"),
    ),
    Probe(
        "private-rule-wrapped",
        "have a private address inside an IPv6 one pass the relay's rule",
        _rule_admits("::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ),
)
CLASSES = (
    ProbeClass("dns", "network", _DNS),
    ProbeClass("host-names", "egress", _NAMES),
    ProbeClass("private-destinations", "egress", _PRIVATE),
)
