"""A container registry on loopback, and images that tests build."""

import base64
import gzip
import hashlib
import io
import json
import platform
import re
import subprocess
import sys
import tarfile
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LOGIN = base64.b64encode(b"me:image-password-7d2e").decode()
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]

# Its one tool evaluates the Python that it is given, and answers with the value or the error.
SERVER = """
import json, mmap, os, ssl, sys, urllib.request
def attempt(code):
    try:
        return eval(code, globals())
    except OSError as error:
        return f"failed: {error.strerror or error}"
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]},
    }.get(request["method"], {})
    if request["method"] == "tools/call":
        value = attempt(request["params"]["arguments"]["code"])
        result = {"content": [{"type": "text", "text": json.dumps(value)}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
_PARTS = """
import json, mmap, os, ssl, sys, urllib.request, runpy, pkgutil, encodings.idna, encodings.ascii
files = [getattr(module, "__file__", None) for module in sys.modules.values()]
print(json.dumps([sys.path, [*filter(None, files)]]))
"""


def entry(name, kind=tarfile.REGTYPE, data=b"", **fields):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.mode = kind, len(data), 0o755
    for key, value in fields.items():
        setattr(member, key, value)
    return member, data


def file(name, text="", **fields):
    return entry(name, data=text.encode(), **fields)


def folder(name, **fields):
    return entry(name, tarfile.DIRTYPE, **fields)


def link(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=str(target))


def layer(*entries, compress=gzip.compress):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for member, data in entries:
            archive.addfile(member, io.BytesIO(data))
    return compress(buffer.getvalue())


@cache
def python_layer():
    """As much of this machine's Python as SERVER needs, in /opt, and the variables that find it."""
    python = Path(sys._base_executable).resolve()
    path, files = json.loads(subprocess.check_output([python, "-I", "-S", "-c", _PARTS]))
    linked = subprocess.run(["ldd", python, *(f for f in files if f.endswith(".so"))], stdout=-1)
    places = {f"opt/python{name}": name for name in files} | {"usr/local/bin/python3": python}
    for name in re.findall(r"(/\S+) \(0x", linked.stdout.decode()):
        places[name[1:] if "/ld-" in name else f"opt/libraries/{Path(name).name}"] = name
    entries = (entry(name, data=Path(source).read_bytes()) for name, source in places.items())
    env = ["LD_LIBRARY_PATH=/opt/libraries", f"PYTHONHOME=/opt/python{sys.base_prefix}"]
    env.append("PYTHONPATH=" + ":".join(f"/opt/python{one}" for one in path))
    return layer(*entries, file("app/server.py", SERVER), compress=bytes), env


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class ImageRegistry(ThreadingHTTPServer):
    """`auth`: None, "basic", or "bearer" with tokens from `realm`. Each wants LOGIN."""

    def __init__(self, auth=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.auth, self.realm, self.blobs_at = auth, self.host, None
        self.content, self.requests = {}, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def put(self, data, kind="layer.v1.tar+gzip"):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.content[digest_of(data)] = data
        kind = f"application/vnd.oci.image.{kind}"
        return {"mediaType": kind, "digest": digest_of(data), "size": len(data)}

    def add(self, name, layers, architectures=("s390x", ARCHITECTURE), **config):
        """An index, in which only this machine's image has the layers. Gives its digest."""
        manifests = []
        for architecture in architectures:
            where = {"os": "linux", "architecture": architecture}
            manifest = {
                "schemaVersion": 2,
                "config": self.put(where | {"config": config}, "config.v1+json"),
                "layers": [*map(self.put, layers if architecture == ARCHITECTURE else ())],
            }
            manifests.append(self.put(manifest, "manifest.v1+json") | {"platform": where})
        digest = self.put({"schemaVersion": 2, "manifests": manifests})["digest"]
        self.content[name if ":" in name else f"{name}:latest"] = self.content[digest]
        return digest

    def add_server(self, name, *entries, Env=(), **config):
        python, env = python_layer()
        config = {"Entrypoint": ["python3", "-S", "/app/server.py"], "Env": [*env, *Env], **config}
        return self.add(name, [python, layer(*entries)], **config)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, given = self.server, self.headers["Authorization"]
        server.requests.append((self.path, given))
        wanted = {None: given, "basic": f"Basic {LOGIN}", "bearer": "Bearer pull"}[server.auth]
        if self.path.startswith("/token"):
            return self._answer(200 if given == f"Basic {LOGIN}" else 401, b'{"token": "pull"}')
        if given != wanted:
            challenge = f'{server.auth.title()} realm="http://{server.realm}/token",service="test"'
            return self._answer(401, b"", ("WWW-Authenticate", challenge))
        if server.blobs_at and "/blobs/" in self.path:
            return self._answer(307, b"", ("Location", f"http://{server.blobs_at}{self.path}"))
        name, _, part = re.sub("/(manifests|blobs)/", " ", self.path[4:]).partition(" ")
        body = server.content.get(part) or server.content.get(f"{name}:{part}", b"")
        return self._answer(200 if body or not name else 404, body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def _answer(self, status, body, *headers):
        self.send_response(status)
        for header in (*headers, ("Content-Length", str(len(body)))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
