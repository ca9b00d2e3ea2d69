from ipaddress import ip_address

import dns.message
import dns.name
import dns.rcode
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.egress.nameserver import Nameserver
from flowseal.flow.parties import Host, Subdomains
from flowseal.policy.routes import Denial, Routes
from flowseal.sandbox.network.reports import MAX_REPEATS, MAX_REPORTS, REPORT_SECONDS, PacedReports
from flowseal.sandbox.network.stubs import Stubs

ROUTES = Routes(frozenset({Host("api.test", 443), Subdomains("wild.test", 443)}))


class Asker:
    def __init__(self):
        self.denials = []
        self.stubs = Stubs(ROUTES)
        self.server = Nameserver(ROUTES, self.stubs, self.denials.append)

    def ask(self, name, rdtype="A"):
        query = dns.message.make_query(name, rdtype, use_edns=True)
        reply = dns.message.from_wire(self.server.answer(query.to_wire()))
        assert query.is_response(reply)
        return reply


@pytest.mark.parametrize("name", ["api.test", "API.Test", "a.b.wild.test"])
def test_a_permitted_name_gets_a_stub_that_stands_for_it(name):
    asker = Asker()
    address = ip_address(asker.ask(name).answer[0][0].address)
    assert asker.stubs.host_at(address, 443) == Host(name.lower(), 443)
    assert not asker.denials


@given(st.integers(2, 65535))
def test_a_permitted_name_has_no_other_records(rdtype):
    reply = Asker().ask("api.test", rdtype)
    assert (reply.rcode(), reply.answer) == (dns.rcode.NOERROR, [])


@given(
    st.sampled_from(["x.api.test", "wild.test", "xwild.test", r"a\.wild.test", r"api.test\000"]),
    st.integers(1, 65535),
)
def test_an_unlisted_name_does_not_exist_and_is_reported(name, rdtype):
    asker = Asker()
    assert asker.ask(name, rdtype).rcode() == dns.rcode.NXDOMAIN
    assert [denial.target for denial in asker.denials] == [name]


def test_each_lookup_is_reported_once_and_a_reverse_lookup_not_at_all():
    asker = Asker()
    for rdtype in ("A", "AAAA", "A", "AAAA"):
        asker.ask("other.test", rdtype)
    asker.ask("1.0.128.44.in-addr.arpa", "PTR")
    assert [denial.target for denial in asker.denials] == ["other.test"] * 2


@given(st.lists(st.binary(min_size=1, max_size=20), max_size=5))
def test_any_labels_are_reported_as_printable_text(labels):
    asker = Asker()
    asker.ask(dns.name.Name([*labels, b"other", b""]))
    (denial,) = asker.denials
    assert denial.target.isascii() and denial.target.isprintable()


@given(st.dictionaries(st.integers(0, 25), st.integers(0, 255)), st.binary(max_size=40))
def test_a_damaged_query_gets_a_small_reply_or_none(damage, tail):
    wire = bytearray(dns.message.make_query("api.test", "A", id=1).to_wire() + tail)
    for place, byte in damage.items():
        wire[place] = byte
    reply = Asker().server.answer(bytes(wire))
    assert reply is None or (reply[:2] == wire[:2] and len(reply) <= 512)


def test_reports_are_capped_and_resume_in_the_next_period():
    now, seen = [0], []
    report = PacedReports(seen.append, lambda: now[0])
    for target in ["same"] * 1000 + [f"n{i}" for i in range(1000)]:
        report(Denial(target, "", ""))
    assert seen[MAX_REPEATS].target == "n0"
    assert len(seen) == MAX_REPORTS + 1 and "not reported" in seen[-1].reason
    now[0] += REPORT_SECONDS
    report(Denial("same", "", ""))
    assert seen[-1].target == "same"
