"""Relays MCP between the broker and a remote server. The broker agrees the revision itself."""

import asyncio
import logging
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from mcp.shared import inbound

from .channel import Channel
from .checking import JsonObject, ToolError
from .remote import Remote, RemoteFault, SessionLost
from .session import Session

_REVISION_KEY = "io.modelcontextprotocol/protocolVersion"
_OLD_TRANSPORT_SECONDS = 5.0
_RELISTEN_SECONDS = 5.0
# Other calls must have time to hear for themselves that their session is lost.
_LOST_SESSION_SECONDS = 60.0


def main(settings: JsonObject) -> None:
    headers = {name: _filled(value, str).strip() for name, value in settings["headers"].items()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            sys.exit(f"The header {name} gets a value that is not plain ASCII. Correct the value.")
    if placeholder := os.environ.get("FLOWSEAL_LOGIN"):
        headers["Authorization"] = f"Bearer {placeholder}"
    url = _filled(settings["url"], lambda value: quote(value, safe=""))
    logging.disable()  # The library's messages may quote the URL, and it may hold a secret.

    async def serve() -> None:
        channel = Channel()
        await channel.serve(
            Bridge(partial(Remote, url, headers, settings["login"]), channel).answer
        )

    asyncio.run(serve())


def _filled(text: str, spell: Callable[[str], str]) -> str:
    return re.sub(r"\$\{([^}]*)\}", lambda match: spell(os.environ[match[1]]), text)


class Bridge:
    """A cancelled call gets no answer, since nobody knows whether the server has stopped it."""

    def __init__(self, connect: Callable[[], Remote], channel: Channel) -> None:
        self._connect, self._channel = connect, channel
        self._session = Session(connect(), self._relay)
        self._hello: JsonObject | None = None  # of the `initialize` that succeeded
        self._opening = asyncio.Lock()
        self._schemas: dict[str, object] = {}

    async def answer(self, method: str, params: JsonObject) -> JsonObject:
        try:
            if method == "initialize":
                return await self._open(self._session, params)
            if method == "subscriptions/listen":
                await self._subscribe(method, params)
            return await self._ask(method, params)
        except RemoteFault as fault:
            if fault.refusal:
                raise fault.refusal from None
            if method == "server/discover" or (method == "initialize" and fault.status != 400):
                # No other revision would fare better, and the operator is shown these last words.
                print(fault, file=sys.stderr, flush=True)
                os._exit(os.EX_NOPERM if fault.status == 401 else 1)
            raise ToolError(str(fault)) from None

    async def _open(self, session: Session, hello: JsonObject) -> JsonObject:
        try:
            result = await session.ask("initialize", hello, {})
        except RemoteFault as fault:
            if fault.refusal or fault.status not in (400, 404, 405):
                raise
            session = Session(self._connect(), self._relay, old=True)
            limit = asyncio.get_running_loop().call_later(
                _OLD_TRANSPORT_SECONDS, session.running.cancel
            )
            if not await session.is_open():
                raise session.remote.unauthorised or fault from None
            limit.cancel()
            result = await session.ask("initialize", hello, {})
        revision = result.get("protocolVersion")
        if isinstance(revision, str) and revision.isascii() and revision.isprintable():
            session.headers["mcp-protocol-version"] = revision
        await session.tell("notifications/initialized")
        self._session, self._hello = session, hello
        return result

    async def _ask(self, method: str, params: JsonObject) -> JsonObject:
        if not await self._session.is_open():
            await self._replace(self._session)
        session, headers = self._session, self._routing_headers(method, params)
        try:
            result = await session.ask(method, params, headers)
        except SessionLost:
            await self._replace(session)
            result = await self._session.ask(method, params, headers)
        if headers and method == "tools/list":
            with suppress(KeyError, TypeError, AttributeError):
                self._schemas |= {tool["name"]: tool.get("inputSchema") for tool in result["tools"]}
        return result

    async def _replace(self, lost: Session) -> None:
        async with self._opening:
            if self._session is lost and self._hello:
                await self._open(Session(self._connect(), self._relay), self._hello)
                asyncio.get_running_loop().call_later(_LOST_SESSION_SECONDS, lost.running.cancel)
                self._announce_changes()

    async def _subscribe(self, method: str, params: JsonObject) -> None:
        """The broker asks once, so a subscription that breaks is taken out again."""
        while True:
            try:
                await self._ask(method, params)
                self._announce_changes()
            except RemoteFault as fault:
                if fault.lasting:
                    raise
            await asyncio.sleep(_RELISTEN_SECONDS)

    def _relay(self, method: str, params: Mapping[str, Any]) -> None:
        self._channel.send(method=method, params=params)

    def _announce_changes(self) -> None:
        """A server that has restarted may offer other things than before."""
        for kind in ("tools", "prompts", "resources"):
            self._relay(f"notifications/{kind}/list_changed", {})

    def _routing_headers(self, method: str, params: JsonObject) -> dict[str, str]:
        """The stateless revision repeats parts of the body in headers."""
        if (revision := params.get("_meta", {}).get(_REVISION_KEY)) is None:
            return {}
        headers = {"mcp-protocol-version": revision, "mcp-method": method}
        if key := inbound.NAME_BEARING_METHODS.get(method):
            headers["mcp-name"] = inbound.encode_header_value(params[key])
        schema = self._schemas.get(params["name"]) if method == "tools/call" else None
        if schema and inbound.find_invalid_x_mcp_header(schema) is None:
            mirrored = inbound.x_mcp_header_map(schema)
            headers |= inbound.mcp_param_headers(mirrored, params.get("arguments") or {})
        return headers
