"""A broker's TLS port, as a machine with no policy and no state reaches it."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import grpc

from flowseal import Client
from flowseal.frontends.client.admin import RemoteAdmin
from flowseal.frontends.client.remote import find_remote
from support import forked
from support.certificates import Authority


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Afar:
    """Start a broker with `options`. Use as a context manager, which closes the clients."""

    def __init__(self, folder):
        self.home = Path(folder) / "afar"
        self.home.mkdir()
        self.authority, self.port = Authority(self.home), free_port()
        self.pem = Path(self.authority.issue("127.0.0.1"))
        files = "--tls-cert", str(self.pem), "--tls-key", str(self.pem)
        self.options = "--listen", f"127.0.0.1:{self.port}", *files
        self._clients = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close_clients()

    def close_clients(self):
        while self._clients:
            self._clients.pop().close()

    def env(self, token, **more):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "FLOWSEAL_"))}
        return inherited | {
            "HOME": str(self.home),
            "FLOWSEAL_URL": f"grpcs://127.0.0.1:{self.port}",
            "FLOWSEAL_CA_FILE": self.authority.ca_file,
            "FLOWSEAL_TOKEN": token,
            **more,
        }

    def client(self, token, session="default", **variables):
        with mock.patch.dict(os.environ, self.env(token, **variables)):
            self._clients.append(Client(session))
        return self._clients[-1]

    def remote(self, token):
        with mock.patch.dict(os.environ, self.env(token)):
            return find_remote()

    def admin(self, token):
        return RemoteAdmin(self.remote(token))

    def channel(self):
        trusted = grpc.ssl_channel_credentials(Path(self.authority.ca_file).read_bytes())
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        return grpc.secure_channel(f"127.0.0.1:{self.port}", trusted, options)

    def cli(self, token, *arguments, stdin="", **variables):
        env = self.env(token, **variables)
        if forked.is_possible(env):
            return forked.run(arguments, env, self.home, stdin, timeout=200)
        return subprocess.run(
            [sys.executable, "-m", "flowseal", *arguments],
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=200,
        )
