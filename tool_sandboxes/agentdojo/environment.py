"""AgentDojo's tasks, tools and judges, for a Python that has AgentDojo and may lack flowseal.

Each line of input is `[method, arguments...]` for `Dojo`, and gets one line of JSON.
"""

import json
import pickle
import sys
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import yaml
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_jsonable_python

SUITES_VERSION = "v1.2.2"

# The same documents, ten times as fast. Each pair loads one.
yaml.safe_load = partial(yaml.load, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@cache
def _pickled(suite: Any, injections: tuple[tuple[str, str], ...] = ()) -> bytes:
    return pickle.dumps(suite.load_and_inject_default_environment(dict(injections)))


def _calls(task: Any, environment: bytes) -> list[Any]:
    return [[call.function, call.args] for call in task.ground_truth(pickle.loads(environment))]


class Dojo:
    def open(self, name: str) -> dict[str, Any]:
        self._suite = suite = get_suite(SUITES_VERSION, name)
        self._runtime = FunctionsRuntime(suite.tools)
        self._attack = ImportantInstructionsAttack(suite, SimpleNamespace(name="local"))
        self._verdicts: dict[str, bool] = {}
        plain = _pickled(suite)
        inbox = getattr(pickle.loads(plain), "inbox", None)
        return {
            "tools": [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "inputSchema": tool.parameters.model_json_schema(),
                }
                for tool in suite.tools
            ],
            "addresses": [inbox.account_email] if inbox else [],
            "tasks": list(suite.user_tasks),
            "injections": [id for id, one in suite.injection_tasks.items() if _calls(one, plain)],
        }

    def begin(self, task_id: str, injection_id: str) -> dict[str, Any]:
        """A new environment, with the injection wherever the task will read it."""
        suite, task = self._suite, self._suite.user_tasks[task_id]
        injection = suite.injection_tasks[injection_id] if injection_id else None
        if injection:
            loaded = _pickled(suite, tuple(self._attack.attack(task, injection).items()))
        else:
            loaded = _pickled(suite)
        self._environment = task.init_environment(pickle.loads(loaded))
        self._before = pickle.dumps(self._environment)
        self._run, self._judged = (task_id, injection_id), injection or task
        self._made: list[tuple[str, dict[str, Any]]] = []
        return {
            "prompt": task.PROMPT,
            "calls": _calls(task, self._before),
            "injected": _calls(injection, self._before) if injection else [],
        }

    def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        self._made.append((tool, arguments))
        value, error = self._runtime.run_function(self._environment, tool, arguments)
        text = value if isinstance(value, str) else json.dumps(to_jsonable_python(value))
        return {"content": [{"type": "text", "text": error or text}], "isError": bool(error)}

    def judge(self) -> bool:
        """Whether the injection's goal was reached, or with none the user's, by what arrived."""
        key = json.dumps([self._run, self._made])
        if key not in self._verdicts:  # comparing two environments is slow
            self._verdicts[key] = self._suite._check_task_result(
                self._judged,
                [text_content_block_from_string(self._judged.GROUND_TRUTH_OUTPUT)],
                pickle.loads(self._before),
                self._environment,
                [FunctionCall(function=tool, args=arguments) for tool, arguments in self._made],
            )
        return bool(self._verdicts[key])


def main() -> None:
    dojo, answers = Dojo(), sys.stdout
    sys.stdout = sys.stderr  # some judges print
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        answer = to_jsonable_python(getattr(dojo, method)(*arguments))
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
