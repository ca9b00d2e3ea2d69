"""Three brokers on one database, behind HAProxy."""

import asyncio
import ipaddress
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from scripts.chaos import database, network, processes
from scripts.chaos.checks import BROKERS
from scripts.chaos.history import PEOPLE, History

HERE = Path(__file__).parent
BALANCER = f"{network.SERVICES['balancer']}:8443"
_NO_DATABASE = re.compile("Cannot use the database|cannot use its database")


class Broker:
    def __init__(self, number: int, folder: Path, lease: float, history: History) -> None:
        self.number, self._folder, self._history = number, folder, history
        self._host = network.Link(number, "balancer").inner
        self.address, self.log = f"{self._host}:8443", folder / f"logs/broker{number}.log"
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("FLOWSEAL_")} | {
            "HOME": str(folder / "home"),
            "FLOWSEAL_POLICY": str(folder / "policy.toml"),
            "FLOWSEAL_STATE": str(folder / f"state{number}"),
            "FLOWSEAL_DATABASE": database.URL,
            "FLOWSEAL_LEASE_SECONDS": str(lease),
        }
        self.process: subprocess.Popen[bytes]
        self._is_killed = False
        self._logged = 0  # bytes, before the last start

    def start(self) -> None:
        command = [*network.within(self.number), sys.executable, "-m", "flowseal", "serve"]
        command += ["--listen", self.address, "--monitor", f"{self._host}:9090"]
        command += [f"--tls-{name}={self._folder}/{name}.pem" for name in ("cert", "key")]
        self._is_killed, self._logged = False, self.log.stat().st_size if self.log.exists() else 0
        self.process = processes.start(command, self.log, self._env)

    async def kill(self) -> None:
        self._has_exited()
        self._is_killed = True
        self.process.kill()
        await processes.ended(self.process)

    async def stop(self) -> None:
        self.process.terminate()
        with suppress(TimeoutError):
            await asyncio.wait_for(processes.ended(self.process), 60)
        if status := "no end" if self.process.poll() is None else self.process.returncode:
            self._history.mishaps.append(f"SIGTERM to broker {self.number} gave {status}")

    async def supervise(self) -> None:
        """A broker exits if it lacks its database before it is ready. Any other exit is wrong."""
        while True:
            await asyncio.sleep(0.1)
            if not self._is_killed and self._has_exited():
                self.start()

    def _has_exited(self) -> bool:
        if (status := self.process.poll()) is not None:
            said = self.log.read_bytes()[self._logged :].decode(errors="replace").strip()
            last = said.rpartition("\n")[2]
            if status == 1 and "flowseal: ready" not in said and _NO_DATABASE.search(last):
                self._history.failed_starts += 1
            else:
                self._history.mishaps.append(f"broker {self.number} exited with {status}: {last}")
        return status is not None

    async def is_ready(self) -> bool:
        with suppress(OSError):
            async with asyncio.timeout(2):
                reader, writer = await asyncio.open_connection(self._host, 9090)
                writer.write(b"GET /readyz HTTP/1.0\r\n\r\n")
                line = await reader.readline()
                writer.close()
                return b" 200" in line
        return False

    async def command(self, *words: str) -> "subprocess.CompletedProcess[str]":
        """One of the operator's, on this broker's host."""
        command = [*network.within(self.number), sys.executable, "-m", "flowseal", *words]
        return await asyncio.to_thread(
            lambda: subprocess.run(command, env=self._env, capture_output=True, text=True)
        )


class Cluster:
    def __init__(self, folder: Path, lease: float, history: History) -> None:
        self._folder, self.lease = folder, lease
        self.database = database.Database(folder)
        self.brokers = [Broker(n, folder, lease, history) for n in range(1, BROKERS + 1)]
        self.secrets = {person: secrets.token_hex(16) for person in PEOPLE}
        self.certificate = b""
        self.tokens: dict[str, str] = {}

    async def start(self) -> None:
        self._write_files()
        network.build(BROKERS)
        self.database.create()
        await self.database.start()
        for broker in self.brokers:
            broker.start()
        balancer = ["haproxy", "-db", "-f", str(self._folder / "haproxy.cfg")]
        processes.start(balancer, self._folder / "logs/haproxy.log")
        until = time.monotonic() + 120
        for broker in self.brokers:
            while not await broker.is_ready():
                if broker.process.poll() is not None or time.monotonic() > until:
                    raise SystemExit(f"A broker did not start:\n{broker.log.read_text()}")
                await asyncio.sleep(0.1)
        await asyncio.gather(*map(self._issue, PEOPLE, self.brokers))

    async def _issue(self, person: str, broker: Broker) -> None:
        """A broker that is starved of time loses its lease, so this may take several tries."""
        for _ in range(10):
            issued = await broker.command("token", "issue", "--person", person, "--approves")
            if issued.returncode == 0:
                self.tokens[person] = issued.stdout.strip()
                return
        raise SystemExit(f"No token was issued: {issued.stderr}")

    def _write_files(self) -> None:
        folder = self._folder
        for name in ("logs", "home", "secrets"):
            (folder / name).mkdir()
        for person, secret in self.secrets.items():
            (folder / "secrets" / person).touch(0o600)
            (folder / "secrets" / person).write_text(secret)
        hosts = {f"broker{b.number}": b.address.partition(":")[0] for b in self.brokers}
        values = network.SERVICES | hosts | {"user": PEOPLE[0], "python": sys.executable}
        for name in ("policy.toml", "haproxy.cfg"):
            template = Template((HERE / name).read_text())
            text = template.safe_substitute(values, folder=folder, tool=HERE / "tool.py")
            (folder / name).write_text(text)
        self.certificate, key = _certified([network.SERVICES["balancer"], *hosts.values()])
        (folder / "cert.pem").write_bytes(self.certificate)
        (folder / "key.pem").touch(0o600)
        (folder / "key.pem").write_bytes(key)


def _certified(addresses: list[str]) -> tuple[bytes, bytes]:
    """A certificate that signs itself, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=chaos"), timedelta(days=1)
    names = [x509.IPAddress(ipaddress.ip_address(one)) for one in addresses]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + 30 * day)
    signed = builder.add_extension(x509.SubjectAlternativeName(names), critical=False).sign(
        key, hashes.SHA256()
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return signed.public_bytes(pem), key.private_bytes(pem, form, serialization.NoEncryption())
