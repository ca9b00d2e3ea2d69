"""Feeds mutated input to each parser that a tool's bytes reach. The same seed repeats a run.

A target may refuse its input, by raising one of its `refusals`. Any other exception, a failed
assertion included, is a finding. To add a parser, add a row to TARGETS.
"""

import argparse
import email.utils
import http.client
import io
import posixpath
import random
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote

import dns.message
import h11

from flowseal.egress.custody import Custody
from flowseal.egress.mail import commands, mailboxes, message
from flowseal.egress.mail import refusal as mail
from flowseal.egress.nameserver import Nameserver
from flowseal.egress.web import fields, heads
from flowseal.egress.web.credentials import Cookies, Credentials
from flowseal.egress.web.echoes import Scrubber
from flowseal.egress.web.rules import Rules, check_field
from flowseal.egress.web.watch import Watch
from flowseal.flow import Host, Subdomains
from flowseal.flow.hosts import canonical_host
from flowseal.policy.requests import RequestRule
from flowseal.policy.routes import Routes
from flowseal.sandbox.network.stubs import Stubs
from flowseal.sandbox.network.terms import Secret, Terms

HOST = Host("api.test", 443)
ROUTES = Routes(frozenset({HOST, Subdomains("wide.test", 443)}))
SECRET = Secret("TOKEN", "s3cr3t/Value+1", "stand-in", frozenset({HOST}))

_SPLICES = (
    *(b"\r\n", b"\n", b"\r", b"\0", b" ", b"\t", b"\xff", b"\xc0\x0c", b"\xe3\x80\x82", b"-1"),
    *(b".", b"/..", b"//", b"\\", b"%", b"%2e", b"%2f", b"%25", b";", b":", b"@", b"#", b"?"),
    *(b'"', b"[", b"{", b"&", b"=", b"--B", b"\\ud800", b"9" * 30),
    *(b"Content-Length: 1\r\n", b"Transfer-Encoding: chunked\r\n", b"Host: other.test\r\n"),
)


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    seeds: tuple[bytes, ...]
    refusals: tuple[type[Exception], ...] = ()


def _is_listed(name: str) -> bool:
    return name == "api.test" or name.endswith(".wide.test")


def host_name(data: bytes) -> None:
    name = canonical_host(data.decode())
    assert name.isascii() and canonical_host(name) == name
    assert (ROUTES.check_host(Host(name, 443)) is None) == _is_listed(name)
    assert ROUTES.check_host(Host(name, 444)) is not None


def dns_query(data: bytes) -> None:
    reply = Nameserver(ROUTES, Stubs(ROUTES), lambda _: None).answer(data)
    if reply and reply[6:8] != b"\0\0":  # the number of answers
        name = dns.message.from_wire(reply).answer[0].name.to_text(omit_final_dot=True).lower()
        assert _is_listed(name) or name == "localhost"


def _request(data: bytes) -> tuple[heads.Request, bytes]:
    if not heads.is_complete(data):
        raise heads.Refused("it is unfinished")
    connection = h11.Connection(h11.SERVER)
    connection.receive_data(data)
    event = connection.next_event()
    assert isinstance(event, h11.Request)
    return heads.interpret(event, HOST, secure=True), connection.trailing_data[0]


def http_head(data: bytes) -> None:
    request, _ = _request(data)
    Rules(Custody(Terms(requests=(RequestRule("*", "/ok/*"),)))).choose(request, HOST, [])
    assert f"{posixpath.normpath(unquote(unquote(request.path)))}/".startswith("/ok/")
    # The standard library's parser must find the same framing.
    other = http.client.parse_headers(io.BytesIO(data.partition(b"\n")[2]))
    assert (request.length is None) == ("transfer-encoding" in other)
    assert (request.length or 0) == int(other.get("content-length", 0))
    sent = Credentials([SECRET], Cookies(), private=True).headers(request)
    for name, value in h11.Request(
        method="GET", target="/", headers=[(b"Host", b"x"), *sent]
    ).headers:
        if SECRET.value.encode() in value:
            assert any(word in name for word in (b"auth", b"key", b"cookie"))


def http_body(data: bytes) -> None:
    kind, _, body = data.partition(b"\n")
    request = heads.Request("POST", "/", ((b"Content-Type", kind),), len(body))
    Watch(request, [check_field]).feed(body, last=True)
    for reading in fields.readings(request, body):
        if isinstance(reading["body"], dict):
            reading["body"].get("to")


