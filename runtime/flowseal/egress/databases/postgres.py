"""PostgreSQL's start-up. The tool is asked for no password, and sees nothing of the real login."""

import asyncio
import hashlib
import struct
from dataclasses import replace

from scramp import ScramClient, ScramException

from flowseal.egress.databases.visit import MAX_MESSAGE, Visit, copy
from flowseal.egress.link import Ended, Link
from flowseal.policy.databases import Login
from flowseal.sandbox.network.unreached import Unreached

MAX_STARTUP = 10_000  # as PostgreSQL has it

_CANCEL, _TLS, _GSS = (struct.pack("!HH", 1234, code) for code in (5678, 5679, 5680))
_OK, _CLEARTEXT, _MD5, _SASL, _SASL_CONTINUE, _SASL_FINAL = 0, 3, 5, 10, 11, 12
_METHODS = {_OK: "none", _CLEARTEXT: "password", _MD5: "md5", _SASL: "scram-sha-256"}
_SCRAM, _SCRAM_BOUND = "SCRAM-SHA-256", "SCRAM-SHA-256-PLUS"


class _Rejected(Exception):
    """The body of the database's own ErrorResponse."""


def read_startup(body: bytes) -> dict[bytes, bytes]:
    """The parameters after the version. Raises ValueError if they could be read in two ways."""
    *words, end, after = body[4:].split(b"\0")
    parameters = dict(zip(words[::2], words[1::2], strict=True))
    if body[:2] != b"\0\3" or end or after or b"" in parameters or 2 * len(parameters) < len(words):
        raise ValueError
    return parameters


def message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!I", len(body) + 4) + body


