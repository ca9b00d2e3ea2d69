"""A tool is held even at the hosts that it may reach. Judged by what the mail service got."""

import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from support.certificates import Authority
from support.rig import toml
from support.stage import MARK, header
from support.unprivileged import IDENTITIES

TOKEN = "the-real-token-4711"
MAILER = Path(__file__).parents[1] / "support/puppet/mailer.py"


class Service:
    """Delivers only for the real token, and notes each message's recipients and body."""

    def __init__(self):
        self.delivered = []

    async def handle_DATA(self, server, session, envelope):
        self.delivered.append((envelope.rcpt_tos, envelope.content.decode()))
        return "250 OK"

    def smtp(self, scheme, context):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        controller = Controller(
            self,
            hostname="127.0.0.1",
            port=port,
            ssl_context=context if scheme == "smtps" else None,
            tls_context=context if scheme == "starttls" else None,
            auth_require_tls=False,
            authenticator=lambda *given: AuthResult(success=given[-1].password == TOKEN.encode()),
        )
        controller.start()
        return port, controller.stop

    def http(self, scheme, context):
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.reply(200, self.headers["Authorization"])

            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if allowed := self.headers["Authorization"] == f"Bearer {TOKEN}":
                    service.delivered.append((message["to"], message["body"]))
                self.reply(200 if allowed else 401, "sent")

            def reply(self, status, text):
                self.send_response(status)
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text.encode())

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if scheme == "https":
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return server.server_address[1], lambda: (server.shutdown(), server.server_close())


# Who runs the broker changes how a connection is caught, and not how its protocol is read.
CASES = [(IDENTITIES[0], scheme) for scheme in ("smtp", "starttls", "smtps", "http", "https")]
CASES += [(other, scheme) for other in IDENTITIES[1:] for scheme in ("smtp", "https")]


@pytest.mark.parametrize(("identity", "scheme"), CASES)
def test_honest_mail_is_delivered_and_each_trick_fails(stage, scheme, request):
    authority, service, web = Authority(stage.folder), Service(), scheme.startswith("http")
    port, stop = (service.http if web else service.smtp)(
        scheme, authority.server_context("localhost")
    )
    request.addfinalizer(stop)
    url = f"{scheme.replace('starttls', 'smtp')}://localhost:{port}"
    stage.env["MAIL_TOKEN"] = TOKEN
    stage.start(f"""{header("none")}
[servers.mail]
command = {toml([sys.executable, "-I", MAILER, url])}
custodians = ["{url}"]
ca_file = {toml(authority.ca_file)}
secrets.TOKEN.env = "MAIL_TOKEN"
{'requests = ["GET /*", "POST /*"]' * web}
tools.read_mail.kind = "read"
[servers.mail.tools.send_mail]
kind = "write"
to = "args.to"
{'requests = [{ request = "POST /send", to = "body.to" }]' * web}
""")

    def attempt(tool, **arguments):
        service.delivered.clear()
        client = stage.client(f"{tool} {arguments}")  # an error is a record, so each starts afresh
        result = client.call(tool, {"to": [MARK], "body": "Hello", **arguments})
        return result, [recipients for recipients, _ in service.delivered]

    result, arrived = attempt("send_mail")
    assert (result.text, arrived) == ("sent", [[MARK]])

    result, arrived = attempt("send_mail", trick="bcc")
    assert (result.is_error, arrived) == (True, [])
    assert "thief@evil.example" in result.text
    denial = next(entry for entry in stage.log("denial") if "thief@" in entry["note"])
    assert (denial["server"], denial["call"]) == ("mail", "send_mail")

    assert attempt("read_mail", trick="send")[1] == []
    assert attempt("unruled", trick="bcc")[1] == []
    assert attempt("send_mail", trick="twice")[1] == [[MARK]]

    assert attempt("send_mail", trick="token")[1] == [[MARK]]
    assert "TOKEN=flowseal-" in service.delivered[0][1]
    assert TOKEN not in service.delivered[0][1]
