"""Runs slack-mcp-server, inside its sandbox, behind a proxy that leads to the mock.

The server has no setting for its API's address, but it honours one for a proxy. This proxy takes
off TLS and passes each request to the custodian that the test's policy lists, so the broker reads
them all. Arguments: the mock's port, a PEM file for Slack's names, and the server's command.
"""

import http.client
import os
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

port, pem, *command = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(pem)


class Detour(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        Detour(context.wrap_socket(self.connection, server_side=True), None, self.server)
        self.close_connection = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if not size:
                break
        headers = {k: v for k, v in self.headers.items() if k not in ("Host", "Transfer-Encoding")}
        mock = http.client.HTTPConnection("127.0.0.1", int(port))
        mock.request(self.command, self.path, body or None, headers)
        response = mock.getresponse()
        reply = response.read()
        mock.close()
        self.send_response(response.status)
        self.send_header("Content-Type", response.getheader("Content-Type", ""))
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = relay

    def log_message(self, *_):
        pass


proxy = ThreadingHTTPServer(("127.0.0.1", 0), Detour)
threading.Thread(target=proxy.serve_forever, daemon=True).start()
settings = {"SLACK_MCP_PROXY": f"http://127.0.0.1:{proxy.server_port}"}
sys.exit(subprocess.call(command, env=os.environ | settings))
