"""Lists and resets sessions, alike for the broker and for a command that finds none."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping

from flowseal.flow.conversations import DEFAULT
from flowseal.messages.errors import UsageError
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.v1 import admin_pb2 as pb

_NAMED_SESSIONS = 20


class NoSuchSession(UsageError):
    def __init__(self, name: str) -> None:
        super().__init__(f"There is no session {name!r}. See `flowseal session list`.")


async def listed(
    state: State,
    most: int,
    user: Callable[[], str],
    sandboxes: Mapping[str, int],
    has_integrity: bool,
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
        shown.integrity = ("full" if one.has_words else "weaker mode") if has_integrity else "off"
        if one.client is not None:
            about = shown.conversation
            about.client, about.folder, about.used = one.client, one.folder or "", one.used
    return report


async def integrity(state: State, is_enabled: bool) -> pb.Integrity:
    if not is_enabled:
        return pb.Integrity(summary="off, so a stranger's text can steer a call")
    names, any_has_words = await state.overview.without_words(_NAMED_SESSIONS + 1)
    if any_has_words and not names:
        return pb.Integrity(enabled=True, summary="on, with the user's words in each session")
    shown = ", ".join(names[:_NAMED_SESSIONS]) + " and older ones" * (len(names) > _NAMED_SESSIONS)
    which = f"for {shown}" if names else "until a client gives the user's words"
    summary = (
        f"on, but in the weaker mode {which}. Without the user's words, a value is refused only "
        "if it is found in untrusted text alone. To give them, install your client's hooks "
        "(flowseal import --rewrite), or call user_said in Python. `flowseal run` gives none."
    )
    return pb.Integrity(
        enabled=True, sessions_without_words=names[:_NAMED_SESSIONS], summary=summary
    )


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
