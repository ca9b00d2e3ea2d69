"""What the broker adds to a result that failed, perhaps by the sandbox's doing."""

import re

from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.calls.dispatch import Answer
from flowseal.flow.results import texts_of

_FAILURE = re.compile("error|errno|fail|refused|denied|forbidden", re.IGNORECASE)
# The kernel does not report these refusals to us, so they are known by the tool's words.
_HINTS = {
    re.compile("EXDEV|cross-device link"): (
        "each listed path is a mount of its own, so a file cannot be renamed from one into "
        "another. Copy it, or list a folder that holds both."
    ),
    re.compile("EROFS|Read-only file system|EBUSY.*rename"): (
        "only the paths in `write` can be changed, and even there not program folders, editors' "
        "and clients' settings, start-up files or git's hooks."
    ),
}


def _openings(call: Call, answer: Answer) -> str:
    said = texts_of(answer.result or {}) if call.method is Method.CALL_TOOL else []
    return "\n".join(text[:1000] for text in said)


def denials(call: Call, answer: Answer) -> list[str]:
    """Some tools report a refusal as a success, so a write, or talk of an error, is told too."""
    told = answer.failed
    if not told and any(one.layer == "egress" for one in answer.denials):
        told = call.writes_to_custodian or bool(_FAILURE.search(_openings(call, answer)))
    return [one.text for one in answer.denials] if told else []


def hints(call: Call, answer: Answer) -> list[str]:
    said = _openings(call, answer) if answer.failed and call.server.confined else ""
    return [hint for sign, hint in _HINTS.items() if sign.search(said)]
