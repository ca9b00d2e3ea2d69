"""Turns a call's message into the router's values, and its reply into a message."""

from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.calls.channels import BadCall, Method
from flowseal.broker.calls.replies import Reply
from flowseal.state.records import show_id
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire.json import MAX_MESSAGE_BYTES, JsonObject, dumps, loads

MAX_IDS_IN_REPLY = 1000

METHODS = {
    pb.METHOD_CALL_TOOL: Method.CALL_TOOL,
    pb.METHOD_GET_PROMPT: Method.GET_PROMPT,
    pb.METHOD_READ_RESOURCE: Method.READ_RESOURCE,
    pb.METHOD_LIST_RESOURCES: Method.LIST_RESOURCES,
    pb.METHOD_SUBSCRIBE: Method.SUBSCRIBE,
    pb.METHOD_COMPLETE: Method.COMPLETE,
}
OVERSIZED = f"over the limit of {MAX_MESSAGE_BYTES >> 20} MiB for a message"


def arguments_of(request: pb.CallRequest) -> JsonObject:
    if len(request.arguments_json) > MAX_MESSAGE_BYTES:
        raise BadCall(f"The arguments are {OVERSIZED}.")
    try:
        arguments = loads(request.arguments_json or b"{}")
    except ValueError as error:
        raise BadCall(f"The arguments are {error}.") from error
    if not isinstance(arguments, dict):
        raise BadCall("The arguments must be a JSON object.")
    return arguments


def encoded(number: int, reply: Reply) -> pb.CallResult:
    result = pb.CallResult(id=number, record_ids=map(show_id, reply.records[:MAX_IDS_IN_REPLY]))
    if reply.error is not None:
        result.error.code, result.error.message = reply.error
    else:
        result.result_json = dumps(reply.result)
    if reply.refusal is not None:
        result.block.CopyFrom(block_of(reply.refusal))
    return result


def block_of(refusal: Refusal) -> pb.Block:
    return pb.Block(
        decision_id=refusal.decision_id,
        rule=refusal.rule,
        record_ids=refusal.record_ids[:MAX_IDS_IN_REPLY],
        owners=refusal.owners[:MAX_IDS_IN_REPLY],
        audience=refusal.audience[:MAX_IDS_IN_REPLY],
        next_step=refusal.next_step,
        question=refusal.question,
    )
