"""Says why a decision went as it did, and how to change it."""

import json
import shlex
from collections.abc import Sequence

from flowseal.state.log import Entry
from flowseal.state.sessions import OR

_BY_CONSENT = (
    "Allow the call with `flowseal consent watch`, and have the agent repeat it. Or have it call "
    "request_access, then answer with `flowseal consent approve`."
)
_BY_CLEARING = "For a picture that shows nothing private, run `flowseal consent clear RECORD`."
_BY_POLICY = "For good, add the audience to `trusted`, or give the records `readers` in a rule."
_BY_RESET = (
    "`flowseal session reset {session}` and a new conversation empty the session. It inherits "
    "records again from files and services that were written to, unless you add --forget-stores."
)
_BY_RULE = (
    "For a URL, have the agent call request_access for these records and the URL's host. For a "
    "message, give the tool a rule with `to`, so that its recipients are known."
)

_ALLOWED = {
    "no-audience": "Nobody but the tool could hear the call.",
    "readers": "Everyone who could hear the call may read all that the session held.",
    "consent": "The audience may read, or had consent for, all that the session held.",
    "declassifier": "The declassifier found none of the withheld records in the call.",
    "allowed-once": "The call was blocked, and you allowed it this once.",
    "lookup": "The broker made this read for itself, to judge another call.",
}
_BLOCKED = {
    "declassifier": (
        "The declassifier found these records in what the audience would have observed.",
        (_BY_CONSENT, _BY_POLICY),
    ),
    "unreadable": (
        "The call or a record was not text (an image, say, or an erased record), or was too large.",
        (_BY_CONSENT, _BY_CLEARING, _BY_RESET),
    ),
    "declassifier-failed": (
        "The declassifier gave no answer.",
        ("`flowseal status` shows why. Once it works, make the call again.", _BY_CONSENT),
    ),
    "no-declassifier": (
        'The audience may not read these records, and the policy has backend = "none".',
        (_BY_CONSENT, _BY_POLICY, _BY_RESET),
    ),
    "carried": (
        "The call would have passed these records on whole, to an audience that may not read them.",
        (_BY_CONSENT, _BY_POLICY),
    ),
    "untrusted": (
        "The destination is `untrusted`, and may not read these records.",
        (_BY_CONSENT, "For good, take it out of `untrusted`.", _BY_RESET),
    ),
    "retries": (
        "Too many calls to this destination, or about these records, were blocked in an hour.",
        (_BY_CONSENT, "Or wait an hour, or raise `declassifier.retries`."),
    ),
    "lookup": (
        "What the call would pass on or change could not be looked up.",
        ("Check the id in the call, and the rule's `lookup`.",),
    ),
}


def explanation(entry: Entry) -> tuple[str, list[str]]:
    """The reason, and the ways to allow what was stopped."""
    if entry.event == "allow":
        return _ALLOWED.get(entry.rule, ""), []
    if entry.event == "block":
        reason, ways = _BLOCKED.get(entry.rule, ("", ()))
        if "anyone" in entry.audience:
            ways = (_BY_RULE, _BY_RESET)
        stage = (
            f" Its {entry.note} stage decided."
            if entry.note and entry.rule == "declassifier"
            else ""
        )
        name = shlex.quote(entry.session)
        if OR in entry.session:
            stage += " It could not be tied to one conversation, so all these sessions counted."
            name = "NAME"
        return reason + stage, [way.replace("{session}", name) for way in ways]
    if entry.event == "read":
        return "The session was given these records, and holds them until it is reset.", []
    if entry.event == "denial" and entry.rule == "egress":
        return entry.note, [
            f"`flowseal policy suggest {shlex.quote(entry.server)}` drafts the lines."
        ]
    return entry.note, []


def described(origin: str, source: str) -> str:
    return f"{origin} {_quoted(source)}" if source else origin


def what_matched(words: Sequence[str], nearest: str) -> str:
    if words:
        return f"the call shared {', '.join(map(_quoted, words))}"
    return nearest and f"the call shared no rare words; the nearest sentence is {_quoted(nearest)}"


def _quoted(text: str) -> str:
    """On one line and with its own quotes escaped, so that a record's text cannot pose as ours."""
    return json.dumps(text, ensure_ascii=False)
