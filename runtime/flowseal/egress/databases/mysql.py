"""The handshake of MySQL and MariaDB. The tool answers a challenge of no worth."""

import hashlib
import struct
from dataclasses import dataclass

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from flowseal.egress.databases.visit import MAX_MESSAGE, Visit, copy
from flowseal.egress.link import Link
from flowseal.policy.databases import Login

_WITH_DB, _PROTOCOL_41, _TLS, _SECURE, _PLUGINS = 1 << 3, 1 << 9, 1 << 11, 1 << 15, 1 << 19
_LONG_PROOF = 1 << 21
# Compression of either kind would hide the commands. The others only add to the handshake.
_UNOFFERED = 1 << 5 | 1 << 26 | 1 << 20 | 1 << 28 | 1 << 30
_NATIVE, _SHA2, _CLEAR = b"mysql_native_password", b"caching_sha2_password", b"mysql_clear_password"
_OK, _MORE, _SWITCH, _ERROR, _CHANGE_USER = b"\0", b"\1", b"\xfe", b"\xff", b"\x11"


@dataclass(frozen=True, slots=True)
class Response:
    """`fixed` is what follows the flags: the largest packet, the character set, MariaDB's flags."""

    flags: int
    fixed: bytes
    user: bytes
    database: bytes


def read_response(body: bytes) -> Response:
    """Raises ValueError."""
    flags = int.from_bytes(body[:4], "little")
    user, ended, rest = body[32:].partition(b"\0")
    if not (flags & _PROTOCOL_41 and flags & _SECURE and ended and rest):
        raise ValueError
    if rest[0] >= min(len(rest), 251):
        raise ValueError
    database = rest[1 + rest[0] :].partition(b"\0")[0] if flags & _WITH_DB else b""
    return Response(flags, body[4:32], user, database)


def read_greeting(body: bytes) -> tuple[int, bytes, bytes, bytes]:
    """Its flags, challenge and plugin, and the greeting for the tool. Raises ValueError."""
    at = body.index(b"\0") + 1
    if body[0] != 10 or len(body) < at + 44:
        raise ValueError
    flags = int.from_bytes(body[at + 13 : at + 15] + body[at + 18 : at + 20], "little")
    challenge = body[at + 4 : at + 12] + body[at + 31 : at + 43]
    offered = (flags & ~_UNOFFERED | _TLS).to_bytes(4, "little")
    parts = (
        *(body[: at + 4], b"flowseal\0", offered[:2], body[at + 15 : at + 18], offered[2:]),
        *(b"\x15", body[at + 21 : at + 31], b"no-challenge\0", _NATIVE, b"\0"),
    )
    return flags, challenge, body[at + 44 :].partition(b"\0")[0], b"".join(parts)


def proof(plugin: bytes, password: bytes, challenge: bytes) -> bytes:
    if not password:
        return b""
    digest = hashlib.sha1 if plugin == _NATIVE else hashlib.sha256
    once = digest(password).digest()
    twice = digest(once).digest()
    return _xor(
        once, digest(challenge + twice if plugin == _NATIVE else twice + challenge).digest()
    )


def _xor(text: bytes, key: bytes) -> bytes:
    return bytes(byte ^ key[index % len(key)] for index, byte in enumerate(text))


class _Packets:
    """One side's packets during the handshake, which are numbered in turn."""

    def __init__(self, link: Link, visit: Visit) -> None:
        self.link, self._visit, self._number = link, visit, 0

    async def read(self) -> bytes:
        head = await self.link.exactly(4, read_ahead=False)
        length, self._number = int.from_bytes(head[:3], "little"), head[3] + 1
        if not 0 < length <= MAX_MESSAGE:
            raise self._visit.garbled("a packet")
        # A TLS handshake may follow without waiting for an answer.
        return await self.link.exactly(length, read_ahead=False)

    def framed(self, body: bytes) -> bytes:
        self._number += 1
        return len(body).to_bytes(3, "little") + bytes([(self._number - 1) % 256]) + body

    async def send(self, body: bytes) -> None:
        await self.link.send(self.framed(body))


