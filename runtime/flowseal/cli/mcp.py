"""`flowseal mcp`: the gateway, on stdio or HTTP."""

import signal
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowseal.cli.options import PolicyOption, StateOption
from flowseal.messages.errors import PolicyRefused, UsageError
from flowseal.messages.terminal import printable

if TYPE_CHECKING:
    from flowseal.frontends.client.link import Link


def mcp(
    port: Annotated[
        int | None,
        typer.Argument(metavar="[PORT]", min=0, max=65535, help="For --http. Default: a free one."),
    ] = None,
    http: Annotated[
        bool, typer.Option("--http", help="Serve streamable HTTP on loopback instead of stdio.")
    ] = False,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the HTTP token here instead of printing it."),
    ] = None,
    session: Annotated[
        str, typer.Option(metavar="NAME", help="Default: one for each conversation.")
    ] = "",
    policy: PolicyOption = None,
    state: StateOption = None,
) -> None:
    """Serve every tool to an MCP client. Starts a broker if none runs."""
    from flowseal.frontends.client.access import Access
    from flowseal.frontends.client.link import Link
    from flowseal.frontends.gateway.stdio import Stdio

    if not http and (port is not None or token_file):
        raise UsageError("A port and --token-file are for the HTTP gateway. Add --http.")
    # Clients end a server with a signal as often as by closing its input; the token must go too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    with closing(Link(Access(session, policy, state, roams=True))) as link:
        if http:
            _serve_http(link, port or 0, token_file)
            return
        # The handshake is answered in time, since the broker may take a while to start.
        with Stdio(link, _warn, stdin=0, stdout=1).serving() as served:
            try:
                link.connect()
            except PolicyRefused as refusal:
                # Were the gateway to exit, the reason would reach only a log that nobody reads.
                for line in str(refusal).splitlines():
                    _warn(line)
                served.result()
                link.connect()  # for the exit status
            else:
                served.result()


def _serve_http(link: "Link", port: int, token_file: Path | None) -> None:
    import asyncio

    from flowseal.frontends.gateway.http import listener, tokens
    from flowseal.frontends.gateway.http.loopback import LoopbackDoor

    chosen = tokens.chosen_token()
    token = chosen or tokens.new_token()
    with listener.listen(port) as listening:
        link.connect()
        if token_file:
            tokens.write_token(token, token_file.expanduser())
        lines = [listener.url_of(listening)]
        if not (chosen or token_file):
            lines.append(f"Authorization: Bearer {token}")
        print("\n".join(lines), flush=True)
        # uvicorn shuts down in order on SIGTERM, but knows nothing of SIGHUP.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))

        async def serve() -> None:
            await listener.serve(listening, LoopbackDoor(link, token, _warn))

        with suppress(KeyboardInterrupt):
            asyncio.run(serve())


def _warn(problem: str) -> None:
    with suppress(OSError):
        print(f"flowseal: {printable(problem)}", file=sys.stderr, flush=True)
