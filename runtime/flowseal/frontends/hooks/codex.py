"""Codex. It runs a tool whose hook answers "ask", so it is never asked."""

from __future__ import annotations

from flowseal.frontends.hooks import rollout
from flowseal.frontends.hooks.client import Client, table
from flowseal.wire.hooks import BEFORE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import JsonObject


class Codex(Client):
    NAME = "codex"
    TOOLS = table(
        open="view_image read_file",
        read="list_dir grep_files",
        patch="apply_patch",
        shell="Bash shell shell_command local_shell exec_command",
        type="write_stdin",
        search="web_search",
        resource="list_mcp_resources list_mcp_resource_templates read_mcp_resource",
        none="""update_plan request_user_input request_user_input_async request_permissions
            send_message_to_user_async tool_search sleep current_time get_context_remaining
            new_context get_goal create_goal update_goal spawn_agent send_input send_message
            followup_task wait_agent resume_agent interrupt_agent close_agent list_agents""",
    )
    PATHS = "path file_path dir_path"
    IDLE = "Stop SubagentStop SessionEnd Interrupt PreCompact PostCompact PermissionRequest"

    def conversation(self) -> JsonObject:
        """A subagent's MCP calls carry its own id."""
        own, parent = self.text("agent_id"), self.text("session_id")
        if own and parent and own != parent:
            return {"conversation": own, "part_of": parent}
        return super().conversation()

    def start(self) -> JsonObject:
        if earlier := rollout.forked_from(self.text("transcript_path")):
            return {"start": "START_CONTINUED", "continues": [earlier]}
        return super().start()

    def attached(self) -> list[str]:
        """`@name` attaches nothing."""
        return []

    def action(self, tool: str, arguments: JsonObject) -> str:
        """A subagent's tools come with their namespace in front."""
        return self.TOOLS.get(tool.removeprefix("multi_agent_v1")) or super().action(
            tool, arguments
        )

    def use(self, phase: str) -> list[JsonObject]:
        """No event tells what a command prints while it still runs."""
        printed = rollout.printed(self.text("transcript_path")) if phase == BEFORE else []
        return [*map(self.printed, printed), *super().use(phase)]


CLIENT = Codex