class Mysql:
    def __init__(self, visit: Visit) -> None:
        self._visit, self._tool = visit, _Packets(visit.tool, visit)

    def error(self, text: str) -> bytes:
        head = _ERROR + struct.pack("<H", 1045) + b"#28000"
        return self._tool.framed(head + text.encode(errors="replace"))

    async def carry(self, server: Link) -> None:
        while True:
            head = await self._visit.tool.exactly(4)
            length = int.from_bytes(head[:3], "little")
            start = await self._visit.tool.exactly(min(length, 16 * 1024))
            if head[3] == 0 and start.startswith(_CHANGE_USER):
                raise self._visit.refusal("the tool tried to change its user", "have it reconnect")
            await server.send(head + start)
            await copy(self._visit.tool, server, length - len(start))

    async def log_in(self) -> Link | None:
        visit, tool = self._visit, self._tool
        server = _Packets(await visit.connect(), visit)
        if (greeting := await server.read()).startswith(_ERROR):
            await tool.send(greeting)
            return None
        try:
            offered, challenge, plugin, greeting = read_greeting(greeting)
            await tool.send(greeting)
            if len(body := await tool.read()) == 32:
                await visit.secure_tool()
                body = await tool.read()
            asked = read_response(body)
        except ValueError:
            raise visit.garbled("the handshake") from None
        login = visit.login_as(asked.user)
        flags = asked.flags & offered & ~(_UNOFFERED | _TLS | _LONG_PROOF) | offered & _PLUGINS
        if offered & _TLS and login.sslmode != "disable":
            flags |= _TLS
            await server.send(struct.pack("<I", flags) + asked.fixed)
            await visit.secure_server(server.link, login.sslmode)
        elif login.sslmode not in ("disable", "prefer"):
            raise visit.lacks_tls(login)
        password = visit.password(login).encode() if login.secret else b""
        plugin = plugin if plugin == _SHA2 else _NATIVE
        first = proof(plugin, password, challenge)
        parts = (
            *(struct.pack("<I", flags), asked.fixed, asked.user, b"\0", bytes([len(first)]), first),
            asked.database + b"\0" if flags & _WITH_DB else b"",
            plugin + b"\0" if flags & _PLUGINS else b"",
        )
        await server.send(b"".join(parts))
        verdict = await self._verdict(server, login, password, challenge)
        await tool.send(verdict)
        return server.link if verdict.startswith(_OK) else None

    async def _verdict(
        self, server: _Packets, login: Login, password: bytes, challenge: bytes
    ) -> bytes:
        """Answers what more the database asks, and gives its OK or its error."""
        answer, is_told = await server.read(), False
        if answer.startswith(_SWITCH):
            plugin, _, data = answer[1:].partition(b"\0")
            if plugin in (_NATIVE, _SHA2) and len(challenge := data[:20]) == 20:
                await server.send(proof(plugin, password, challenge))
            elif is_told := plugin == _CLEAR and login.gives_password(
                verified=login.sslmode.startswith("verify"), loopback=server.link.loopback
            ):
                await server.send(password + b"\0")
            else:
                raise self._visit.refusal(
                    "it asks for a kind of login that flowseal cannot make, or not safely",
                    "use sslmode=verify-full, or list it with no user and expose its password",
                )
            answer = await server.read()
        if answer == _MORE + b"\3":  # the proof matched one that it remembers
            answer = await server.read()
        elif answer == _MORE + b"\4":
            await self._send_whole(server, password + b"\0", challenge)
            answer, is_told = await server.read(), True
        if not answer.startswith((_OK, _ERROR)):
            raise self._visit.garbled()
        # Its own words could repeat the password.
        is_hidden = is_told and answer.startswith(_ERROR)
        return answer[:9] + b"flowseal: the database refused the login" if is_hidden else answer

    async def _send_whole(self, server: _Packets, password: bytes, challenge: bytes) -> None:
        """MySQL needs this at each user's first login since it started. It is never sent bare."""
        if not server.link.encrypted:
            await server.send(b"\2")
            try:
                key = serialization.load_pem_public_key((await server.read())[1:])
                if not isinstance(key, rsa.RSAPublicKey):
                    raise ValueError
                oaep = padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None)
                password = key.encrypt(_xor(password, challenge), oaep)
            except ValueError:
                raise self._visit.garbled() from None
        await server.send(password)
