"""A real PostgreSQL for brokers' state, and several brokers on it."""

import atexit
import functools
import itertools
import os
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import real_servers, unprivileged
from support.rig import Rig, eventually

PASSWORD = "heron-52-basalt"
_numbers = itertools.count()


class Postgres:
    """A server on loopback. Brokers use an account that owns its database and is no superuser."""

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        self._programs = real_servers.program("postgres").resolve().parent
        self._prefix = unprivileged.command_prefix(self._folder)
        unprivileged.hand_over(self._folder)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        made = ["-N", "-U", "postgres", "-E", "UTF8", "--locale=C", "--auth-host=scram-sha-256"]
        command = [*self._prefix, self._programs / "initdb", *made, "--auth-local=trust", "data"]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True)
        self.start()
        self.ask("postgres", f"CREATE USER team PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *_):
        self.stop()
        self._scratch.cleanup()

    def start(self):
        where = ["-h", "127.0.0.1", "-k", self._folder, "-p", str(self.port)]
        with (self._folder / "output").open("a") as output:
            self._process = subprocess.Popen(
                [*self._prefix, self._programs / "postgres", "-D", "data", *where],
                cwd=self._folder,
                stdout=output,
                stderr=output,
            )
        ready = [self._programs / "pg_isready", "-q", *self._where]
        eventually(lambda: subprocess.run(ready).returncode == 0, 120)

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait(120)

    def over_its_socket(self, url):
        name = url.rpartition("/")[2]
        return f"postgresql://team@/{name}?host={self._folder}&port={self.port}"

    @property
    def _where(self):
        return ["-h", self._folder, "-p", str(self.port), "-U", "postgres"]

    def ask(self, database, sql):
        """As the superuser. `database` is a name or a URL from `new_database`."""
        name = database.rpartition("/")[2]
        command = [self._programs / "psql", "-XqAt", *self._where, "-d", name, "-c", sql]
        return subprocess.check_output(command, text=True).strip()

    def program(self, name):
        return self._programs / name

    def new_database(self, options=""):
        """Gives its URL."""
        name = f"d{next(_numbers)}"
        self.ask("postgres", f"CREATE DATABASE {name} OWNER team {options}")
        return f"postgresql://team:{PASSWORD}@127.0.0.1:{self.port}/{name}"


@functools.cache
def shared_postgres():
    """One for all this process's tests. None may stop it."""
    server, owner = Postgres().__enter__(), os.getpid()
    atexit.register(lambda: os.getpid() == owner and server.__exit__())
    return server


@contextmanager
def team(folder, policy, count=2, url=None, lease_seconds=30, options=lambda number: ()):
    """Running brokers, each a Rig with a folder of its own, on one new database."""
    url = url or shared_postgres().new_database()
    with ExitStack() as running:
        rigs = [running.enter_context(Rig(Path(folder, f"host{n}"))) for n in range(count)]
        for number, rig in enumerate(rigs):
            rig.env |= {"FLOWSEAL_DATABASE": url, "FLOWSEAL_LEASE_SECONDS": str(lease_seconds)}
            rig.start(policy, *options(number))
        yield rigs
