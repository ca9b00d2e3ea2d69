"""Real database servers on loopback, each run by an ordinary user from a temporary folder."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from support import real_servers, unprivileged
from support.rig import eventually

# All that a URL, a shell or libpq would have escaped.
PASSWORD = "p@ss/w:rd %41'?#&é"
ROWS = "(1001, 'Marguerite Okafor', 'DE44500105175407324931'), (1002, 'Tobias Lindqvist', 'none')"
TABLE = "create table customers (id int, name text, iban text)"

_HBA = """
local all postgres trust
host all trusted 127.0.0.1/32 trust
host all old 127.0.0.1/32 md5
host all bare 127.0.0.1/32 password
hostssl all sealed 127.0.0.1/32 scram-sha-256
hostnossl all unsealed 127.0.0.1/32 scram-sha-256
host all app 127.0.0.1/32 scram-sha-256
"""


@dataclass
class Service:
    port: int
    client: list

    def ask(self, *words):
        """Straight to the server, past any broker."""
        return subprocess.check_output([*self.client, *words], text=True).strip()


@contextmanager
def _folder(authority=None):
    with tempfile.TemporaryDirectory() as name:
        if authority:
            shutil.copyfile(authority.issue("127.0.0.1"), Path(name, "server.pem"))
            Path(name, "server.pem").chmod(0o600)
        unprivileged.hand_over(name)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        yield Path(name), port, unprivileged.command_prefix(name)


@contextmanager
def _running(command, folder, port, ready=lambda: True):
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)

    def listening():
        assert process.poll() is None, (folder / "output").read_text()
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return ready()

    try:
        eventually(listening, 120)
        yield
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def postgres(authority):
    """It has an account for each line of _HBA, and the table `customers`."""
    programs = real_servers.program("postgres").resolve().parent
    with _folder(authority) as (folder, port, prefix):
        made = [programs / "initdb", "-N", "-U", "postgres", "-E", "UTF8", "--locale=C", "data"]
        subprocess.run([*prefix, *made], cwd=folder, check=True, capture_output=True)
        (folder / "data/pg_hba.conf").write_text(_HBA)
        pem = folder / "server.pem"
        settings = ("ssl=on", f"ssl_cert_file={pem}", f"ssl_key_file={pem}", "fsync=off")
        command = [*prefix, programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", folder]
        command += ["-p", str(port), *(f"--{setting}" for setting in settings)]
        where = ["-h", folder, "-p", str(port), "-U", "postgres"]

        def ready():
            return subprocess.run([programs / "pg_isready", "-q", *where]).returncode == 0

        with _running(command, folder, port, ready):
            service = Service(port, [programs / "psql", "-XqAt", *where, "-c"])
            account = f"create user {{}} superuser password $${PASSWORD}$$;"
            service.ask(
                "".join(map(account.format, ("app", "trusted", "bare", "sealed", "unsealed")))
                + f"set password_encryption = md5; {account.format('old')}"
                + f"{TABLE}; insert into customers values {ROWS}"
            )
            yield service


@contextmanager
def redis(authority):
    """Gives a port without TLS and one with it."""
    program = real_servers.program("redis-server")
    with _folder(authority) as (folder, port, prefix), _folder() as (_, secure, _):
        command = [*prefix, program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        command += ["--tls-port", str(secure), "--tls-auth-clients", "no"]
        command += ["--tls-cert-file", "server.pem", "--tls-key-file", "server.pem"]
        command += ["--requirepass", PASSWORD]
        command += ["--user", "other", "on", ">its-own", "~*", "+@all"]
        with _running(command, folder, port):
            yield port, secure


@contextmanager
def mysql(authority):
    """MySQL 8 or later. `app` has its usual kind of password."""
    program = real_servers.program("mysqld").resolve()
    with _folder(authority) as (folder, port, prefix):
        command = [*prefix, program, "--no-defaults", f"--datadir={folder}/data", "--mysqlx=OFF"]
        command += ["--skip-log-bin", "--performance-schema=OFF", "--innodb-flush-method=nosync"]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        quoted = PASSWORD.replace("'", "''")
        (folder / "first.sql").write_text(
            f"create user app identified by '{quoted}', other identified by 'its-own';\n"
            "grant all on *.* to app;\ncreate database shop;\n"
        )
        command += [f"--init-file={folder}/first.sql", f"--socket={folder}/socket"]
        command += [f"--ssl-cert={folder}/server.pem", f"--ssl-key={folder}/server.pem"]
        command += ["--bind-address=127.0.0.1", f"--port={port}"]
        with _running(command, folder, port):
            yield port


@contextmanager
def mongodb():
    """Until its first user is made, it lets this machine make one."""
    program = real_servers.program("mongod").resolve()
    with _folder() as (folder, port, prefix):
        command = [*prefix, program, "--dbpath", folder, "--port", str(port), "--auth"]
        command += ["--bind_ip", "127.0.0.1", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
        with _running(command, folder, port):
            yield port
