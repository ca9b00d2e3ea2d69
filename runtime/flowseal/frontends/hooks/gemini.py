"""Gemini CLI. Its docs give a hook no way to ask."""

from __future__ import annotations

import re

from flowseal.frontends.hooks import blocks, paths
from flowseal.frontends.hooks.client import (
    ALLOW,
    GATEWAY,
    GATEWAY_NAME,
    UNKNOWN,
    Client,
    table,
)
from flowseal.wire.hooks import AFTER, BEFORE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import JsonObject

_FILES_FOLLOW = "--- Content from referenced files ---"
_FILES_END = "\n--- End of content ---"
_FRAME = (
    r"\A(?:<untrusted_context>\n)?(?:Output: )?|\nProcess Group PGID: \d+|\n</untrusted_context>"
)
_OWN_AGENTS = ("generalist", "codebase_investigator", "cli_help")  # another may be remote


class Gemini(Client):
    NAME = "gemini"
    TOOLS = table(
        open="read_file",
        read="list_directory grep_search search_file_content",
        glob="glob read_many_files",
        write="write_file replace",
        shell="run_shell_command",
        output="read_background_output list_background_processes",
        fetch="web_fetch",
        search="google_web_search",
        none="""write_todos ask_user enter_plan_mode exit_plan_mode activate_skill update_topic
            get_internal_docs complete_task tracker_create_task tracker_update_task
            tracker_get_task tracker_list_tasks tracker_add_dependency tracker_visualize""",
    ) | dict.fromkeys(_OWN_AGENTS, "none")
    PATHS = "file_path absolute_path dir_path path paths"
    IDLE = """AfterAgent BeforeModel AfterModel BeforeToolSelection SessionEnd Notification
        PreCompress"""

    def prompt(self) -> list[JsonObject]:
        """What `@name` pulls in is already in the prompt, and is not the user's words."""
        typed, _, files = self.text("prompt").partition(_FILES_FOLLOW)
        if not files:
            return super().prompt()
        rest, *parts = re.split(r"\nContent from @(.+):\n", files.removesuffix(_FILES_END))
        names, texts = ["", *parts[::2]], [rest.strip(), *parts[1::2]]
        return self.said(typed) + [
            self.shown(path, blocks.of_result(text, is_built_in=True))
            for name, text in zip(names, texts, strict=True)
            for path in paths.absolute([name], self.folder())
            if name or text
        ]

    def action(self, tool: str, arguments: JsonObject) -> str:
        if isinstance(server := self.event.get("mcp_context"), dict):
            return GATEWAY if server.get("server_name") == GATEWAY_NAME else UNKNOWN
        is_agent = tool == "invoke_agent" and arguments.get("agent_name") in _OWN_AGENTS
        return self.TOOLS.get(arguments["agent_name"] if is_agent else tool, UNKNOWN)

    def offered_as(self, tool: str) -> str:
        rest = tool.removeprefix(f"mcp_{GATEWAY_NAME}_")
        return rest if rest != tool and not self.event.get("mcp_context") else ""

    def output(self, action: str, files: list[str]) -> list[JsonObject]:
        found = super().output(action, files)
        return [
            one | {"text": re.sub(_FRAME, "", one["text"])} if "text" in one else one
            for one in found
        ]

    def reply(self, phase: str, decision: str, words: str) -> JsonObject:
        if decision != ALLOW and phase in (BEFORE, AFTER):
            return {"decision": "deny", "reason": words}
        return super().reply(phase, decision, words)


CLIENT = Gemini
