"""Words a question for the user. What an agent or a record wrote stays in quotes, on one line."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.consent.questions import Attempt
from flowseal.flow import ANYONE, Parties, RecordId
from flowseal.flow.parties import in_full
from flowseal.messages.terminal import printable
from flowseal.state.matches import Match
from flowseal.state.questions import Question
from flowseal.state.records import show_id
from flowseal.wire.json import Json

DETAILED, NAMED = 3, 12  # records
_LISTED = 8  # of the hearers, and of the arguments
_PLAIN = re.compile(r"[\w@.:+|*-]{1,80}", re.ASCII)
# A client may render Markdown, in which a picture is fetched from wherever it says.
_MARKUP = re.compile(r"[<`]|(?<=\])\(")


def worded(
    attempt: Attempt,
    refusal: Refusal,
    outsiders: Parties,
    heading: str,
    records: Sequence[Match],
    owners: Mapping[RecordId, str],
    doubts: Sequence[str],
) -> str:
    """`owners` has all the records at stake, and `records` the first of them."""
    hearers = [
        _name(in_full(one)) for one in sorted(outsiders, key=lambda x: (x != ANYONE, str(x)))
    ]
    lines = [
        f"flowseal stopped a call: {printable(refusal.reason)}.",
        f"Who would hear: {_listed(hearers[:_LISTED], len(hearers))}",
        f"{heading}:",
        *(line for one in records[:DETAILED] for line in _record(one, owners[one.record])),
    ]
    if len(owners) > DETAILED:
        files = (quoted(one.source or one.origin, 50) for one in records[DETAILED:])
        lines.append(f"  Also {_listed(files, len(owners) - DETAILED)}")
        people = sorted(set(owners.values()))
        lines.append(f"  Owners: {_listed(map(_name, people[:_LISTED]), len(people))}")
    return about_the_call(attempt, [*lines, *doubts])


def about_the_call(attempt: Attempt, reasons: Sequence[str]) -> str:
    call = attempt.call.serves or attempt.call
    lines = [f"The call, as the agent wrote it: {_name(f'{call.server.name}.{call.title}')}"]
    lines += (
        f"  {_name(key)}: {quoted(value, 240 if len(call.told) < 4 else 120)}"
        for key, value in islice(call.told.items(), _LISTED)
    )
    if len(call.told) > _LISTED:
        lines.append(f"  and {len(call.told) - _LISTED:,} more arguments")
    return "\n".join([*reasons, *lines, "Allow this one call?"])


def standing_offer(question: Question, seconds: float) -> str:
    if values := question.lasting_values:
        shown = _listed((quoted(one, 120) for one in values[:_LISTED]), len(values))
        return f"Ask no more about {shown} in this session. What is sent there stays checked."
    if question.always is None:
        return ""
    count, to = len(question.matched), _name(in_full(question.always))
    records = "this record" if count == 1 else f"these {count:,} records"
    time = f"{seconds / 3600:.3g} hours" if seconds > 7200 else f"{seconds / 60:.3g} minutes"
    return f"Let {to} be told all of {records}, for {time}. Other records stay checked."


def _record(match: Match, owner: str) -> Iterable[str]:
    source = quoted(match.source, 160) if match.source else quoted(match.origin, 80)
    yield f"  {source} ({show_id(match.record)}), which belongs to {_name(owner)}"
    if match.source.endswith("/.git"):
        yield "    To push unasked, put the remote's host in the repository's shared_with."
    elif match.words:
        words = (quoted(one, 120) for one in match.words[:3])
        yield f"    the call shares {_listed(words, len(match.words))}"
    elif match.nearest:
        yield f"    the call comes near {quoted(match.nearest, 160)}"


def quoted(value: Json, room: int) -> str:
    """Its start and its end. Runs of spaces go, or a line that wraps could pose as a new one."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > room + 30:
        start, end = _quoted(text[: room * 2 // 3]), _quoted(text[-room // 3 :])
        return f"{start} ({len(text) - room:,} more characters) {end}"
    return _quoted(text)


def _quoted(text: str) -> str:
    line = printable(json.dumps(text, ensure_ascii=False))
    line = re.sub("[\\s\u115f\u1160\u2800\u3164\uffa0]+", " ", line)
    return _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def _name(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else quoted(text, 300)


def _listed(shown: Iterable[str], count: int) -> str:
    items = list(shown)
    return ", ".join(items) + f" and {count - len(items):,} more" * (count > len(items))
