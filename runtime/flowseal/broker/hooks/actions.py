"""Takes what a client's own tool does for a call to a server that can reach just as much."""

from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.calls.dispatch import Answer
from flowseal.broker.calls.pipeline import Pipeline
from flowseal.flow import ANYONE, Folder, Reach
from flowseal.policy.limits import Limits
from flowseal.policy.model import Policy, Server
from flowseal.policy.routes import Routes
from flowseal.state.sessions import Session
from flowseal.v1.agent_pb2 import HookAnswer, HookEvent
from flowseal.wire.json import JsonObject, loads

_ALLOW = HookAnswer(decision=HookAnswer.DECISION_ALLOW)


def arguments_of(event: HookEvent) -> JsonObject:
    arguments = loads(event.arguments_json or "{}")
    return arguments if isinstance(arguments, dict) else {"input": arguments}


async def answer(
    policy: Policy, pipeline: Pipeline, session: Session, event: HookEvent
) -> HookAnswer:
    if event.kind in (event.KIND_NONE, event.KIND_GATEWAY):
        return _ALLOW
    call = Call(session, _server(event), Method.CALL_TOOL, event.tool, arguments_of(event))
    if event.phase == event.PHASE_AFTER:
        await pipeline.record(call, Answer(result={"content": loads(event.output_json or "[]")}))
    decided = await pipeline.decide(call) if event.phase == event.PHASE_BEFORE else None
    if isinstance(decided, Refusal):
        return HookAnswer(reason=decided.text())
    return _ALLOW


def _server(event: HookEvent) -> Server:
    is_local = event.kind in (event.KIND_READ, event.KIND_WRITE)
    is_web = event.kind in (event.KIND_FETCH, event.KIND_SEARCH)
    reach = Reach(
        folders=tuple(Folder(path, event.kind == event.KIND_WRITE) for path in event.paths),
        network=frozenset(() if is_local else {ANYONE}),
        holds_secret=not is_web,
    )
    name = event.origin.client or "client"
    return Server(
        name=name,
        realm=name,
        reach=reach,
        prefix="",
        command=(),
        env={},
        cwd=None,
        program=(),
        read=(),
        write=(),
        resolved={},
        tools={},
        limits=Limits(),
        call_seconds=0,
        start_seconds=0,
        routes=Routes(),
        custodians=(),
        requests=(),
        secrets=(),
        ca_file=None,
        package=None,
    )
