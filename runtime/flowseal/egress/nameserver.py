"""Answers a sandbox's DNS queries from its routes alone. No query is ever passed on."""

from collections.abc import Callable
from ipaddress import IPv4Address

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.reversename
import dns.rrset

from flowseal.flow.hosts import canonical_host, literal_address
from flowseal.policy.routes import Denial, Routes
from flowseal.sandbox.network.stubs import Stubs

MAX_QUERY = 512
_TTL = 60


class Nameserver:
    """A name with an open port has one A record, its stub. No other name exists."""

    def __init__(self, routes: Routes, stubs: Stubs, report: Callable[[Denial], None]) -> None:
        self._routes = routes
        self._stubs = stubs
        self._report = report
        self._reported: tuple[Denial, int] | None = None

    def answer(self, wire: bytes) -> bytes | None:
        """The reply to one datagram, or None if it is not a query."""
        try:
            query = dns.message.from_wire(wire[:MAX_QUERY], question_only=True)
        except (dns.exception.DNSException, ValueError):
            return None
        if query.flags & dns.flags.QR:
            return None
        reply = dns.message.Message(query.id)
        reply.flags = dns.flags.QR | dns.flags.RA | (query.flags & dns.flags.RD)
        reply.set_opcode(query.opcode())
        if query.opcode() != dns.opcode.QUERY:
            reply.set_rcode(dns.rcode.NOTIMP)
        elif len(query.question) != 1:
            reply.set_rcode(dns.rcode.FORMERR)
        else:
            question = query.question[0]
            reply.question.append(question)
            address = self._look_up(question)
            if address is None:
                reply.set_rcode(dns.rcode.NXDOMAIN)
            elif (question.rdclass, question.rdtype) == (dns.rdataclass.IN, dns.rdatatype.A):
                record = dns.rrset.from_text(question.name, _TTL, "IN", "A", str(address))
                reply.answer.append(record)
        return reply.to_wire()

    def _look_up(self, question: dns.rrset.RRset) -> IPv4Address | None:
        if _is_reverse_lookup(question):
            return None
        # A dot or an odd byte inside a label comes out escaped, and no host name has a backslash.
        text = question.name.to_text(omit_final_dot=True)
        name = _host_name(text)
        if name is None:
            denial = Denial(text, "it is not a host name", "correct the name that the tool uses")
        elif name == "localhost":
            return IPv4Address("127.0.0.1")
        elif refusal := self._routes.check_name(name):
            denial = refusal
        else:
            return self._stubs.address_of(name)
        self._report_once(denial, question.rdtype)
        return None

    def _report_once(self, denial: Denial, rdtype: int) -> None:
        """One lookup is usually a pair of queries, for A and AAAA."""
        previous, self._reported = self._reported, None
        if previous is None or previous[0] != denial or previous[1] == rdtype:
            self._reported = denial, rdtype
            self._report(denial)


def _host_name(text: str) -> str | None:
    try:
        name = canonical_host(text)
    except ValueError:
        return None
    return name if literal_address(name) is None else None


def _is_reverse_lookup(question: dns.rrset.RRset) -> bool:
    """Libraries make these unasked, and no policy line would allow one."""
    zones = (dns.reversename.ipv4_reverse_domain, dns.reversename.ipv6_reverse_domain)
    return question.rdtype == dns.rdatatype.PTR and any(map(question.name.is_subdomain, zones))
