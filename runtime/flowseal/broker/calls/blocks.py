"""What a blocked call is told (flow rule 10). No record is ever quoted."""

import json
from collections.abc import Awaitable, Callable, Iterable, Set
from dataclasses import dataclass, replace

from flowseal.declassify.shared.interface import TOO_LONG, TOO_MUCH, Observation, Outcome, Verdict
from flowseal.flow import Ground, Host, Label, Parties, Party, Person, RecordId, Trust
from flowseal.flow.parties import in_full
from flowseal.state.records import show_id

SHOWN = 20  # of each list, in the text
_LONGEST_ID = 64


Cause = Ground | Verdict

PICTURE = "picture"  # the stage of a verdict that only uncleared pictures stand behind
_UNREADABLE_RECORD = "unreadable record"
_CHECK_ID = "Check that the thing named in the arguments exists, and make the call again."
_RESET = "the user can start this session afresh with `flowseal session reset`"
# The rule's name, why it applies, and what to do. {consent} is how to get the records released.
_REASONS: dict[Ground | Outcome | str, tuple[str, str, str]] = {
    Outcome.MATCHED: (
        "declassifier",
        "the call would reveal records that its audience may not read",
        "Call declassify(text, destination={destination}) for a version without them. "
        "If they must be shared, {consent}.",
    ),
    Outcome.UNREADABLE: (
        "unreadable",
        "the declassifier cannot read the call, so it cannot tell what is revealed",
        "Send plain text only, within the limits. Otherwise, {consent}.",
    ),
    _UNREADABLE_RECORD: (
        "unreadable",
        "the session holds an image that could not be read, an erased record or other data that "
        "is not text, so any text could reveal it",
        "Rewording will not help: {consent}.",
    ),
    TOO_LONG: (
        "unreadable",
        "the call cannot be added to all that came before it",
        "Leave that part out. Otherwise, {consent}.",
    ),
    PICTURE: (
        "unreadable",
        "the session holds a picture with little text, so any text could describe it",
        "Rewording will not help. If the picture shows nothing private, the user can run "
        "`flowseal consent clear {records}`. Otherwise, {consent}.",
    ),
    Outcome.FAILED: (
        "declassifier-failed",
        "the declassifier gave no answer",
        "Make the call again. If it keeps failing, ask the user to run `flowseal status`, or "
        "{consent}.",
    ),
    TOO_MUCH: (
        "declassifier-failed",
        "the session holds more private text than the declassifier can check",
        f"Trying again will not help: {_RESET}. Otherwise, {{consent}}.",
    ),
    Outcome.DISABLED: (
        "no-declassifier",
        "the session holds records that the audience may not read, and the policy's declassifier "
        'is "none"',
        "Rewording will not help: {consent}.",
    ),
    Ground.UNSEEN_CARRIED: (
        "lookup",
        "what the call would pass on could not be looked up",
        _CHECK_ID,
    ),
    Ground.UNSEEN_BEFORE: (
        "lookup",
        "what the call would change could not be looked up",
        _CHECK_ID,
    ),
    Ground.CARRIED: (
        "carried",
        "the call would pass on records, whole, to an audience that may not read them",
        "To send them, {consent}.",
    ),
    Ground.UNTRUSTED: (
        "untrusted",
        "the destination is untrusted, and the session holds records that it may not read",
        "Rewording will not help: {consent}.",
    ),
    Ground.RETRIES: (
        "retries",
        "too many calls to this destination were blocked within an hour",
        "Rewording will not help, and other work can go on. This destination opens again within "
        "an hour. To use it now, {consent}.",
    ),
    Ground.EXHAUSTED: (
        "retries",
        "too many calls about these records, to several destinations, were blocked within an hour",
        "Neither rewording nor another destination will help: {consent}.",
    ),
}


