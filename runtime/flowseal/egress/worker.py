"""The egress process of one server. Its standard input is the channel to the broker."""

import asyncio
import itertools
import json
import os
import pickle
import resource
import select
import socket
from functools import partial

from flowseal.egress import guesses
from flowseal.egress.confinement import confine
from flowseal.egress.connections import Connections
from flowseal.egress.custody import Custody
from flowseal.egress.expiry import die_at
from flowseal.egress.outlet import Outlet
from flowseal.flow.parties import Host
from flowseal.policy.routes import Denial
from flowseal.sandbox.network.messages import (
    IN_A_FILE,
    LONGEST_TEXT,
    PACKET_BYTES,
    Dialled,
    Grant,
    Guess,
    Guessed,
    Join,
    Leave,
    Lent,
    NoToken,
    Order,
    Settle,
    Until,
)
from flowseal.sandbox.network.terms import Permit
from flowseal.sandbox.network.unreached import Unreached

_MAX_DESCRIPTORS = 253  # in one packet


class Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._sandboxes: dict[int, Connections] = {}
        self._permits: dict[int, dict[int, Permit]] = {}  # by sandbox and call
        self._tickets = itertools.count()
        self._dials: dict[int, asyncio.Future[socket.socket]] = {}
        self._loans: dict[int, asyncio.Future[str | NoToken]] = {}
        self._leaving: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        guesses.announce = self._announce
        asyncio.get_running_loop().add_reader(self._channel, self._receive)
        await asyncio.Event().wait()

    def _send(self, *message: object) -> None:
        """Blocks, so a report is with the broker before the tool learns of its cause."""
        self._channel.send(json.dumps(message, ensure_ascii=False).encode(errors="replace"))

    def _receive(self) -> None:
        try:
            # `_announce` may have taken the packet that woke the loop.
            if select.select([self._channel], [], [], 0)[0]:
                self._take(*self._next())
        except BaseException:
            # After an order that was half carried out, nothing here can be relied on.
            os._exit(1)

    def _next(self) -> tuple[object, list[socket.socket]]:
        packet, descriptors, flags, _ = socket.recv_fds(
            self._channel, PACKET_BYTES, _MAX_DESCRIPTORS
        )
        if not packet or flags & socket.MSG_CTRUNC:
            raise EOFError
        if packet == IN_A_FILE:
            with open(descriptors.pop(), "rb") as file:
                file.seek(0)
                packet = file.read()
        return pickle.loads(packet), [socket.socket(fileno=number) for number in descriptors]

    def _take(self, message: object, sockets: list[socket.socket]) -> None:
        match message:
            case Order(ticket, Leave(sandbox)):
                del self._permits[sandbox]
                self._leaving.add(task := asyncio.create_task(self._leave(sandbox, ticket)))
                task.add_done_callback(self._leaving.discard)
            case Order(ticket, what):
                self._obey(what, sockets)
                self._send("done", ticket)
            case Dialled(ticket, denial):
                self._connected(self._dials.get(ticket), denial, sockets)
            case Until(deadline):
                die_at(deadline)
            case Lent(ticket, token):
                if (loan := self._loans.get(ticket)) and not loan.done():
                    loan.set_result(token)
            case Guessed(known):
                guesses.known.update(known)

    def _obey(self, order: object, sockets: list[socket.socket]) -> None:
        match order:
            case Join(sandbox, routes, terms, keys, redirected):
                outlet = Outlet(routes, partial(self._connect, sandbox))
                report = partial(self._report, sandbox)
                custody = Custody(terms, keys, borrow=partial(self._borrow, sandbox))
                self._permits[sandbox] = {}
                self._sandboxes[sandbox] = Connections(
                    sockets, outlet, custody, report, redirected=redirected
                )
            case Grant(sandbox, call, permit):
                self._permits[sandbox][call] = permit
                self._sandboxes[sandbox].custody.permits.append(permit)
            case Settle(sandbox, call):
                if withdrawn := self._permits[sandbox].pop(call, None):
                    self._sandboxes[sandbox].custody.permits.remove(withdrawn)
                self._sandboxes[sandbox].catch_up()

    async def _leave(self, sandbox: int, ticket: int) -> None:
        await self._sandboxes.pop(sandbox).close()
        self._send("done", ticket)

    async def _connect(self, sandbox: int, host: Host) -> socket.socket:
        ticket = next(self._tickets)
        self._dials[ticket] = asyncio.get_running_loop().create_future()
        try:
            self._send("dial", sandbox, ticket, host.name, host.port)
            return await self._dials[ticket]
        finally:
            del self._dials[ticket]

    async def _borrow(self, sandbox: int, rejected: str) -> str | NoToken:
        ticket = next(self._tickets)
        self._loans[ticket] = asyncio.get_running_loop().create_future()
        try:
            self._send("borrow", sandbox, ticket, rejected)
            return await self._loans[ticket]
        finally:
            del self._loans[ticket]

    def _connected(
        self,
        dial: "asyncio.Future[socket.socket] | None",
        denial: Denial | None,
        sockets: list[socket.socket],
    ) -> None:
        if dial is None or dial.cancelled():
            for sock in sockets:
                sock.close()
        elif denial:
            dial.set_exception(Unreached(denial))
        else:
            sockets[0].setblocking(False)
            dial.set_result(sockets[0])

    def _report(self, sandbox: int, denial: Denial) -> None:
        texts = (denial.target, denial.reason, denial.fix)
        self._send("denied", sandbox, *(text[:LONGEST_TEXT] for text in texts))

    def _announce(self, guess: Guess) -> None:
        """Returns once every other process with the secret has been told, before a host is."""
        value, _, as_credential = guess
        self._send("guessed", value, as_credential)
        while guess not in guesses.known:
            select.select([self._channel], [], [])
            self._receive()


def main() -> None:
    confine()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    # From here, what is printed could quote a secret.
    with open(os.devnull, "wb") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
    asyncio.run(Worker(socket.socket(fileno=0)).serve())
