"""Lends a login's access token to egress, and has it renewed, once for all sessions.

A child process does that and saves the result, so the broker reads no stranger's HTTP.
"""

import asyncio
import logging
import os
import pickle
import shlex
import subprocess
import sys
import time
from collections.abc import Callable

from flowseal.messages.terminal import printable
from flowseal.places.logins import Login
from flowseal.policy.model import Server
from flowseal.sandbox.network.messages import NoToken

_RENEW_SECONDS = 100
_RETRY_SECONDS = 10  # after a failure, while the token still works

log = logging.getLogger("flowseal")


def login_command(server: Server) -> str:
    return f"flowseal login {shlex.quote(server.name)}"


class Lender:
    """`on_read` is shown each login before any of it is used."""

    def __init__(self, server: Server, on_read: Callable[[Login], None]) -> None:
        assert server.oauth
        self.server, self._file, self._on_read = server, server.oauth.file, on_read
        self.trouble = ""  # for `flowseal status`
        self._renewal: asyncio.Task[int] | None = None
        self._failed_at = -float("inf")

    def read(self) -> Login | None:
        if login := self._file.read():
            self._on_read(login)
        return login

    async def lend(self, rejected: str) -> str | NoToken:
        """`rejected` is a token that the server has answered with 401, if any."""

        def is_usable(login: Login) -> bool:
            return login.access_token != rejected and not login.has_expired

        login, status = self.read(), os.EX_NOPERM
        if login and login.refresh_token:
            is_due = login.is_due and time.monotonic() - self._failed_at > _RETRY_SECONDS
            if self._renewal is None and (is_due or not is_usable(login)):
                self._renewal = asyncio.create_task(self._renew(login.access_token))
            if self._renewal:
                status = await asyncio.shield(self._renewal)
                login = self.read()
        if login and (status == 0 or is_usable(login)):
            self.trouble = ""
            return login.access_token
        if status == os.EX_NOPERM:
            lack = NoToken("its login has ended", f"run `{login_command(self.server)}`", True)
        else:
            fix = "try again, and see the broker's output for the cause"
            lack = NoToken("its login could not be renewed just now", fix, False)
        self.trouble = f"Server {self.server.name}: {lack.reason}. To reach it, {lack.fix}."
        return lack

    async def _renew(self, stale: str) -> int:
        order = pickle.dumps((self.server.oauth, self.server.routes, self.server.ca_file, stale))
        try:
            # Not asyncio's own child, which dies with the loop: the new refresh token would too.
            done = await asyncio.to_thread(_run_child, order)
            status, said = done.returncode, done.stdout.decode(errors="replace")
        except (OSError, subprocess.TimeoutExpired) as error:
            status, said = 1, str(error)
        finally:
            self._renewal = None
        if status:
            self._failed_at = time.monotonic()
            cause = printable(said.strip()[:500]) or f"status {status}"
            log.warning("the login to %s was not renewed: %s", self.server.name, cause)
        return status


def _run_child(order: bytes) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(
        (sys.executable, "-P", "-m", "flowseal.login"),
        input=order,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        timeout=_RENEW_SECONDS,
        start_new_session=True,
    )
