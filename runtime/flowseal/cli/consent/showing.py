"""Prints requests and waiting calls. A record's or an agent's words cannot pose as ours."""

import os
import time
from collections.abc import Iterator

from flowseal.cli.audit.explaining import described, what_matched
from flowseal.cli.output import say
from flowseal.messages.terminal import printable
from flowseal.v1.admin_pb2 import ConsentRequest, RecordText, WaitingCall

_DETAILED, _NAMED = 3, 20  # of a request's records, in brief
_WIDTH = 200


def show_call(call: WaitingCall) -> None:
    lines = [f"{call.id} is {call.status}, in the session {call.session}"]
    if call.status == "pending":
        lines += (f"  {line}" for line in call.question.split("\n"))
    say("\n".join(map(printable, lines)) + "\n")


def show_request(request: ConsentRequest, *, whole: bool = False) -> None:
    until = time.strftime(" until %b %d %H:%M", time.localtime(request.expires))
    realm = request.destination_realm and f", on {request.destination_realm}"
    lines = [
        f"{request.id} is {request.status}{until * (request.status in ('pending', 'approved'))}"
        f", in the session {request.session}",
        f"  Owner: {request.owner}{'' if request.owner_has_link else ' (not asked by mail)'}",
        f"  Destination: {request.destination}{realm}",
    ]
    if request.purpose:
        purpose = request.purpose if whole else _cut(request.purpose)
        lines.append(f"  Purpose, as the agent states it (unverified): {purpose}")
    if not request.records:
        ids = request.record_ids if whole else request.record_ids[:_NAMED]
        lines.append(
            f"  Records: {', '.join(ids)}{' and others' * (len(ids) < len(request.record_ids))}"
        )
    records = sorted(request.records, key=lambda one: not one.matched_in)
    for record in records if whole else records[:_DETAILED]:
        lines += _record(record, whole)
    if (rest := records[_DETAILED:]) and not whole:
        files = sorted({os.path.basename(x.source_name)[:40] or x.source for x in rest})
        named = ", ".join(map(repr, files[:_NAMED])) + " and others" * (len(files) > _NAMED)
        lines.append(f"  and {len(rest):,} more records, from {named}")
        lines.append(f"  `flowseal consent show {request.id}` gives them all.")
    say("\n".join(map(printable, lines)) + "\n")


def _record(record: RecordText, whole: bool) -> Iterator[str]:
    yield f"  {record.id}, from {described(record.source, record.source_name)}:"
    words = record.matched_words if whole else record.matched_words[:2]
    if found := what_matched(words, record.nearest_sentence):
        yield f"  In {record.matched_in}, {found}"
    if not whole:
        yield f"  | {_cut(' '.join(record.text.split()))}"
        return
    yield from (f"  | {line}" for line in record.text.expandtabs().splitlines())
    if record.characters_left_out:
        yield f"  and {record.characters_left_out:,} more characters, also covered"


def _cut(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}..."
