"""An npm registry and a Python index on loopback, holding packages that a test makes."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "registry-token-5f1c9a"


def tarball(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def wheel(name, version, files, requires=()):
    """Its command, named like the package, runs `main` of the module of that name."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {one}\n" for one in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{module}-{version}-py3-none-any.whl", buffer.getvalue()


class Registry(ThreadingHTTPServer):
    """With `private`, it answers only to TOKEN. It also answers as a proxy for any host."""

    def __init__(self, private=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private, self.pages, self.requests = private, {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add_npm(self, name, version, files, **manifest):
        manifest |= {"name": name, "version": version}
        files = files | {"package.json": json.dumps(manifest)}
        data = tarball({f"package/{path}": text for path, text in files.items()})
        path = f"/{name}/-/{version}.tgz"
        self.pages[path] = data
        dist = {"tarball": self.url + path, "shasum": hashlib.sha1(data).hexdigest()}
        versions = json.loads(self.pages.get(f"/{name}", "{}")).get("versions", {})
        versions[version] = manifest | {"dist": dist}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.pages[f"/{name}"] = json.dumps(listing).encode()

    def add_pypi(self, name, filename, data):
        self.pages[f"/files/{filename}"] = data
        link = f'<a href="/files/{filename}">{filename}</a>'.encode()
        self.pages[f"/simple/{name}/"] = self.pages.get(f"/simple/{name}/", b"") + link

    def settle_in(self, rig):
        """Makes this the rig's only registry, as a user would, with its own folder of servers."""
        ours = ("npm_config_", "pip_", "uv_")
        rig.env = {k: v for k, v in rig.env.items() if not k.lower().startswith(ours)}
        rig.env |= {
            "FLOWSEAL_SERVERS": str(rig.folder / "servers"),
            "XDG_CONFIG_DIRS": str(rig.folder / "none"),
            "REGISTRY_TOKEN": TOKEN,
        }
        rig.may_fork = False  # /proc shows a fork's old environment, so no snoop could find it
        npmrc = f"registry={self.url}/\nfetch-retries=0\n"
        if self.private:
            npmrc += f"{self.url.removeprefix('http:')}/:_authToken=${{REGISTRY_TOKEN}}\n"
        (rig.home / ".npmrc").write_text(npmrc)
        index = self.url.replace("//", f"//me:{TOKEN}@") if self.private else self.url
        (rig.home / ".config/pip").mkdir(parents=True, exist_ok=True)
        (rig.home / ".config/pip/pip.conf").write_text(f"[global]\nindex-url = {index}/simple\n")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(self.path)
        logins = f"Bearer {TOKEN}", f"Basic {base64.b64encode(f'me:{TOKEN}'.encode()).decode()}"
        body = self.server.pages.get(path, b"")
        status = 200 if body else 404
        if self.server.private and self.headers["Authorization"] not in logins:
            status, body = 401, b""
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if "simple" in path else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
