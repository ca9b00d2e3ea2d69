"""Which conversations a call may belong to, and whose records a new one may know (flow rule 2)."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

DEFAULT = "default"  # the session of what nobody names or identifies
LONGEST_NAME = 200
LIVE_SECONDS = 24 * 3600  # an older conversation that goes on tells its hook first, or names itself

# With a client's name after it, the id of all that client's conversations that never gave one.
# No real id is unprintable.
NAMELESS = "\t"
BEFORE_THE_UPGRADE = NAMELESS * 2


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    session: str  # a name, so that it outlasts a reset
    client: str = ""  # empty may be any
    folder: str = ""
    named: str = ""  # the session that a hook or gateway of it was last given
    continues: str = ""  # the parents that it has inherited from, one on a line
    is_hooked: bool = False  # whether a hook has spoken for it
    seen: float = 0


def is_name(text: str) -> bool:
    return bool(text.strip()) and len(text) <= LONGEST_NAME and text.isprintable()


def name_of(given: str) -> str:
    """Any id can name a session, and always the same one."""
    if is_name(given):
        return given
    return hashlib.sha256(given.encode(errors="surrogatepass")).hexdigest()[:32]


def within_reach(
    conversations: Iterable[Conversation], client: str, named: str = ""
) -> list[Conversation]:
    """Those that this client may be speaking for. `named` is the session that it was given.

    A name parts it from other names, and from clients that it is not known to be. It does not
    part it from its own hooks, which may have been given none.
    """

    def may_be(one: Conversation) -> bool:
        if not named:
            return not client or one.client in (client, "")
        is_unnamed = one.is_hooked and one.session != one.named
        return one.named == named or (is_unnamed and bool(client) and one.client in (client, ""))

    return list(filter(may_be, conversations))


def began_before(conversation: str, moment: float) -> bool:
    """Codex's ids are UUIDs of version 7, which start with the time in milliseconds."""
    found = re.match("([0-9a-f]{8})-([0-9a-f]{4})-7", conversation)
    return found is not None and int(found[1] + found[2], 16) < 1000 * moment
