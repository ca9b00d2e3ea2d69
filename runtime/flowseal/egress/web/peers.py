"""The two ends of an exchange, each a stream with h11's reading of it."""

import asyncio
import ssl
import time
from collections.abc import Iterable
from contextlib import suppress

import h11

from flowseal.egress.guesses import Guesses
from flowseal.egress.outlet import Outlet
from flowseal.egress.sockets import reset_on_close
from flowseal.egress.streams import Stream
from flowseal.egress.tls import client_context
from flowseal.egress.web import heads
from flowseal.egress.web.heads import MAX_HEAD, Refused
from flowseal.flow.parties import Host
from flowseal.policy.routes import Denial
from flowseal.sandbox.network.messages import Keys
from flowseal.sandbox.network.unreached import CONNECT_SECONDS, Unreached, failure

_SETTLE_SECONDS = 0.05


class ToolGone(Exception):
    """The tool's connection broke."""


class Tool:
    """The sandbox's end. A fault in what it sends raises Refused."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._unread = b""
        self._http = h11.Connection(h11.SERVER)
        self.guesses = Guesses(())

    @property
    def answered(self) -> bool:
        return self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE)

    @property
    def finished_sending(self) -> bool:
        return self._http.their_state in (h11.DONE, h11.MUST_CLOSE)

    @property
    def reusable(self) -> bool:
        return self._http.our_state is h11.DONE and self._http.their_state is h11.DONE

    async def request(self) -> h11.Request | None:
        """The next request's head, or None if the tool has no more."""
        data, self._unread = self._http.trailing_data[0] + self._unread, b""
        self._http = h11.Connection(h11.SERVER, MAX_HEAD)
        await asyncio.sleep(0)
        # Some clients end a body with a spare line break.
        while not (data := data.removeprefix(b"\r\n")) or not heads.is_complete(data):
            if not (more := await self._read()):
                return None
            data += more
        self._http.receive_data(data)
        event = self._next()
        assert isinstance(event, h11.Request)
        self.guesses.hear(
            b"\0".join([event.target, *map(b": ".join, event.headers.raw_items()), b""])
        )
        return event

    def arrived(self) -> bytes:
        """The part of the body that is here already. Trailers are dropped."""
        pieces = []
        while not self.finished_sending and (event := self._next()) is not h11.NEED_DATA:
            if isinstance(event, h11.Data):
                pieces.append(event.data)
        self.guesses.hear(data := b"".join(pieces))
        return data

    async def body(self) -> bytes:
        """More of the body. `finished_sending` turns true with its last piece."""
        while not (data := self.arrived()) and not self.finished_sending:
            if self._http.they_are_waiting_for_100_continue:
                await self.send(h11.InformationalResponse(status_code=100, headers=[]))
            if not (more := await self._read()):
                raise ToolGone
            self._http.receive_data(more)
        return data

    async def hung_up(self) -> None:
        """Returns if the tool stops sending. Requests that it sends ahead are kept."""
        while len(self._unread) + len(self._http.trailing_data[0]) < MAX_HEAD:
            if not (more := await self._read()):
                return
            self._unread += more
        await asyncio.Event().wait()

    async def send(self, *events: h11.Event) -> None:
        try:
            await self._stream.write(_serialised(self._http, events))
        except OSError:
            raise ToolGone from None

    async def _read(self) -> bytes:
        try:
            return await self._stream.read()
        except OSError:
            raise ToolGone from None

    def _next(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError:
            raise Refused("it has no Host header, or a malformed chunk") from None


class Upstream:
    """The host's end, connected when it is needed and again after the host closes it."""

    def __init__(self, host: Host, outlet: Outlet, keys: Keys, *, secure: bool) -> None:
        self._host, self._outlet, self._keys, self._secure = host, outlet, keys, secure
        self._stream: Stream | None = None
        self._http = h11.Connection(h11.CLIENT)
        self._rested = 0.0
        self._flushed = True
        self.served = 0
        """How many responses this connection has carried."""

    @property
    def finished_sending(self) -> bool:
        return self._http.their_state in (h11.DONE, h11.MUST_CLOSE, h11.CLOSED)

    async def prepare(self, *, repeatable: bool) -> None:
        """Raises Unreached."""
        if self._stream and self.served == 1 and not repeatable:
            # Some hosts close after every response without saying so.
            await asyncio.sleep(self._rested + _SETTLE_SECONDS - time.monotonic())
        try:
            if self._stream and self._stream.poll() is None:
                return
        except OSError:
            pass
        self.close()
        self._stream = Stream(await self._outlet.connect(self._host))
        self._http, self.served = h11.Connection(h11.CLIENT, MAX_HEAD), 0
        reset_on_close(self._stream.sock)
        if self._secure:
            await self._shake_hands(self._stream)

    async def send(self, *events: h11.Event) -> bool:
        """False if the host has stopped listening. It may still have said why."""
        assert self._stream
        self._flushed = False
        with suppress(OSError):
            await self._stream.write(_serialised(self._http, events))
            self._flushed = True
        return self._flushed

    async def response(self) -> h11.Response:
        while not isinstance(event := self._next(), h11.Response):
            if event is h11.NEED_DATA:
                await self._receive()
        return event

    async def body(self) -> bytes:
        """More of the body. `finished_sending` turns true with its last piece."""
        pieces: list[bytes] = []
        while not self.finished_sending:
            event = self._next()
            if isinstance(event, h11.Data):
                pieces.append(event.data)
            elif event is h11.NEED_DATA:
                if pieces:
                    break
                await self._receive()
        return b"".join(pieces)

    def rest(self) -> None:
        """Ends an exchange, keeping the connection only if the next starts on a clean one."""
        done = self._http.our_state is h11.DONE and self._http.their_state is h11.DONE
        if done and self._flushed and self._http.trailing_data == (b"", False):
            self._http.start_next_cycle()
            self._rested = time.monotonic()
            self.served += 1
        else:
            self.close()

    def close(self) -> None:
        if stream := self._stream:
            self._stream = None
            if self._flushed and self._http.our_state is not h11.SEND_BODY:
                reset_on_close(stream.sock, False)
            stream.sock.close()

    async def _shake_hands(self, stream: Stream) -> None:
        try:
            context = await asyncio.to_thread(client_context, self._keys)
            async with asyncio.timeout(CONNECT_SECONDS):
                await stream.start_tls(context, self._host.name)
        except ssl.SSLCertVerificationError as error:
            raise self._fault(
                f"its certificate was not accepted ({error.verify_message.rstrip('.')})",
                "check the host, or name its authority in the server's `ca_file`",
            ) from None
        except ssl.SSLError as error:
            reason = f"TLS could not be started ({error.reason})"
            raise self._fault(reason, "check that this port serves HTTPS") from None
        except OSError as error:
            raise failure(self._host, "TLS could not be started", error) from None

    async def _receive(self) -> None:
        assert self._stream
        try:
            self._http.receive_data(await self._stream.read())
        except ssl.SSLError as error:
            raise self._fault(f"TLS broke ({error.reason})", "check the host") from None
        except OSError as error:
            raise failure(self._host, "the connection broke", error) from None

    def _next(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError:
            # h11's message quotes the response, which may hold a secret.
            raise self._fault("its response was cut off or malformed", "check the host") from None

    def _fault(self, reason: str, fix: str) -> Unreached:
        return Unreached(Denial(str(self._host), reason, fix))


def _serialised(http: h11.Connection, events: Iterable[h11.Event]) -> bytes:
    wanted = (event for event in events if not isinstance(event, h11.Data) or event.data)
    return b"".join(http.send(event) or b"" for event in wanted)
