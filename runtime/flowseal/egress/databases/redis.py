"""Redis's login. Each later command is read too, since some would show the password."""

import re

from flowseal.egress.databases.visit import Visit, copy
from flowseal.egress.link import Link
from flowseal.policy.databases import Login

_LINE = 1024
_LENGTH = re.compile(rb"([*$])(0|[1-9][0-9]{0,9})\r\n")
_MOST_WORDS = 64  # in a command that is read whole
_READ_WHOLE = (b"auth", b"hello", b"config", b"acl")
_PLAIN_SETTING = re.compile(rb"(?i)(?!.*(?:pass|auth))[a-z][a-z-]{3,}\*?")
# The database answers it in its turn, with an error that quotes it.
_REFUSED = [b"flowseal refused a command that could show the password or change the user"]


def command(words: list[bytes]) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def split_login(words: list[bytes]) -> tuple[bytes | None, list[bytes]]:
    """The user that a command logs in as, and what is left to send."""
    name = words[0].lower()
    if name == b"auth":
        return (words[1] if len(words) > 2 else b""), []
    options = [word.lower() for word in words[2:-2]] if name == b"hello" else []
    if b"auth" in options:
        at = 2 + options.index(b"auth")
        return words[at + 1], words[:at] + words[at + 3 :]
    return None, words


def is_harmless(words: list[bytes]) -> bool:
    name, *rest = (word.lower() for word in words)
    # Redis compares a name only up to a NUL. A replica sends its password to its primary.
    if any(b"\0" in word for word in words) or name in (b"replicaof", b"slaveof"):
        return False
    if name == b"config":
        # Settings can send the password to a file, or to a primary of the tool's choosing.
        return rest[:1] == [b"get"] and all(
            _PLAIN_SETTING.fullmatch(word)
            and not word.startswith((b"requ", b"mast", b"prim", b"tls"))
            for word in rest[1:]
        )
    return rest == [b"whoami"] if name == b"acl" else b"auth" not in (name, *rest)


class Redis:
    def __init__(self, visit: Visit) -> None:
        self._visit, self._tool = visit, visit.tool

    def error(self, text: str) -> bytes:
        return b"-ERR %s\r\n" % " ".join(text.split()).encode(errors="replace")

    async def log_in(self) -> Link | None:
        visit = self._visit
        if await self._tool.opens_with_tls():
            await visit.secure_tool()
        words, unread = await self._start_of_command()
        user, left = split_login(words)
        login = visit.logins[0] if user is None else self._login_as(user)
        server = await visit.connect()
        if login.sslmode != "disable":
            await visit.secure_server(server, login.sslmode)
        if login.secret:
            credentials = filter(None, (login.user, visit.password(login)))
            await server.send(command([b"AUTH", *(text.encode() for text in credentials)]))
            # Its own words could repeat the password.
            if await server.line(_LINE) != b"+OK\r\n":
                raise visit.refusal(
                    "it refused the login", "correct the secret, or the sslmode in `custodians`"
                )
        if left:
            await self._pass_on(left, unread, server)
        else:
            await self._tool.send(b"+OK\r\n")
        return server

    async def carry(self, server: Link) -> None:
        while True:
            await self._pass_on(*await self._start_of_command(), server)

    def _login_as(self, user: bytes) -> Login:
        is_named = any(login.user == "default" for login in self._visit.logins)
        default = b"default" if is_named else b""
        return self._visit.login_as(default if user in (b"", b"default") else user)

    async def _start_of_command(self) -> tuple[list[bytes], int]:
        """Its name, or all of one that must be checked; and how many words are still to come."""
        line = await self._tool.line(_LINE)
        if not line.startswith(b"*"):
            # Redis has rules of its own for quotes in a command that is typed as a line.
            if not re.fullmatch(rb"[ \t]*+[^\s\"'][^\"'\n]*\n", line):
                raise self._visit.garbled("what the tool sent")
            return line.split(), 0
        self._tool.put_back(line)
        count = await self._length(b"*")
        words = [await self._word()] if count else [b""]
        if words[0].lower() in _READ_WHOLE:
            if count > _MOST_WORDS:
                raise self._visit.garbled("what the tool sent")
            words += [await self._word() for _ in range(count - 1)]
        return words, max(count - len(words), 0)

    async def _pass_on(self, words: list[bytes], unread: int, server: Link) -> None:
        """Each length is written anew, so the database divides the stream as it is divided here."""
        whole = command(words if is_harmless(words) else _REFUSED)
        pending = (
            b"*%d\r\n" % (len(words) + unread) + whole.partition(b"\n")[2] if unread else whole
        )
        for _ in range(unread):
            length = await self._length(b"$")
            pending += b"$%d\r\n" % length
            if len(pending) + length > 16 * _LINE:
                await server.send(pending)
                await copy(self._tool, server, length + 2)
                pending = b""
            else:
                pending += await self._tool.exactly(length + 2)
        await server.send(pending)

    async def _length(self, mark: bytes) -> int:
        found = _LENGTH.fullmatch(await self._tool.line(_LINE))
        if not found or found[1] != mark:
            raise self._visit.garbled("what the tool sent")
        return int(found[2])

    async def _word(self) -> bytes:
        if (length := await self._length(b"$")) > _LINE:
            raise self._visit.garbled("what the tool sent")
        return (await self._tool.exactly(length + 2))[:-2]
