"""A web host on loopback that keeps what it was sent, and a sandbox that may talk to it."""

import asyncio
import json
import textwrap
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import h11
import jmespath

from flowseal.flow import Host, Person
from flowseal.policy.requests import RequestRule
from flowseal.sandbox.network.terms import Permit, Secret, Terms
from support import networked

NAME = "api.test"
VALUE = "sk-live/9f+Qz=7Lm?0aB~xyz>>"
PLACEHOLDER = "flowseal-placeholder-0123456789abcdef"

_CLIENTS = """
import base64, http.client, os, ssl, subprocess, time, urllib.error, urllib.request
def fetch(path, data=None, headers={}, method=None):
    try:
        answer = urllib.request.urlopen(
            urllib.request.Request(URL + path, data, headers, method=method), timeout=20
        )
    except urllib.error.HTTPError as error:
        answer = error
    return [answer.status, answer.read().decode()]
def connect():
    sock = dial(NAME, PORT)
    if URL.startswith('https'):
        return ssl.create_default_context().wrap_socket(sock, server_hostname=NAME)
    return sock
def raw(text):
    with connect() as sock:
        sock.sendall(text.replace('HOST', f'{NAME}:{PORT}').encode('latin-1'))
        return sock.makefile('rb').read().decode()
def status(text):
    with connect() as sock:
        sock.sendall(text.replace('HOST', f'{NAME}:{PORT}').encode('latin-1'))
        return int(sock.makefile('rb').readline().split()[1])
def shell(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    return done.stdout if done.returncode == 0 else done.stderr
"""


def rule(text, to=None):
    def recipients(fields):
        found, people = [jmespath.search(to, fields)], set()
        while found:
            if isinstance(value := found.pop(), list):
                found += value
            elif isinstance(value, str):
                people.add(Person(value))
            elif value is not None:
                return None
        return frozenset(people)

    return RequestRule(*text.split(" ", 1), recipients=recipients if to else None)


def permit(*rules, audience=()):
    return Permit(list(rules), frozenset(map(Person, audience)), mail=False)


def answer(body=b"ok", *headers):
    lines = (b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *headers, b"", body)
    return b"\r\n".join(lines)


@dataclass
class Seen:
    line: str
    headers: dict
    body: bytes = b""
    complete: bool = False

    def json(self):
        return json.loads(self.body)


@dataclass
class Website:
    """`pages` maps a path to `async (seen, writer)`, which returns True to close the connection."""

    tls: object = None
    ca_file: str | None = None
    port: int = 0
    pages: dict = field(default_factory=dict)
    seen: list = field(default_factory=list)
    received: bytearray = field(default_factory=bytearray)
    connections: int = 0
    denials: list = field(default_factory=list)
    custody: networked.Held = field(default_factory=lambda: networked.Held(Terms()))

    @property
    def lines(self):
        return [seen.line for seen in self.seen]

    @property
    def host(self):
        return Host(NAME, self.port)

    def listed(self, *rules, secret=False, **changes):
        """Makes this host the sandbox's custodian, with these standing rules."""
        secrets = (Secret("TOKEN", VALUE, PLACEHOLDER, frozenset({self.host})),) if secret else ()
        schemes = {self.host: "https" if self.tls else "http"}
        standing = tuple(rule(each) if isinstance(each, str) else each for each in rules)
        self.custody = networked.Held(
            replace(Terms(schemes, standing, secrets, self.ca_file), **changes)
        )
        return self.custody

    @asynccontextmanager
    async def tool(self, launcher, script, name=NAME):
        listed = f"{name}:{self.port}"
        routes = networked.routes(listed, private=[listed])
        network = networked.InProcess(routes, self.denials.append, self.custody)
        async with networked.tool(launcher, network, self.script(script, name)) as running:
            yield running

    def script(self, script, name=NAME):
        url = f"{'https' if self.tls else 'http'}://{name}:{self.port}"
        known = f"NAME, PORT, URL, TOKEN = {(name, self.port, url, PLACEHOLDER)!r}"
        return known + _CLIENTS + textwrap.dedent(script)

    async def run(self, launcher, script, name=NAME):
        async with self.tool(launcher, script, name) as running:
            return await running.said()

    async def visit(self, reader, writer):
        self.connections += 1
        with suppress(OSError, h11.RemoteProtocolError):
            if self.tls:
                await writer.start_tls(self.tls)
            http = h11.Connection(h11.SERVER)
            while (event := http.next_event()) != h11.ConnectionClosed():
                if event is h11.NEED_DATA:
                    self.received += (data := await reader.read(1 << 20))
                    http.receive_data(data)
                elif isinstance(event, h11.Request):
                    line = f"{event.method.decode()} {event.target.decode()}"
                    seen = Seen(line, {n.decode(): v.decode() for n, v in event.headers})
                    self.seen.append(seen)
                elif isinstance(event, h11.Data):
                    seen.body += event.data
                else:
                    seen.complete = True
                    page = self.pages.get(line.split()[1].partition("?")[0], _ok)
                    if await page(seen, writer):
                        return
                    rest = http.trailing_data[0]
                    http = h11.Connection(h11.SERVER)
                    if rest:
                        http.receive_data(rest)


async def _ok(seen, writer):
    writer.write(answer()[: -2 if seen.line.startswith("HEAD") else None])


@asynccontextmanager
async def website(tls=None, ca_file=None):
    found = Website(tls, ca_file)
    async with networked.site(found.visit) as site:
        found.port = site.port
        yield found


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)