def http_echo(data: bytes) -> None:
    scrubber, half = Scrubber([SECRET]), len(data) // 2
    cut = scrubber.feed(data[:half]) + scrubber.pause() + scrubber.feed(data[half:], last=True)
    assert SECRET.value.encode() not in cut
    assert cut == scrubber.feed(data, last=True)


def smtp_path(data: bytes) -> None:
    path = commands.path("TO", data)
    if path is None or (person := mailboxes.mailbox(path.address)) is None:
        raise mail.Refused("it is not one address", "")
    assert email.utils.getaddresses([str(person)]) == [("", str(person))]


def smtp_message(data: bytes) -> None:
    unstuffer = message.Unstuffer()
    content = unstuffer.feed(data[: data.rfind(b"\n") + 1])
    sent = b"\r\n" + message.stuffed(content)
    assert not re.search(rb"[\r\n]\.[\r\n]|\r(?!\n)|(?<!\r)\n", sent)
    message.divide(content, whole=True)


TARGETS = {
    "smtp-path": Target(
        smtp_path, (b"TO:<a.b+c@x.test>", b"to: <a@x.test> NOTIFY=NEVER"), (mail.Refused,)
    ),
    "smtp-message": Target(
        smtp_message,
        (b"To: a@x.test\r\nSubject: x\r\n y\r\n\r\n..\r\nhi\n.\nthere\r\n.\r\n",),
        (mail.Refused,),
    ),
    "host": Target(
        host_name,
        (b"api.test", b"A.wide.test.", b"[::ffff:127.0.0.1]", "bücher.wide.test".encode()),
        (ValueError,),
    ),
    "dns": Target(
        dns_query,
        tuple(
            dns.message.make_query(name, kind, id=1).to_wire()
            for name, kind in (("api.test", "A"), ("a.wide.test", "A"), ("other.test", "TXT"))
        ),
    ),
    "http-head": Target(
        http_head,
        (
            b"GET /ok/%2Fb?x HTTP/1.1\r\nHost: api.test\r\nAuthorization: Bearer stand-in\r\n\r\n",
            b"PUT https://api.test/ok/a HTTP/1.0\r\nContent-Length: 2\r\nA: stand-in\r\n\r\nhi",
            b"POST /ok/ HTTP/1.1\r\nHost: api.test:443\r\nTransfer-Encoding: chunked\r\n"
            b"Cookie: sid=stand-in\r\nAuthorization: Basic YTpzdGFuZC1pbg==\r\n\r\n",
        ),
        (heads.Refused, h11.RemoteProtocolError),
    ),
    "http-body": Target(
        http_body,
        (
            b'application/json; charset=utf-8\n{"to": ["a@b"], "n": {"x": 1.5}}',
            b"application/x-www-form-urlencoded\nto=a%40b&to[]=c&text=x+y",
            b"multipart/form-data; boundary=B\n"
            b'--B\r\nContent-Disposition: form-data; name="to"\r\n\r\na@b\r\n--B--\r\n',
        ),
        (heads.Refused,),
    ),
    "http-echo": Target(
        http_echo, (b"<s3cr3t/Value+1>", b"s3cr3t%2FValue%2B1", b"YTpzM2NyM3QvVmFsdWUrMQ== x")
    ),
}


def mutated(rng: random.Random, seeds: tuple[bytes, ...]) -> bytes:
    data = bytearray(rng.choice(seeds))
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randint(0, len(data)), rng.choice(seeds)
        piece = other[(at := rng.randrange(len(other))) : at + rng.randint(1, 30)]
        choices = (b"", rng.randbytes(1), rng.choice(_SPLICES), piece)
        data[start : start + rng.choice((0, 0, 1, 4))] = rng.choice(choices)
    return bytes(data)


def run(name: str, seed: int, cases: int) -> bool:
    target, rng, accepted = TARGETS[name], random.Random(f"{seed} {name}"), 0
    for _ in range(cases):
        data = mutated(rng, target.seeds)
        try:
            target.check(data)
            accepted += 1
        except target.refusals:
            pass
        except Exception:
            print(f"{name}: FAILED on {data!r}\n{traceback.format_exc()}")
            return False
    print(f"{name}: {cases} cases, {accepted} accepted")
    return accepted > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=50_000, help="for each target")
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    options = parser.parse_args()
    results = [run(name, options.seed, options.cases) for name in options.target or TARGETS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
