"""Claude Code. A subagent's events carry its parent's `session_id`."""

from __future__ import annotations

import os
import re

from flowseal.frontends.hooks.client import GATEWAY, GATEWAY_NAME, UNKNOWN, Client, table
from flowseal.wire.hooks import START

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import Json, JsonObject


class ClaudeCode(Client):
    NAME = "claude-code"
    TOOLS = table(
        open="Read NotebookRead",
        read="Grep LS LSP",
        glob="Glob",
        write="Write Edit MultiEdit NotebookEdit",
        shell="Bash Monitor",
        output="BashOutput TaskOutput",
        fetch="WebFetch",
        search="WebSearch",
        resource="ListMcpResourcesTool ReadMcpResourceTool ReadMcpResourceDirTool",
        none="""Agent Task TodoWrite TodoRead TaskCreate TaskGet TaskUpdate TaskList TaskStop
            KillShell KillBash AskUserQuestion EnterPlanMode ExitPlanMode EnterWorktree
            ExitWorktree Skill SlashCommand ToolSearch RefreshMcpTools WaitForMcpServers
            StructuredOutput ReportFindings ProposeGoal ScheduleWakeup CronList CronDelete
            ListAgents PushNotification""",
    )
    PATHS = "file_path notebook_path path filePath"
    IDLE = """Stop StopFailure SubagentStart SubagentStop SessionEnd Setup Notification PreCompact
        PostCompact PermissionRequest PermissionDenied PostToolBatch UserPromptExpansion
        TeammateIdle TaskCreated TaskCompleted Elicitation ElicitationResult ConfigChange
        InstructionsLoaded CwdChanged FileChanged MessageDisplay"""

    def prompt(self) -> list[JsonObject]:
        """News of a background task comes as a prompt, though the user did not write it."""
        news = self.text("prompt").lstrip()
        if not news.startswith("<task-notification>"):
            return super().prompt()
        is_subagents = "<subagent_tokens>" in news and "<event>" not in news
        found = None if is_subagents else re.search("(?s)<(?:event|result)>(.*)", news)
        if not found:
            return [{"phase": START}]
        import html

        return [self.printed(html.unescape(re.sub(r"</(?:event|result|task-\w+)>", "", found[1])))]

    def said(self, prompt: str) -> list[JsonObject]:
        """`source` says who wrote it, but is not always there."""
        if (source := self.text("source")).endswith("_wakeup"):
            return [{"text": prompt, "is_hearsay": True}]
        return super().said(prompt) if source in ("", "user", "sdk") else [self.printed(prompt)]

    def action(self, tool: str, arguments: JsonObject) -> str:
        if isinstance(server := self.event.get("mcp_server"), dict) and "name" in server:
            return GATEWAY if server["name"] == GATEWAY_NAME else UNKNOWN
        if tool in ("Agent", "Task") and arguments.get("isolation") == "remote":
            return UNKNOWN
        return super().action(tool, arguments)

    def offered_as(self, tool: str) -> str:
        return "" if self.event.get("mcp_server") else super().offered_as(tool)

    def result(self) -> Json:
        return self.event.get("error") if self.has_failed() else super().result()

    def can_ask(self) -> bool:
        """Under `-p` or the SDK a program answers, and the model is told the question."""
        is_program = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
        mode = self.text("permission_mode") or "default"
        return mode in ("default", "acceptEdits", "plan", "auto") and not is_program


CLIENT = ClaudeCode
