"""Takes what a client's own tool does for a call to a server that can reach just as much.

Before the tool runs, the pipeline decides. After it, the pipeline records. A tool has no memory,
so each use has a holder of its own, which reads and changes only the files that it names.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from flowseal.broker.calls.attachments import file_record
from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.calls.dispatch import Answer
from flowseal.broker.calls.lookups import Lookups
from flowseal.broker.calls.pipeline import Allowed, Pipeline
from flowseal.broker.hooks import disk
from flowseal.broker.hooks.effects import Action, action_of
from flowseal.broker.hooks.guard import Guard
from flowseal.broker.hooks.losses import Losses, Made
from flowseal.broker.hooks.outputs import is_quoted, parts_of
from flowseal.broker.hooks.pushes import history_at
from flowseal.broker.hooks.routine import guides_for, less_routine
from flowseal.broker.hooks.steering import steering_of
from flowseal.broker.sessions import file_events
from flowseal.broker.sessions.holdings import Holder
from flowseal.flow import ANYONE, USER_ALONE, Content, Folder, Label, Parties, Reach
from flowseal.flow.integrity.steering import Value
from flowseal.flow.integrity.tracing import atoms
from flowseal.flow.integrity.writers import is_trusted, united, writers_under
from flowseal.flow.stores import Store, file_at, names_in
from flowseal.flow.values import strings
from flowseal.messages.terminal import printable
from flowseal.places.folders import StateFolder
from flowseal.policy.limits import Limits
from flowseal.policy.model import Policy, Server
from flowseal.policy.routes import Routes
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.v1.agent_pb2 import HookAnswer, HookEvent
from flowseal.wire.json import JsonObject

ALLOW = HookAnswer(decision=HookAnswer.DECISION_ALLOW)

_MOST_RUNNING = 256  # forgetting one is safe: its arguments are then cleared a second time
_LONGEST_RUN = 600 * 10**9  # assumed of a tool whose start was not seen


@dataclass(frozen=True, slots=True)
class _Running:
    holder: Holder
    began: int


class Actions:
    def __init__(self, policy: Policy, state: StateFolder, pipeline: Pipeline) -> None:
        self._policy, self._pipeline, self._guard = policy, pipeline, Guard(policy, state)
        self._running: dict[bytes, _Running] = {}
        self._made: WeakKeyDictionary[Session, Made] = WeakKeyDictionary()

    async def before(self, session: Session, event: HookEvent) -> HookAnswer:
        pipeline, action = self._pipeline, action_of(event, self._policy)
        if objection := self._guard.objection(action, event.origin.client):
            entry = Entry("block", *_call(session, event, Reach(), {}).place, "guarded")
            return HookAnswer(
                reason=f"flowseal blocked this call: it would {objection}.\n"
                f"Rule: guarded (decision {await pipeline.journal.record(entry)})\n"
                "Next step: ask the user to do that themselves. Other work can go on."
            )
        action = less_routine(action, await self._untouched(session, event, guides_for(action)))
        made = self._made.setdefault(session, Made())
        steering = await self._steering(event, action, made)
        made.disown(filled := Losses(action, made).filled())
        if not (action.network or action.writes or action.effects.downloads or steering):
            made.note(action)
            return ALLOW
        running, reach = _Running(self._holder(action), file_events.now()), self._reach(action)

        async def maker() -> Holder:
            return running.holder

        writers = self._writers(action, action.reads)
        call = replace(_call(session, event, reach, action.told, writers), steering=steering)
        decided = await pipeline.decide(call, await self._carried(call, action), maker)
        if isinstance(decided, Refusal):
            return HookAnswer(reason=decided.text(), question_id=decided.question)
        if action.heard is not None and (action.writes or ANYONE in (action.readers or ())):
            await pipeline.assume(_call(session, event, reach, action.given), running.holder)
        made.note(action)
        made.disown(filled)
        self._running[_key(session, event)] = running
        if len(self._running) > _MOST_RUNNING:
            del self._running[next(iter(self._running))]
        return ALLOW

    async def after(self, session: Session, event: HookEvent) -> None:
        pipeline, action = self._pipeline, action_of(event, self._policy)
        parts = parts_of(event.output_json, action, self._policy.shared)
        writers = self._writers(action, action.reads)
        call = _call(session, event, self._reach(action), action.given, writers)
        await pipeline.files.before_call(call.server)
        if (running := self._running.pop(_key(session, event), None)) is None:
            running = _Running(self._holder(action), file_events.now() - _LONGEST_RUN)
            # The output may repeat the arguments, which must not make them public.
            if action.writes or ANYONE in parts[0].readers:
                await pipeline.assume(call, running.holder)
        if action.writes:
            await self._pass_on(action, running)
        if not is_trusted(action.authors, self._policy.trust):
            await self._mark_downloads(action, running.began)
        running.holder.sources |= _stores(action.shown)
        running.holder.told |= atoms(strings(action.given))
        # A stranger's text may have had a say in the program, which can print anything.
        is_steered = event.kind == event.KIND_SHELL
        is_steered = is_steered and await pipeline.integrity.holds_untrusted(session)
        source = ", ".join(action.shown) if action.readers is None else ""
        for part in parts:
            holder = Holder(sources=_stores(part.files)) if part.files else running.holder
            named = {"path": printable(", ".join(part.files) or source or action.source)}
            is_open = ANYONE in part.readers
            folders = () if is_open else (Folder("/", False, part.readers),)
            reach = Reach(folders, network=part.readers if is_open else frozenset())
            writers = self._writers(action, part.files or action.shown)
            read = _call(session, event, reach, named if named["path"] else action.given, writers)
            if is_steered and is_trusted(writers, self._policy.trust):
                is_made_up = not is_quoted(part, part.files or action.shown)
                read = replace(read, is_hearsay=read.is_hearsay or is_made_up)
            answer = Answer(result={"content": part.blocks})
            await pipeline.record(read, answer, Allowed.unjudged(read, holder))

    def _writers(self, action: Action, files: Iterable[str]) -> Parties:
        return united([action.authors, writers_under(files, self._policy.written_by)])

    async def _steering(
        self, event: HookEvent, action: Action, made: Made
    ) -> tuple[Value, ...] | None:
        """None for a tool that is not known, of which only its names can tell."""
        if event.kind == event.KIND_UNKNOWN or not self._policy.integrity.enabled:
            return None
        pipeline, swayed = self._pipeline, []
        for history in {history_at(push.folder) for push in action.effects.pushes}:
            held = pipeline.holdings.sources_of(Holder(sources=_stores([f"{history}/config"])))
            writers = united((await pipeline.state.records.writers(held)).values())
            swayed += [history] * (not is_trusted(writers, self._policy.trust))
        return steering_of(action, made, self._policy.integrity.known.parties, swayed)

    async def _mark_downloads(self, action: Action, began: int) -> None:
        """Only now can it be seen under which names they were saved."""
        holdings, folders = self._pipeline.holdings, disk.real(action.effects.downloads)
        if files := [path for folder in folders for path in disk.arrived_in(folder, began)]:
            await holdings.sway(holder := Holder())
            holdings.give(holder, [*map(file_at, files)])
            await holdings.save()

    async def _untouched(self, session: Session, event: HookEvent, files: list[str]) -> list[str]:
        """Those that hold no record."""
        if files:
            reach = Reach(tuple(Folder(path, False) for path in files))
            await self._pipeline.files.before_call(_call(session, event, reach, {}).server)
        held = self._pipeline.holdings.held
        return [path for path in files if not await held(Holder(sources=_stores([path])))]

    def _reach(self, action: Action) -> Reach:
        shared = self._policy.shared
        written = (Folder(path, True, disk.sharers(path, shared)) for path in action.writes)
        return Reach((*written, *(Folder(path, False) for path in action.shown)), action.network)

    def _holder(self, action: Action) -> Holder:
        self._pipeline.files.watch(action.writes)
        files = [path for path in action.writes if not os.path.isdir(path)]
        listed = (disk.existing_part(path) for path in files if not os.path.lexists(path))
        targets = {*map(file_at, files), *map(names_in, listed)}
        return Holder(sources=_stores(action.reads), targets=targets, can_change_files=bool(files))

    async def _carried(self, call: Call, action: Action) -> Lookups:
        """The files that it sends are taken as read, with whatever they hold."""
        lookups, shared = Lookups(), self._policy.shared
        audience = call.server.reach.audience(frozenset())
        if audience and (action.sends or action.unseen):
            files = sorted(set(action.sends))

            def record_of(path: str) -> Content:
                """Where it may go, its path is left out: that is not sent, but would be judged."""
                label = Label(readers=disk.readers([path], shared))
                may_go = all(self._policy.trust.may_read(one, label) for one in audience)
                return Content(label, "a shared file") if may_go else file_record(path, label)

            contents = [
                *map(record_of, files),
                *(Content(USER_ALONE, f"title: the value of {value}") for value in action.unseen),
            ]
            await self._pipeline.files.before_call(call.server)
            holder, labelling = Holder(sources=_stores(files)), self._pipeline.labelling
            unnamed = Call(call.session, call.server, call.method, call.name)
            lookups.attach(*await labelling.keep(unnamed, holder, contents.copy))
        return lookups

    async def _pass_on(self, action: Action, running: _Running) -> None:
        """Only now can it be seen what changed inside the folders that it wrote."""
        holder, holdings = running.holder, self._pipeline.holdings
        folders = [path for path in action.writes if os.path.isdir(path)]
        for folder in (
            folders
            if folders
            and (holder.is_swayed or holdings.sources_of(holder) or await holdings.held(holder))
            else ()
        ):
            is_new = file_at(folder) in holder.targets
            changed = disk.changed_in(folder, 0 if is_new else running.began)
            if changed is None:
                holder.targets.add(folder)
            for path in changed or ():
                holder.targets.add(names_in(path) if os.path.isdir(path) else file_at(path))
        holder.changes += 1
        holdings.give(holder, holder.targets)
        await holdings.save()


def _stores(paths: Iterable[str]) -> set[Store]:
    return {store for path in paths for store in (path, file_at(path))}


def _key(session: Session, event: HookEvent) -> bytes:
    """The same before and after one use of a tool."""
    use = event.origin.tool_use, event.tool, event.arguments_json, event.text, *event.paths
    return hashlib.sha256(repr((session.id, event.folder, use)).encode()).digest()


def _call(
    session: Session,
    event: HookEvent,
    reach: Reach,
    told: JsonObject,
    writers: Parties = frozenset(),
) -> Call:
    """The log shows the client where it would show a server."""
    name = event.origin.client[:100] or "client"
    server = Server(
        name=name,
        realm=name,
        reach=reach,
        writers=writers,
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
    return Call(
        session, server, Method.CALL_TOOL, event.tool[:200], told, is_hearsay=event.is_hearsay
    )
