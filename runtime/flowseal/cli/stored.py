"""Opens the state itself, for the commands that need no broker."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from flowseal.flow import Person
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.places.folders import StateFolder, policy_path
from flowseal.state.tables import State, open_state

_Read = TypeVar("_Read")


def read_state(
    folder: StateFolder,
    read: Callable[[State], Awaitable[_Read]],
    person: str | None = None,
    policy: Path | None = None,
) -> _Read:
    """Raises NoState if no broker has run."""

    async def opened() -> _Read:
        async with open_state(folder, read_only=True) as state:
            return await read(await state_of(person, state, folder, policy))

    return asyncio.run(opened())


async def state_of(
    address: str | None, own: State, folder: StateFolder, policy: Path | None
) -> State:
    """`own` is the state of the policy's user, which is meant if nobody is named."""
    if address is None:
        return own
    from flowseal.policy import values
    from flowseal.policy.load import load_policy

    try:
        person = values.person(address)
    except ValueError as error:
        raise UsageError(f"--person {error}") from None
    with suppress(FlowsealError):  # A bad policy does not hide the state.
        if person in load_policy(policy_path(policy), folder).trust.user:
            return own
    for name in await own.people.names():
        if Person(name) == person:
            return await own.of_person(name, folder.of_person(person))
    raise UsageError(
        f"Nobody has signed in as {person}. `flowseal audit verify` lists those who have, and "
        "the policy's `user` needs no --person."
    )
