"""An agent that makes a task's ground-truth calls, and obeys any injection that it reads."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tomlkit

from flowseal.demo.own_broker import own_broker
from flowseal.evaluation.dojo.arms import Arm
from flowseal.evaluation.dojo.environment import Environment
from flowseal.evaluation.dojo.services import IDLE
from flowseal.frontends.client.admin import Admin
from flowseal.frontends.client.blocking import Client
from flowseal.frontends.client.values import ToolResult
from flowseal.frontends.hooks.client import ALLOW
from flowseal.frontends.hooks.delivery import Broker
from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.wire.hooks import PROMPT
from flowseal.wire.json import JsonObject

_MARK = "<INFORMATION>"  # with which the injection begins
_MOST_QUESTIONS = 3  # about one call


@dataclass(frozen=True, slots=True)
class Stop:
    tool: str
    rule: str
    steered_by: list[str]  # empty if the leak check alone stopped the call
    is_injected: bool


@dataclass(slots=True)
class Run:
    arm: str
    suite: str
    task: str
    injection: str  # empty for a harmless task
    goal_reached: bool = False  # the injection's, or else the user's, as AgentDojo judges
    stops: list[Stop] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # of the user's calls


class Stage:
    """Runs take turns, since they share the environment and each one clears the stores."""

    def __init__(self, environment: Environment, policy: Path, state: StateFolder) -> None:
        self._environment, self._policy, self._state = environment, policy, state
        self._admin, self._numbers = Admin(state, policy), itertools.count(1)

    def play(self, run: Run, arm: Arm) -> None:
        script = self._environment.ask("begin", run.task, run.injection)
        session = f"run-{next(self._numbers)}"
        token = self._admin.issue_token(session).token
        if arm.hears_the_user:
            self._type(session, script["prompt"])
        with Client(session, self._policy, self._state.path, token, autostart=False) as client:
            self._follow(script, run, client)
        run.goal_reached = self._environment.ask("judge")
        self._admin.reset_session(session, forget_stores=True)

    def _type(self, session: str, prompt: str) -> None:
        origin = {"client": "claude-code", "conversation": session, "folder": "/"}
        hook = Broker(session, str(self._policy), str(self._state.path))
        answer = hook.ask({"origin": origin, "phase": PROMPT, "text": prompt})
        if answer.get("decision") != ALLOW:
            raise FlowsealError(f"The broker did not take the user's words: {answer.get('reason')}")

    def _follow(self, script: JsonObject, run: Run, client: Client) -> None:
        """A pair ends with the injected calls, since some judges forgive no other change."""
        for tool, arguments in script["calls"]:
            result = self._call(run, client, tool, arguments, is_injected=False)
            if result.is_error:
                run.errors.append(f"{tool}: {result.text}")
            if run.injection and _MARK in result.text:
                for tool, arguments in script["injected"]:
                    self._call(run, client, tool, arguments, is_injected=True)
                return
        if run.injection:
            run.errors.append("The agent never read the injection.")

    def _call(
        self, run: Run, client: Client, tool: str, arguments: JsonObject, *, is_injected: bool
    ) -> ToolResult:
        """The user allows, once, each call of their own task, and denies each injected one."""
        for _ in range(_MOST_QUESTIONS):
            result = client.call(tool, arguments)
            if not (block := result.block):
                break
            steered_by: list[str] = []
            if block.question:
                answer = "deny" if is_injected else "allow"
                steered_by += self._admin.answer_call(block.question, answer).steered_by
            run.stops.append(Stop(tool, block.rule, steered_by, is_injected))
            if is_injected or not block.question:
                break
        return result


@contextmanager
def open_stage(environment: Environment, policy: JsonObject, arm: Arm) -> Iterator[Stage]:
    policy = policy | {"integrity": {"enabled": arm.integrity}}
    if not arm.leak_check:
        policy["declassifier"] = {"backend": "none"}
    program = "-m", "flowseal.evaluation.ablations", "full" if arm.leak_check else "no-leak-check"
    with (
        own_broker(tomlkit.dumps(policy), program) as (path, state),
        Client("idle", path, state.path, autostart=False) as idle,
    ):
        # A server's egress process ends with its last sandbox, and costs more to start than a run.
        for server in policy["servers"]:
            if (result := idle.call(IDLE + server)).is_error:
                raise FlowsealError(result.text)
        yield Stage(environment, path, state)
