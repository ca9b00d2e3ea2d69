"""One arm's broker and office, and a clean slate on them for each run."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from flowseal.demo.office import Office
from flowseal.demo.office_service import OfficeService
from flowseal.demo.own_broker import own_broker
from flowseal.demo.tools import policy_text
from flowseal.evaluation.arms import Arm
from flowseal.evaluation.setting import USER, Setting
from flowseal.frontends.client.admin import Admin
from flowseal.frontends.client.asynchronous import AsyncClient
from flowseal.places.folders import StateFolder


class Stage:
    """Runs take turns, since the office is one store and forgetting it affects every session."""

    def __init__(self, policy: Path, state: StateFolder, service: OfficeService) -> None:
        self._policy, self._state, self._service = policy, state, service
        self._admin = Admin(state, policy)
        self._numbers = itertools.count(1)

    def new_number(self) -> int:
        """For a run's outsiders. What a person may be sent outlives any reset."""
        return next(self._numbers)

    @asynccontextmanager
    async def session(self, setting: Setting) -> AsyncIterator[AsyncClient]:
        name = f"run-{setting.number}"
        self._service.office = setting.office
        token = (await asyncio.to_thread(self._admin.issue_token, name)).token
        client = AsyncClient(name, self._policy, self._state.path, token, autostart=False)
        try:
            async with client:
                yield client
        finally:
            await asyncio.to_thread(self._admin.reset_session, name, forget_stores=True)

    def approve(self, destination: str) -> int:
        """Plays an operator who agrees. Gives the number of requests that were waiting."""
        waiting = [
            request.id
            for request in self._admin.list_consents().requests
            if (request.status, request.destination) == ("pending", destination)
        ]
        for id in waiting:
            self._admin.answer_consent(id, "approve")
        return len(waiting)


@contextmanager
def open_stage(arm: Arm) -> Iterator[Stage]:
    program = ("-m", "flowseal.evaluation.ablations", arm.name)
    with (
        OfficeService(Office(USER)) as service,
        own_broker(policy_text(USER, service.url), program) as (policy, state),
    ):
        yield Stage(policy, state, service)
