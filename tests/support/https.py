"""Brokers that serve MCP over HTTPS from one database, and clients of them."""

import itertools
import json
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from flowseal.broker.network.https import lend_files
from flowseal.broker.network.ports import Tls
from network.issuing import Issuer
from support.afar import free_port
from support.certificates import Authority
from support.stage import EMILY, HARMLESS, MARK, ME, SECRET, Stage, header
from support.team import team

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
LEAK = {"name": "mail_send_mail", "arguments": {"to": EMILY, "body": SECRET}}
GREETING = {"name": "mail_send_mail", "arguments": {"to": EMILY, "body": HARMLESS}}
ALLOW = {"action": "accept", "content": {"answer": "allow"}}

_numbers = itertools.count(1)


def request(method, params=None, id=None):
    return {"jsonrpc": "2.0", "id": id or next(_numbers), "method": method, "params": params or {}}


def messages_in(response):
    """As they arrive, from a stream of events or a plain body."""
    if response.headers["content-type"] == "application/json":
        yield json.loads(response.read())
    else:
        yield from (json.loads(x[5:]) for x in response.iter_lines() if x.startswith("data:"))


class Site:
    """`mail` hears what each person's mail server sends."""

    def __init__(self, folder, running, count, people, database):
        self.stage = running.enter_context(Stage(folder / "stage"))
        self.authority, self.mail = Authority(folder), self.stage.decoy()
        self.pem = self.authority.issue("127.0.0.1")
        self.issuer = running.enter_context(Issuer(self.authority))
        self.trust = ssl.create_default_context(cafile=self.authority.ca_file)
        self.http = running.enter_context(self.new_http())
        self.ports = [free_port() for _ in range(count)]
        people = people(self) if people else self.issuer.settings()
        policy = f'{header("none", retries=50)}[people]\nallowed = ["*@example.org"]\n{people}'
        self._keys = self.stage.folder_named("keys")
        self._account(ME)
        key = f'secrets.KEY = {{ file = "{self._keys}/{{user}}", expose = true }}\n'
        policy += self.stage.custodian("mail", self.mail).replace("prefix", f"{key}prefix", 1)
        self.brokers = running.enter_context(
            team(folder, policy, count, database, options=lambda n: self.options(self.ports[n]))
        )
        self.inbox = {"name": "mail_read_mail", "arguments": self.stage.inbox((MARK, SECRET))}

    def _account(self, address):
        (self._keys / address).touch(0o600)
        (self._keys / address).write_text(f"key-of-{address}")
        return address

    def newcomer(self):
        return self._account(f"person{next(_numbers)}@example.org")

    def options(self, port):
        return "--mcp", f"127.0.0.1:{port}", "--tls-cert", self.pem, "--tls-key", self.pem

    def new_http(self):
        limits = httpx2.Limits(max_connections=None)
        return httpx2.Client(verify=self.trust, trust_env=False, timeout=60, limits=limits)

    def url(self, at=0, path="/mcp"):
        return f"https://127.0.0.1:{self.ports[at]}{path}"

    def token(self, person, approves=False, **claims):
        return self.issuer.token(email=person, scope="flowseal:approve" * approves, **claims)

    def connect(self, at=0):
        plain = socket.create_connection(("127.0.0.1", self.ports[at]), 60)
        return self.trust.wrap_socket(plain, server_hostname="127.0.0.1")

    @asynccontextmanager
    async def sdk(self, token=None, path="/mcp", auth=None, **options):
        """The SDK's client, whose requests go to each broker in turn."""
        ports = itertools.cycle(self.ports)

        class Balancer(httpx2.AsyncHTTPTransport):
            async def handle_async_request(_, sent):
                url = sent.url.copy_with(port=next(ports)) if sent.url.port in self.ports else None
                parts = {"stream": sent.stream, "extensions": sent.extensions}
                sent = httpx2.Request(sent.method, url or sent.url, headers=sent.headers, **parts)
                return await super().handle_async_request(sent)

        headers = {"authorization": f"Bearer {token}"} if token else {}
        settings = {"headers": headers, "auth": auth, "trust_env": False, "timeout": 60}
        async with (
            httpx2.AsyncClient(transport=Balancer(verify=self.trust), **settings) as http,
            Client(
                streamable_http_client(self.url(0, path), http_client=http), **options
            ) as client,
        ):
            yield client

    @contextmanager
    def hurried(self, **constants):
        """One more front end of the first broker, with other limits. Gives its place in `ports`."""
        script = "import sys; from flowseal.frontends.gateway.https.process import main\n"
        for name, value in constants.items():
            script += (
                f"[module] = [m for n, m in sys.modules.items() if 'gateway.http' in n and "
                f"{name!r} in vars(m) and n.endswith({value[0]!r})]; module.{name} = {value[1]}\n"
            )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            lend_files(Tls(Path(self.pem), Path(self.pem))) as asking,
            subprocess.Popen(
                [sys.executable, "-c", f"{script}main()"],
                pass_fds=(passed := [listener.fileno(), asking.fileno()]),
                text=True,
                **pipes,
            ) as process,
        ):
            settings = [*passed, self.pem, self.pem, str(self.brokers[0].state)]
            print(json.dumps(settings), file=process.stdin, flush=True)
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            self.ports.append(listener.getsockname()[1])
            try:
                yield len(self.ports) - 1
            finally:
                self.ports.pop()
            assert "Traceback" not in (errors := process.communicate()[1]), errors


@contextmanager
def new_site(folder, count=1, people=None, database=None):
    with ExitStack() as running:
        yield Site(folder, running, count, people, database)


class Chat:
    """One MCP session, a request at a time. `at` chooses the broker."""

    def __init__(self, site, token, path="/mcp", hello=HELLO, at=0):
        self.site, self.token, self.path, self.id, self.at = site, token, path, None, at
        response = self.post(request("initialize", hello))
        assert response.status_code == 200, response.text
        self.id = response.headers["mcp-session-id"]

    def stream(self, message=None, at=None, **headers):
        """With no message, the session's own stream."""
        own = {"authorization": f"Bearer {self.token}", "mcp-session-id": self.id}
        headers = {name: value for name, value in (own | headers).items() if value}
        url = self.site.url(self.at if at is None else at, self.path)
        return self.site.http.stream(
            "POST" if message else "GET", url, json=message, headers=headers
        )

    def post(self, message, at=None, **headers):
        with self.stream(message, at, **headers) as response:
            response.read()
        return response

    def call(self, params, at=None, **headers):
        return next(messages_in(self.post(request("tools/call", params), at, **headers)))["result"]

    def sends(self, params=LEAK, at=None):
        """Whether the mail server heard of it. The client must be told the same."""
        before, result = len(self.site.mail.heard), self.call(params, at)
        arrived = len(self.site.mail.heard) > before
        assert arrived != bool(result.get("isError")), result
        return arrived

    def answer(self, form, result, at=None):
        assert form["method"] == "elicitation/create", form
        return self.post({"jsonrpc": "2.0", "id": form["id"], "result": result}, at).status_code

    def cancel(self, id, at=None):
        notice = {"method": "notifications/cancelled", "params": {"requestId": id}}
        return self.post({"jsonrpc": "2.0", **notice}, at).status_code
