"""Reads a client's event as the broker's `HookEvent`s, by that client's tables.

What is written here is the form that Claude Code began and that the others mostly follow.
"""

from __future__ import annotations

import json
import os

from flowseal.frontends.hooks import blocks, paths, prompts
from flowseal.messages.errors import UsageError
from flowseal.wire.hooks import AFTER, BEFORE, EVENTS, PROMPT, START

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import ClassVar

    from flowseal.wire.json import Json, JsonObject

ALLOW, DENY, ASK = "DECISION_ALLOW", "DECISION_DENY", "DECISION_ASK"
GATEWAY_NAME = "flowseal"

# What a tool does. Each is a way to fill in one of the broker's kinds.
UNKNOWN = "unknown"
NONE = "none"  # stays within the conversation
OPEN = "open"  # shows the files that it names
READ = "read"  # lists or searches them, or else the working folder
GLOB = "glob"  # lists what `pattern` matches
WRITE = "write"
PATCH = "patch"
SHELL = "shell"
OUTPUT = "output"  # shows what a command has printed
TYPE = "type"  # gives input to a running command, which may be a shell or a connection
FETCH = "fetch"
SEARCH = "search"
RESOURCE = "resource"  # asks the MCP server that `server` names
GATEWAY = "gateway"

_FRESH = ("startup", "clear", "new")
# What only the user or the client is told, and what an edit takes out.
_UNSENT = ("description", "explanation", "instruction", "goal", "old_string", "oldString")


def table(**tools: str) -> dict[str, str]:
    """From each action's tools to each tool's action."""
    return {tool: action for action, names in tools.items() for tool in names.split()}


