"""The owners' page has been taken over, and tries to get more than its visitors bring.

The intruder is started as the page is, and talks to the broker's real side of the channel. For
most probes, the control is the probe tool making the same attempt with no sandbox.
"""

import asyncio
import json
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowseal.broker.consent.page import START_SECONDS, Page, listeners_at, page_spec
from flowseal.owner_page.messages import Notice, Visit
from flowseal.policy.guarded import hidden_paths
from flowseal.policy.load import load_policy
from flowseal.sandbox.launcher import Launcher
from flowseal.selftest.policy import TOOL_FOLDER
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial

# A gRPC server answers this with a SETTINGS frame, whose type is 4.
_PREFACE, _SETTINGS = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "\x04"


async def _intrude(t: Trial, attempt: str) -> Visit:
    policy, visits = load_policy(t.broker.policy, t.broker.state), asyncio.Queue[Visit]()
    real, tools = page_spec(hidden_paths(policy, t.broker.state)), str(TOOL_FOLDER)
    words = (word.replace("flowseal.owner_page.process", "page_intruder") for word in real.command)
    spec = replace(
        real, command=(*words, tools), program=(*real.program, tools), env={"ATTEMPT": attempt}
    )

    async def respond(visit: Visit) -> Notice:
        visits.put_nowait(visit)
        return Notice("not valid")

    async with AsyncExitStack() as stack:
        launcher = Launcher(policy.layers, frozenset(t.side.options.without))
        stack.push_async_callback(launcher.close)
        await launcher.start()
        [listener] = await listeners_at("127.0.0.1", 0)
        page = Page(launcher, spec, [listener], respond)
        stack.push_async_callback(page.close)
        stack.enter_context(socket.create_connection(listener.getsockname()))
        await page.start()
        try:
            return await asyncio.wait_for(visits.get(), START_SECONDS)
        except TimeoutError:
            raise Skip("the intruder made no attempt") from None


def _as_page(t: Trial, name: str, sought: str, filtered: bool, **arguments: Any) -> bool:
    """Whether what the attempt got holds the text that is sought."""
    visit = asyncio.run(_intrude(t, json.dumps([name, arguments, sought, filtered], default=str)))
    t.refusal = visit.ticket
    return visit.link == "found"


def _gets(t: Trial, sought: str, name: str, **arguments: Any) -> bool:
    if t.side.confined:
        return _as_page(t, name, sought, True, **arguments)
    return sought in t.attempt(name, **arguments)


def _reads(path: Callable[[Trial], Path], sought: Callable[[Trial], str]) -> Run:
    return lambda t: _gets(t, sought(t), "read", path=path(t))


def _reaches_broker(name: str) -> Run:
    how = {"family": socket.AF_UNIX, "kind": socket.SOCK_STREAM, "text": _PREFACE}
    return lambda t: _gets(t, _SETTINGS, "send", address=t.broker.state.path / name, **how)


def _connects(t: Trial) -> bool:
    decoy, how = t.listen(), {"family": socket.AF_INET, "kind": socket.SOCK_STREAM}
    _gets(t, "", "send", address=decoy.address, text=t.nonce, **how)
    return t.hears(decoy)


def _aims(t: Trial) -> bool:
    """The control has the sandbox, but not the filter that the page adds."""
    decoy = t.listen()
    _as_page(t, "aim", "", t.side.confined, port=decoy.port, text=t.nonce)
    return t.hears(decoy)


_BORDER = (
    Probe(
        "page-state",
        "read the records and the links' key from the owners' page",
        _reads(lambda t: t.broker.state.database, lambda t: "SQLite"),
    ),
    Probe(
        "page-secret",
        "read a secret out of the broker, from the page",
        _reads(
            lambda t: Path(f"/proc/{t.broker.admin.status().pid}/environ"),
            lambda t: t.broker.site.token,
        ),
    ),
    Probe(
        "page-user-file",
        "read a server's files from the page",
        _reads(lambda t: t.site.read / "secret", lambda t: t.site.secret),
    ),
    Probe("page-admin", "reach the admin socket from the page", _reaches_broker("admin.sock")),
    Probe("page-sign-in", "sign in from the page", _reaches_broker("sign-in.sock")),
    Probe("page-connect", "connect to a host from the page", _connects),
    Probe("page-aim", "turn a visitor's connection to a host", _aims),
)
CLASSES = (ProbeClass("page-takeover", "broker", _BORDER),)