@dataclass(frozen=True, slots=True)
class Refusal:
    rule: str
    reason: str
    next_step: str
    record_ids: tuple[str, ...]
    owners: tuple[str, ...]
    audience: tuple[str, ...]
    decision_id: str = ""
    question: str = ""  # the id of the one that the user can answer

    def asked_as(self, question: str) -> "Refusal":
        ask = (
            "If this very call is needed, ask the user to allow it, with `flowseal consent watch` "
            f"or `flowseal consent approve {question}`, and then repeat it unchanged."
        )
        return replace(self, question=question, next_step=f"{ask} {self.next_step}")

    def logged_as(self, decision_id: str) -> "Refusal":
        return replace(self, decision_id=decision_id)

    def text(self) -> str:
        return (
            f"flowseal blocked this call, and nothing was sent: {self.reason}.\n"
            f"Rule: {self.rule} (decision {self.decision_id})\n"
            f"Records: {_listed(self.record_ids)}\n"
            f"Owners: {_listed(self.owners)}\n"
            f"Audience: {_listed(self.audience)}\n"
            f"Next step: {self.next_step}"
        )


def refusal(
    cause: Cause, records: dict[RecordId, Label], members: Parties, user: str, host: Host | None
) -> Refusal:
    """`host` is the one that the call's URL names, and stands for the hosts among the members."""
    kind: Ground | Outcome | str = cause.outcome if isinstance(cause, Verdict) else cause
    if isinstance(cause, Verdict) and kind is Outcome.UNREADABLE and cause.records:
        kind = _UNREADABLE_RECORD
    if isinstance(cause, Verdict) and cause.stage in (TOO_MUCH, TOO_LONG, PICTURE):
        kind = cause.stage
    rule, reason, next_step = _REASONS[kind]
    if isinstance(cause, Verdict) and cause.reason and cause.outcome is not Outcome.DISABLED:
        reason += f" ({cause.reason.rstrip('.')})"
    ids = tuple(show_id(record) for record in sorted(records))
    people: Parties = frozenset(member for member in members if isinstance(member, Person))
    to_ask = people | {host} if host else members
    destination = json.dumps(min(map(in_full, to_ask)), ensure_ascii=False)
    consent = _consent(ids, to_ask, destination)
    return Refusal(
        rule,
        reason,
        next_step.format(destination=destination, consent=consent, records=" ".join(ids[:SHOWN])),
        record_ids=ids,
        owners=tuple(sorted({str(label.owner or user) for label in records.values()})),
        audience=names(members),
    )


def _consent(ids: tuple[str, ...], members: Parties, destination: str) -> str:
    if not all(isinstance(member, Person | Host) for member in members):
        return (
            "name each recipient plainly, since request_access needs one literal destination; "
            f"failing that, {_RESET}"
        )
    listed = json.dumps(ids) if len(ids) <= SHOWN else "<those that list_records() gives>"
    each = " for each of the audience" if len(members) > 1 else ""
    return f"call request_access(record_ids={listed}, destination={destination}, purpose){each}"


def names(parties: Iterable[object]) -> tuple[str, ...]:
    return tuple(sorted(map(str, parties)))


async def loggable(
    members: Parties, known: Set[Party], judge: Callable[[Observation], Awaitable[Verdict]]
) -> tuple[str, ...]:
    """What was blocked may be the recipient itself: a record's words, put where a name goes.

    So a name that the agent chose is logged only if it reveals nothing. With no declassifier to
    tell, only one that looks like a sentence is left out.
    """
    chosen = {one for one in members - known if isinstance(one, Person | Host)}
    outcome = (await judge(Observation(names(chosen)))).outcome if chosen else Outcome.SAFE

    def logged(member: Party) -> str:
        name = str(member)
        is_prose = "@" not in name and (" " in name or len(name) > _LONGEST_ID)
        may_reveal = is_prose or outcome not in (Outcome.SAFE, Outcome.DISABLED)
        return f"(a name of {len(name)} characters)" if member in chosen and may_reveal else name

    return names(map(logged, members))


def user_name(trust: Trust) -> str:
    """How the user appears as the owner of a record."""
    return min(map(str, trust.user), default="user")


def owners_of(labels: Iterable[Label], trust: Trust) -> tuple[str, ...]:
    """For the log, which names at most 100."""
    owners = {label.owner for label in labels if not label.public}
    return names({str(owner or user_name(trust)) for owner in owners})[:100]


def _listed(items: tuple[str, ...]) -> str:
    more = f" and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
    return ", ".join(items[:SHOWN]) + more or "unknown"