class Client:
    NAME: ClassVar[str]
    TOOLS: ClassVar[dict[str, str]]
    PATHS: ClassVar[str]
    """The arguments that name a file or a folder."""
    IDLE: ClassVar[str]
    """Its other events, in which the model neither learns nor tells anything."""

    def __init__(self, event: JsonObject) -> None:
        self.event = event
        self.name = self.text("hook_event_name", "hookEventName")

    def text(self, *keys: str) -> str:
        return first(self.event, *keys)

    def phase(self) -> str:
        """Empty for an idle event."""
        if self.name in EVENTS[self.NAME] or self.name in self.IDLE.split():
            return EVENTS[self.NAME].get(self.name, "")
        raise UsageError(
            f"{self.name[:80]!r} is not a hook event of {self.NAME} that flowseal knows. "
            "Check the client's name in the hook's command: flowseal doctor"
        )

    def events(self, phase: str) -> list[JsonObject]:
        origin = {"client": self.NAME, "folder": self.folder()} | self.conversation()
        found: list[JsonObject]
        if phase == START:
            found, origin = [{}], origin | self.start()
        elif phase == PROMPT:
            found = self.prompt()
        else:
            found, origin = self.use(phase), origin | {"tool_use": self.text("tool_use_id")}
        return [{"origin": origin, "phase": phase} | one for one in found]

    def folder(self) -> str:
        return os.path.abspath(self.text("cwd"))

    def conversation(self) -> JsonObject:
        return {"conversation": self.text("session_id", "sessionId")}

    def start(self) -> JsonObject:
        if not (source := self.text("source")):
            return {}
        return {"start": "START_FRESH" if source in _FRESH else "START_CONTINUED"}

    def prompt(self) -> list[JsonObject]:
        """A subagent's prompt is the model's writing, not the user's."""
        if self.text("agent_id") or self.conversation().get("part_of"):
            return [{"phase": START}]
        return [*self.said(self.text("prompt")), *map(self.shown, self.attached())]

    def said(self, prompt: str) -> list[JsonObject]:
        typed, sent = prompts.unframed(prompt)
        return [self.printed(sent) if sent else {"text": typed}]

    def attached(self) -> list[str]:
        return paths.mentioned(self.text("prompt"), self.folder())

    def shown(self, path: str, output: list[JsonObject] | None = None) -> JsonObject:
        """A read that has no tool's event."""
        read = {"phase": AFTER, "kind": "KIND_READ", "tool": "attachment", "paths": [path]}
        given = {"arguments_json": _json({"path": path}), "folder": self.folder()}
        return read | given | {"output_json": _json(output or blocks.of_file(path))}

    def printed(self, text: str) -> JsonObject:
        """A running command's output that has no tool's event."""
        output = _json(blocks.of_result(text, is_built_in=True))
        return _act("UNKNOWN", {}, phase=AFTER, tool="output", output_json=output)

    def tool(self) -> str:
        if not (tool := self.text("tool_name")):
            raise UsageError("The hook's event names no tool. Check the hook: flowseal doctor")
        return tool

    def arguments(self) -> JsonObject:
        given = decoded(self.event.get("tool_input"))
        return given if isinstance(given, dict) else {} if given is None else {"input": given}

    def action(self, tool: str, arguments: JsonObject) -> str:
        is_gateway = tool.startswith(f"mcp__{GATEWAY_NAME}__") and not self.offered_as(tool)
        return GATEWAY if is_gateway else self.TOOLS.get(tool, UNKNOWN)

    def offered_as(self, tool: str) -> str:
        """The gateway's name for the tool, if the event leaves open whether it is the gateway's."""
        rest = tool.removeprefix(f"mcp__{GATEWAY_NAME}__")
        return rest if rest != tool and "__" in f"_{rest}" else ""

    def result(self) -> Json:
        return self.event.get("tool_response")

    def has_failed(self) -> bool:
        return self.name.endswith("Failure")

    def can_ask(self) -> bool:
        return False

    def use(self, phase: str) -> list[JsonObject]:
        tool, arguments = self.tool(), self.arguments()
        action = self.action(tool, arguments)
        found = self._acts(phase, action, arguments)
        if action == UNKNOWN and (name := self.offered_as(tool)):
            found[0]["offered_as"] = name
        if phase == AFTER and found[-1]["kind"] not in ("KIND_NONE", "KIND_GATEWAY"):
            found[-1]["output_json"] = _json(self.output(action, found[-1].get("paths", [])))
        if phase == BEFORE and action in (NONE, OUTPUT, UNKNOWN):
            found[0]["prompts"] = prompts.given_in(arguments)
        elif phase == BEFORE and found[-1]["kind"] == "KIND_SHELL":
            found[-1]["prompts"] = prompts.given_by(found[-1]["text"])
        can_ask = phase == BEFORE and self.can_ask()
        return [{"tool": tool, "folder": self.folder(), "can_ask": can_ask} | one for one in found]

    def _acts(self, phase: str, action: str, given: JsonObject) -> list[JsonObject]:
        """A call whose arguments are not as expected is one of an unknown tool."""
        here, names = self.folder(), paths.named(given, self.PATHS)
        told = {key: value for key, value in given.items() if key not in _UNSENT}
        if action in (NONE, OUTPUT):
            return [_act("UNKNOWN" if (action, phase) == (OUTPUT, AFTER) else "NONE", {})]
        if action == GATEWAY or (action == RESOURCE and given.get("server") == GATEWAY_NAME):
            return [_act("GATEWAY", given)]
        if action in (OPEN, READ, GLOB):
            read = paths.absolute(names, here) or [here]
            globs = paths.named(given, "pattern include" if action == GLOB else "")
            read = paths.absolute([*map(paths.above, globs)], read[0]) or read
            return [_act("READ", given, paths=read)]
        if action == PATCH:
            names = paths.patched(first(given, "command", "input", "patch"))
        if action in (WRITE, PATCH) and names:
            return [_act("WRITE", told, paths=paths.absolute(names, here))]
        if action == SHELL and (command := given.get("command") or given.get("cmd")):
            inside = first(given, "workdir", "working_directory", "dir_path", "directory", "cwd")
            return [_shell(command, paths.absolute([inside], here)[-1])]
        if action == TYPE:
            typed = first(given, "chars", "command", "input", "text")
            if phase == AFTER or not typed:
                return self._acts(phase, OUTPUT, given)
            return [_act("UNKNOWN", {"input": typed}), _shell(typed, here)]
        if action == FETCH and (urls := paths.named(given, "url urls")):
            told.pop("prompt", None)  # for the client's own model, which sums the page up
            return [_act("FETCH", told, text=" ".join(urls))]
        if action == FETCH and (request := first(given, "prompt")):
            return [_act("FETCH", told, text=request)]
        return [_act("SEARCH" if action == SEARCH else "UNKNOWN", given)]

    def output(self, action: str, files: list[str]) -> list[JsonObject]:
        result = self.result()
        if action in (WRITE, PATCH) and isinstance(result, dict):
            result = result.get("llmContent")  # the rest is for drawing a diff
        found = blocks.of_result(result, is_built_in=action not in (UNKNOWN, RESOURCE))
        if action == OPEN and not found and not self.has_failed():
            return [block for path in files for block in blocks.of_file(path)]
        return found

    def reply(self, phase: str, decision: str, words: str) -> JsonObject:
        """An explicit "allow" would skip the client's own question to its user."""
        if decision == ALLOW:
            return {}
        if phase == BEFORE:
            said = {"permissionDecision": "ask" if decision == ASK else "deny"}
            said |= {"hookEventName": "PreToolUse", "permissionDecisionReason": words}
            return {"hookSpecificOutput": said}
        # Whatever is wrong, the user can go on typing.
        stop = {"decision": "block", "reason": words} if phase == AFTER else {}
        return stop | {"systemMessage": words}


def first(values: JsonObject, *keys: str) -> str:
    return next((one for key in keys if isinstance(one := values.get(key), str) and one), "")


def decoded(value: Json) -> Json:
    """What a string spells in JSON, else the value."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def _act(kind: str, arguments: JsonObject, **fields: Json) -> JsonObject:
    return {"kind": f"KIND_{kind}", "arguments_json": _json(arguments)} | fields


def _shell(command: Json, folder: str) -> JsonObject:
    if isinstance(command, list):
        import shlex

        command = shlex.join(command)
    if not isinstance(command, str):
        return _act("UNKNOWN", {"command": command})
    return _act("SHELL", {"command": command}, text=command, folder=folder)


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
