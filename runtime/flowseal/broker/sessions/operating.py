"""Lists and resets sessions, alike for the broker and for a command that finds none."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping

from flowseal.flow.conversations import DEFAULT
from flowseal.messages.errors import UsageError
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.v1 import admin_pb2 as pb


class NoSuchSession(UsageError):
    def __init__(self, name: str) -> None:
        super().__init__(f"There is no session {name!r}. See `flowseal session list`.")


async def listed(
    state: State, most: int, user: Callable[[], str], sandboxes: Mapping[str, int]
) -> pb.ListSessionsResponse:
    summaries, total = await state.overview.latest(most)
    report = pb.ListSessionsResponse()
    if total > len(summaries):
        report.left_out = total - len(summaries)
    for one in summaries:
        owners: Counter[str] = Counter()
        for owner, count in one.owners.items():
            owners[str(owner or user())] += count
        shown = report.sessions.add(
            name=one.name, records=owners.total(), owners=owners, sandboxes=sandboxes.get(one.name)
        )
        if one.client is not None:
            about = shown.conversation
            about.client, about.folder, about.used = one.client, one.folder or "", one.used
    return report


async def reset(
    state: State, name: str, forget_stores: Callable[[], Awaitable[None]] | None
) -> list[Session]:
    """`name` is a session's or a conversation's. Gives the sessions that have ended."""
    async with state.transaction():
        if (session := await state.sessions.find(name)) is None:
            conversation = await state.conversations.find(name)
            if not conversation and name != DEFAULT:
                raise NoSuchSession(name)
            session = await state.sessions.open(conversation.session if conversation else name)
        if forget_stores:
            await forget_stores()
        ended = await state.sessions.reset(session)
        note = "stores forgotten" if forget_stores else ""
        await state.log.add(Entry("reset", session.name, note=note))
    return ended
