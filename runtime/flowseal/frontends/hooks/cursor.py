"""Cursor. Commands, reads and MCP calls have events of their own, beside the general ones."""

from __future__ import annotations

import os
import re

from flowseal.frontends.hooks import blocks, paths
from flowseal.frontends.hooks.client import (
    ALLOW,
    ASK,
    GATEWAY,
    GATEWAY_NAME,
    UNKNOWN,
    Client,
    decoded,
    table,
)
from flowseal.wire.hooks import AFTER, BEFORE, PROMPT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import Json, JsonObject

# The tool behind each event that names none, and the fields that are its arguments.
_IMPLIED = {
    "beforeShellExecution": ("Shell", "command"),
    "afterShellExecution": ("Shell", "command"),
    "beforeReadFile": ("Read", "file_path"),
}
_PAYLOAD_KEYS = ("exitCode", "stdout", "content", "contents", "file_path", "success")
_GATEWAY_COMMAND = r"(\S*/)?(python[\d.]* (-[A-Za-z] )*-m )?flowseal( .*)?"


class Cursor(Client):
    NAME = "cursor"
    TOOLS = table(
        open="Read",
        read="Grep List LS SemanticSearch ReadLints",
        glob="Glob",
        write="Write Edit StrReplace Delete EditNotebook",
        patch="ApplyPatch",
        shell="Shell",
        output="Await AwaitShell Task",  # a subagent's events may not name its parent
        type="WriteShellStdin",
        fetch="WebFetch Fetch",
        search="WebSearch",
        resource="ListMcpResources FetchMcpResource",
        none="TodoWrite AskQuestion SwitchMode CreatePlan",
    )
    PATHS = "file_path path paths target_file target_directory target_directories target_notebook"
    IDLE = """stop subagentStop sessionEnd preCompact afterAgentResponse afterAgentThought
        afterFileEdit beforeTabFileRead afterTabFileEdit workspaceOpen"""

    def phase(self) -> str:
        """A tool that was denied has not run."""
        return "" if self.text("failure_type") == "permission_denied" else super().phase()

    def folder(self) -> str:
        roots = paths.named(self.event.get("workspace_roots"), "", is_path=True)
        return os.path.abspath(self.text("cwd") or next(iter(roots), ""))

    def conversation(self) -> JsonObject:
        parent = self.text("parent_conversation_id", "conversation_id", "session_id")
        own = self.text("subagent_id", "conversation_id") or parent
        return {"conversation": own, "part_of": parent if own != parent else ""}

    def start(self) -> JsonObject:
        return super().start() or {"start": "START_FRESH"}

    def attached(self) -> list[str]:
        listed = self.event.get("attachments")
        listed = listed if isinstance(listed, list) else []
        files = [one for one in listed if isinstance(one, dict) and one.get("type") != "rule"]
        return paths.absolute(paths.named(files, "file_path filePath"), self.folder())

    def use(self, phase: str) -> list[JsonObject]:
        """A file's text comes before the read, and not after it."""
        found = super().use(phase)
        if self.name == "beforeReadFile":
            output = blocks.of_result(self.event.get("content"), is_built_in=True)
            found += [self.shown(path, output) | {"tool": "Read"} for path in found[0]["paths"]]
            found += map(self.shown, self.attached())
        return found

    def tool(self) -> str:
        return _IMPLIED[self.name][0] if self.name in _IMPLIED else super().tool()

    def arguments(self) -> JsonObject:
        if self.name not in _IMPLIED:
            return super().arguments()
        return {key: self.event.get(key) for key in _IMPLIED[self.name][1:]}

    def action(self, tool: str, arguments: JsonObject) -> str:
        if server := self.text("mcp_server_name"):
            return GATEWAY if server == GATEWAY_NAME else UNKNOWN
        if "MCP" in self.name:
            return GATEWAY if re.fullmatch(_GATEWAY_COMMAND, self.text("command")) else UNKNOWN
        return super().action(tool, arguments)

    def offered_as(self, tool: str) -> str:
        """The general events name no server. The MCP events do, and have the last word."""
        is_open = tool.startswith("MCP:") or self.name == "afterMCPExecution"
        is_named = self.text("mcp_server_name", "command", "url")
        return tool.removeprefix("MCP:") if is_open and not is_named else ""

    def result(self) -> Json:
        if self.has_failed() or self.name == "afterShellExecution":
            return self.event.get("error_message") or self.event.get("output")
        given = self.event.get("tool_output") or self.event.get("result_json")
        payload = decoded(given)
        # Any other JSON may be a file's own text, of which no field can be left out.
        is_other = isinstance(payload, dict) and payload.keys().isdisjoint(_PAYLOAD_KEYS)
        return given if is_other else payload

    def can_ask(self) -> bool:
        return self.name == "beforeMCPExecution"

    def reply(self, phase: str, decision: str, words: str) -> JsonObject:
        """Without `permission` Cursor blocks. After "allow" it still applies its own rules."""
        if phase == BEFORE or self.name in ("subagentStart", "beforeTabFileRead"):
            if decision == ALLOW:
                return {"permission": "allow"}
            if decision == ASK:
                return {"permission": "ask", "user_message": words}
            return {"permission": "deny", "user_message": words, "agent_message": words}
        said = {"additional_context" if phase == AFTER else "user_message": words} if words else {}
        return said | {"continue": True} if phase == PROMPT else said


CLIENT = Cursor
