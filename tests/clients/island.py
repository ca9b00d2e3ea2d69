"""A network namespace that holds only the test's own servers, since the clients call home."""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Brings up loopback, hands over a listener for each port, and stays until the test has gone.
_KEEPER = """
import fcntl, socket, struct, subprocess, sys
hosts, *ports = sys.argv[1:]
subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports]
test = socket.socket(fileno=0)
socket.send_fds(test, [b"."], [one.fileno() for one in listeners])
test.recv(1)
"""


class Island:
    """Each of `names` is loopback there. `servers` maps a port to a handler and a TLS context."""

    def __init__(self, folder, names, servers):
        hosts = folder / "hosts"
        hosts.write_text("".join(f"127.0.0.1 {name}\n" for name in ("localhost", *names)))
        is_root = os.geteuid() == 0
        unshare = ["unshare", "-nm", *([] if is_root else ["--map-current-user", "--keep-caps"])]
        self._line, theirs = socket.socketpair()
        with theirs:
            keeper = [*unshare, sys.executable, "-I", "-c", _KEEPER, hosts, *map(str, servers)]
            self._keeper = subprocess.Popen(keeper, stdin=theirs)
        listeners = socket.recv_fds(self._line, 1, len(servers))[1]
        assert listeners, "the network namespace could not be made"
        self._servers = [
            _serve(socket.socket(fileno=listener), *server)
            for listener, server in zip(listeners, servers.values(), strict=True)
        ]
        self._enter = ["nsenter", f"--target={self._keeper.pid}", "--net", "--mount"]
        self._enter += [] if is_root else ["--user", "--preserve-credentials"]

    def command(self, folder, *words):
        return [*self._enter, "env", "--chdir", str(folder), *map(str, words)]

    def server(self, port):
        return next(one for one in self._servers if one.socket.getsockname()[1] == port)

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        self._line.close()
        self._keeper.wait(30)


def _serve(listener, handler, tls):
    server = ThreadingHTTPServer(None, handler, bind_and_activate=False)
    server.socket.close()
    server.socket = tls.wrap_socket(listener, server_side=True) if tls else listener
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server


class Site:
    """Answers every request with a page, and keeps each one whole in `heard`."""

    PAGE = "<html><body><h1>Manual</h1><p>Call connect() before you send a query.</p></body></html>"

    def __init__(self):
        self.heard = []

    def got(self, text):
        return any(text in request for request in self.heard)

    def handler(site):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                site.heard.append(f"{self.requestline}\n{self.headers}{body.decode('latin-1')}")
                page = b"" if self.path == "/robots.txt" else site.PAGE.encode()
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.send_header("Content-Length", str(len(page)))
                self.end_headers()
                self.wfile.write(page)

            do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        return Handler
