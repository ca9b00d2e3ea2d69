"""The page's process. Its standard streams are one channel to the broker."""

import asyncio
import os
import re
import socket
import sys
from urllib.parse import parse_qs

from flowseal.egress import confinement
from flowseal.owner_page import messages, pages, web
from flowseal.owner_page.messages import Act, Notice, Visit
from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import seccomp

_MAX_LISTENERS = 64
_LINK = re.compile(r".*/consent/([0-9a-f-]{1,100})")
_TICKET = re.compile(r"[0-9a-f]{1,100}")
_BUTTONS: dict[str, Act] = {"approve": "approve", "deny": "deny", "renew": "renew"}


def main() -> None:
    try:
        keep_to_visitors()
    except OSError as error:
        sys.exit(f"it needs a kernel with CONFIG_SECCOMP_FILTER: {error.strerror}")
    listeners = take_listeners()
    # Until now errors have gone to the broker's log. From now on they might quote a record.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    _tell_broker(messages.READY)
    asyncio.run(web.serve(listeners, _respond))


def take_listeners() -> list[socket.socket]:
    """They are the first thing that the broker sends."""
    with socket.socket(fileno=os.dup(0)) as channel:
        return [socket.socket(fileno=one) for one in socket.recv_fds(channel, 1, _MAX_LISTENERS)[1]]


def keep_to_visitors() -> None:
    """Bars this process, for good, from turning a socket that it was given to another address.

    The listeners and their connections belong to the host's network, which no namespace keeps from
    us, and a TCP socket can be disconnected and then connected elsewhere. Egress has the same need.
    """
    # asyncio calls `listen`, which does nothing to a socket that cannot stop listening.
    refusals = [one for one in confinement.REFUSALS if one.call != "listen"]
    refusals.append(seccomp.Refusal("shutdown", (), "the next page needs the listeners too"))
    seccomp.install(seccomp.allow_list(kernel.MACHINE, refusals))


def visit_of(method: str, path: str, body: bytes) -> Visit | None:
    """None if the path is no link at all."""
    if (link := _LINK.fullmatch(path)) is None:
        return None
    form = parse_qs(body.decode("latin-1")) if method == "POST" else {}
    ticket, button = (",".join(form.get(name, ())) for name in ("ticket", "answer"))
    act = "look" if method in ("GET", "HEAD") else _BUTTONS.get(button, "other")
    return Visit(link[1], ticket if _TICKET.fullmatch(ticket) else "", act)


def _respond(method: str, path: str, body: bytes) -> tuple[int, str]:
    """Blocks, so that the broker has one visit at a time."""
    if (visit := visit_of(method, path, body)) is None:
        return pages.render(Notice("not valid"))
    _tell_broker(messages.encode(visit))
    return pages.render(messages.decode_view(sys.stdin.buffer.readline()))


def _tell_broker(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
