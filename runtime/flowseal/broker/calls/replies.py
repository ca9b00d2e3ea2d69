"""What the agent gets back: the tool's answer, and why it failed if the sandbox may be why."""

import re
from dataclasses import dataclass, field

from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.calls.dispatch import Answer, error_code
from flowseal.broker.servers.running import hosts_hint
from flowseal.flow import RecordId
from flowseal.flow.results import texts_of
from flowseal.wire import rpc
from flowseal.wire.json import JsonObject

_FAILURE = re.compile("error|errno|fail|refused|denied|forbidden", re.IGNORECASE)
# The kernel does not report these refusals to us, so they are known by the tool's words.
_HINTS = {
    re.compile("EXDEV|cross-device link"): (
        "a file can be renamed from one listed path into another only if both are writable, and "
        "seccomp is on and can report. Copy it, or list a folder that holds both."
    ),
    re.compile("EROFS|Read-only file system|EBUSY.*rename"): (
        "only the paths in `write` can be changed, and even there not program folders, editors' "
        "and clients' settings, start-up files or git's hooks."
    ),
}
_OWN_BROWSER = (
    "there is consent for this site alone, so the call ran in a browser that reached no other and "
    "has now closed. Other calls act on the page that was open before."
)


@dataclass(frozen=True, slots=True)
class Reply:
    """A result, or else an error's code and message."""

    result: JsonObject | None = None
    error: tuple[int, str] | None = None
    refusal: Refusal | None = None
    records: list[RecordId] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        if self.refusal is not None:
            return self.refusal.rule
        return "error" if self.result is None or self.result.get("isError") else "ok"


def failure(
    method: Method,
    text: str,
    code: int = rpc.INTERNAL_ERROR,
    refusal: Refusal | None = None,
    records: list[RecordId] | None = None,
) -> Reply:
    """A tool's failure is an ordinary result, so that the model reads it."""
    if method is Method.CALL_TOOL:
        result = {"content": [{"type": "text", "text": text}], "isError": True}
        return Reply(result, None, refusal, records or [])
    return Reply(None, (code, text), refusal, records or [])


def relayed(call: Call, answer: Answer, records: list[RecordId]) -> Reply:
    added = [f"flowseal: {text}" for text in (*denials(call, answer), *_hints(call, answer))]
    if answer.result is None:
        text = "\n".join([answer.error.message if answer.error else answer.fault, *added])
        return failure(call.method, text, error_code(answer), records=records)
    if added:
        answer.result["content"].append({"type": "text", "text": "\n".join(added)})
    return Reply(answer.result, records=records)


def _openings(call: Call, answer: Answer) -> str:
    said = texts_of(answer.result or {}) if call.method is Method.CALL_TOOL else []
    return "\n".join(text[:1000] for text in said)


def denials(call: Call, answer: Answer) -> list[str]:
    """Some tools report a refusal as a success, so a write, or talk of an error, is told too."""
    told = answer.failed
    if not told and any(one.layer == "egress" for one in answer.denials):
        told = call.writes_to_custodian or bool(_FAILURE.search(_openings(call, answer)))
    return [one.text for one in answer.denials] if told else []


def _hints(call: Call, answer: Answer) -> list[str]:
    said = _openings(call, answer) if answer.failed and call.server.confined else ""
    hints = [hint for sign, hint in _HINTS.items() if sign.search(said)]
    hints += [_OWN_BROWSER] if call.only and call.server.has_browser else []
    return hints + hosts_hint(call.server.name, denials(call, answer))