class Postgres:
    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._remarks: list[bytes] = []  # what the database said for the tool during the login

    def error(self, text: str) -> bytes:
        return message(b"E", b"SFATAL\0VFATAL\0C28000\0M%s\0\0" % text.encode(errors="replace"))

    async def carry(self, server: Link) -> None:
        await copy(self._visit.tool, server)

    async def log_in(self) -> Link | None:
        visit, opening = self._visit, await self._opening()
        if opening.startswith(_CANCEL):
            # Its key came on one of this tool's connections. The database answers by closing.
            server = await self._connect(visit.logins[0])
            await server.send(message(b"", opening))
            return server
        try:
            login = visit.login_as(read_startup(opening).get(b"user", b""))
        except ValueError:
            raise visit.garbled("what the tool sent") from None
        try:
            server = await self._authenticated(login, opening)
        except _Rejected as rejected:
            await visit.tool.send(message(b"E", rejected.args[0]))
            return None
        await visit.tool.send(b"".join(self._remarks) + message(b"R", bytes(4)))
        return server

    async def _opening(self) -> bytes:
        tool, unasked = self._visit.tool, {_TLS, _GSS}
        while True:
            length = int.from_bytes(await tool.exactly(4))
            if not 8 <= length <= MAX_STARTUP:
                raise self._visit.garbled("what the tool sent")
            if (body := await tool.exactly(length - 4)) not in unasked:
                return body
            unasked.remove(body)
            await tool.send(b"S" if body == _TLS else b"N")
            if body == _TLS:
                await self._visit.secure_tool()

    async def _connect(self, login: Login) -> Link:
        server = await self._visit.connect()
        if login.sslmode != "disable":
            await server.send(message(b"", _TLS))
            if (answer := await server.exactly(1)) == b"S":
                await self._visit.secure_server(server, login.sslmode)
            elif answer != b"N":
                raise self._visit.garbled()
            elif login.sslmode != "prefer":
                raise self._visit.lacks_tls(login)
        return server

    async def _authenticated(self, login: Login, startup: bytes) -> Link:
        visit, server = self._visit, await self._connect(login)
        self._remarks.clear()
        await server.send(message(b"", startup))
        try:
            code, data = await self._request(server)
        except _Rejected as rejected:
            # As in libpq: pg_hba.conf may admit this user only without TLS.
            if login.sslmode == "prefer" and server.encrypted and b"C28000\0" in rejected.args[0]:
                return await self._without_tls(login, startup, rejected)
            raise
        self._check_method(login, code)
        if code == _CLEARTEXT:
            verified = login.sslmode.startswith("verify")
            if not login.gives_password(verified=verified, loopback=server.loopback):
                return await self._verified(login, startup)
            await self._send_cleartext(server, visit.password(login))
        elif code == _MD5:
            inner = hashlib.md5((visit.password(login) + login.user).encode()).hexdigest()
            proof = hashlib.md5(inner.encode() + data).hexdigest()
            await self._exchange(server, f"md5{proof}\0".encode(), _OK)
        elif code == _SASL:
            await self._scram(server, login, data.decode(errors="replace").split("\0"))
        return server

    async def _without_tls(self, login: Login, startup: bytes, rejected: _Rejected) -> Link:
        # The user did not choose this, so it is no leave to send the password itself.
        methods = login.require_auth or ("none", "md5", "scram-sha-256")
        try:
            plain = replace(login, sslmode="disable", require_auth=methods)
            return await self._authenticated(plain, startup)
        except (Unreached, Ended):
            raise rejected from None

    async def _verified(self, login: Login, startup: bytes) -> Link:
        try:
            return await self._authenticated(replace(login, sslmode="verify-full"), startup)
        except Unreached:
            raise self._visit.refusal(
                "it asks for the password itself, and has no certificate that proves who it is",
                "name its authority in `ca_file`, or add require_auth=password in `custodians`",
            ) from None

    def _check_method(self, login: Login, code: int) -> None:
        if code not in _METHODS:
            raise self._visit.refusal(
                "it asks for a kind of login that flowseal cannot make, such as Kerberos",
                "list it in `custodians` with no user, and set expose = true on its password",
            )
        is_unbound = login.channel_binding == "require" and code != _SASL
        if is_unbound or _METHODS[code] not in (login.require_auth or _METHODS.values()):
            raise self._too_weak(_METHODS[code])

    def _too_weak(self, method: str) -> Unreached:
        return self._visit.refusal(
            f"its kind of login ({method}) is not one that `custodians` allows",
            "check that it is the right host, and then require_auth and channel_binding there",
        )

    async def _send_cleartext(self, server: Link, password: str) -> None:
        try:
            await self._exchange(server, password.encode() + b"\0", _OK)
        except _Rejected:
            # Its own words could repeat the password.
            raise self._visit.refusal("it refused the password", "correct the secret") from None
        self._remarks[:] = [remark for remark in self._remarks if remark.startswith(b"v")]

    async def _scram(self, server: Link, login: Login, offered: list[str]) -> None:
        binds = server.encrypted and login.channel_binding != "disable" and _SCRAM_BOUND in offered
        if login.channel_binding == "require" and not binds:
            raise self._too_weak("with no channel binding")
        mechanism = _SCRAM_BOUND if binds else _SCRAM
        binding = ("tls-server-end-point", server.tls) if binds else None
        try:
            client = ScramClient([mechanism], login.user, self._visit.password(login), binding)
            first = client.get_client_first().encode()
            opening = mechanism.encode() + b"\0" + struct.pack("!I", len(first)) + first
            challenge = await self._exchange(server, opening, _SASL_CONTINUE)
            client.set_server_first(challenge.decode())
            final = await asyncio.to_thread(client.get_client_final)
            signature = await self._exchange(server, final.encode(), _SASL_FINAL)
            client.set_server_final(signature.decode())
        except (ScramException, ValueError):
            raise self._visit.refusal(
                "it did not prove by SCRAM that it knows the password",
                "check that it is the right host, and the secret",
            ) from None
        if (await self._request(server))[0] != _OK:
            raise self._visit.garbled()

    async def _exchange(self, server: Link, response: bytes, expected: int) -> bytes:
        await server.send(message(b"p", response))
        code, data = await self._request(server)
        if code != expected:
            raise self._visit.garbled()
        return data

    async def _request(self, server: Link) -> tuple[int, bytes]:
        """The next authentication message's code and data."""
        while len(self._remarks) < 16:
            kind, length = struct.unpack("!cI", await server.exactly(5))
            if kind not in b"REvN" or not 8 <= length <= MAX_MESSAGE:
                break
            body = await server.exactly(length - 4)
            if kind == b"R":
                return int.from_bytes(body[:4]), body[4:]
            if kind == b"E":
                raise _Rejected(body)
            self._remarks.append(message(kind, body))
        raise self._visit.garbled()
