"""Lists and resets sessions in the state itself, when no broker runs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from flowseal.broker.sessions import operating
from flowseal.cli.reports import admin
from flowseal.cli.stored import state_of
from flowseal.flow import Person
from flowseal.frontends.client.admin import Admin, RemoteAdmin
from flowseal.frontends.client.autostart import START_SECONDS
from flowseal.frontends.client.confined import confined_token
from flowseal.messages.errors import BrokerUnavailable, FlowsealError
from flowseal.places.folders import StateFolder, named_policy, policy_path
from flowseal.state.database import NoState, StateError
from flowseal.state.folder import Claimed, claim
from flowseal.state.tables import is_in_postgres, open_state
from flowseal.v1 import admin_pb2 as pb

_Report = TypeVar("_Report")


class OnDisk:
    """With the methods of `Admin`."""

    def __init__(self, folder: StateFolder, policy: Path | None, person: str | None) -> None:
        self._folder, self._policy, self._person = folder, policy, person

    def list_sessions(self, most: int) -> pb.ListSessionsResponse:
        async def read(*, read_only: bool) -> pb.ListSessionsResponse:
            async with open_state(self._folder, read_only=read_only) as own:
                state = await state_of(self._person, own, self._folder, self._policy)
                user, has_integrity = self._settings()
                user = user if state is own else str(Person((self._person or "").strip()))
                return await operating.listed(state, most, lambda: user, {}, has_integrity)

        try:
            return asyncio.run(read(read_only=True))
        except NoState:
            return pb.ListSessionsResponse()
        except StateError:  # an older format must be migrated, and damage is met again
            if is_in_postgres(self._folder):
                raise
        with claim(self._folder, briefly=True):
            return asyncio.run(read(read_only=False))

    def reset_session(self, name: str, forget_stores: bool) -> pb.ResetSessionResponse:
        async def reset() -> pb.ResetSessionResponse:
            async with open_state(self._folder) as own:
                state = await state_of(self._person, own, self._folder, self._policy)
                await operating.reset(state, name, state.stores.forget if forget_stores else None)
                held = set[int]().union(*(await state.stores.load()).values())
            return pb.ResetSessionResponse(records_in_stores=len(held))

        if not name.isprintable():
            raise operating.NoSuchSession(name)
        with claim(self._folder, briefly=True):
            return asyncio.run(reset())

    def _settings(self) -> tuple[str, bool]:
        """The user, and whether integrity is on. A bad policy does not hide the sessions."""
        from flowseal.broker.calls.blocks import user_name
        from flowseal.policy.load import load_policy

        with suppress(FlowsealError):
            policy = load_policy(self._policy or policy_path(), self._folder)
            return user_name(policy.trust), policy.integrity.enabled
        return "user", True


def either_way(
    policy: Path | None,
    state: Path | None,
    person: str | None,
    ask: Callable[[Admin | OnDisk], _Report],
) -> _Report:
    """Through the broker, or without one. One that is starting or stopping is waited for."""
    if isinstance(broker := admin(policy, state, person), RemoteAdmin):
        return ask(broker)  # Those sessions are not in this folder.
    folder, deadline = StateFolder.find(state), time.monotonic() + START_SECONDS
    while True:
        try:
            return ask(broker)
        except BrokerUnavailable:
            if confined_token() or time.monotonic() > deadline or _is_foreign(folder):
                raise
        with suppress(Claimed):
            return ask(OnDisk(folder, named_policy(policy), person))


def _is_foreign(folder: StateFolder) -> bool:
    try:
        folder.database.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
