"""VS Code's agent. It asks its user when a hook says so."""

from __future__ import annotations

import re

from flowseal.frontends.hooks import paths
from flowseal.frontends.hooks.claude_code import ClaudeCode
from flowseal.frontends.hooks.client import GATEWAY_NAME, Client, table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import JsonObject


class VsCode(Client):
    NAME = "vscode"
    TOOLS = ClaudeCode.TOOLS | table(
        open="read_file readFile view_image",
        read="""list_dir file_search grep_search semantic_search search_workspace_symbols
            list_code_usages vscode_listCodeUsages get_errors get_changed_files test_search
            read_project_structure get_search_view_results copilot_getNotebookSummary
            read_notebook_cell_output""",
        write="""create_file create_directory insert_edit_into_file replace_string_in_file
            multi_replace_string_in_file edit_notebook_file editFiles createFile deleteFile""",
        patch="apply_patch",
        shell="run_in_terminal runTerminalCommand create_and_run_task",
        output="""get_terminal_output await_terminal kill_terminal get_task_output
            terminal_selection terminal_last_command test_failure""",
        type="send_to_terminal",
        fetch="fetch_webpage open_simple_browser",
        search="github_repo github_text_search",
        none="""manage_todo_list runSubagent search_subagent tool_search switch_agent
            vscode_askQuestions vscode_get_confirmation vscode_get_terminal_confirmation""",
    )
    PATHS = f"{ClaudeCode.PATHS} filePaths dirPath files"
    IDLE = "Stop SubagentStart SubagentStop SessionEnd PreCompact"

    def said(self, prompt: str) -> list[JsonObject]:
        """News of a command in the background comes as a prompt."""
        is_news = re.match(r"\s*\[Terminal \S+ notification", prompt)
        return [self.printed(prompt)] if is_news else super().said(prompt)

    def arguments(self) -> JsonObject:
        given = super().arguments()
        if self.tool() != "create_and_run_task":
            return given
        words = paths.named(given, "command") + paths.named(given, "args")
        return {"command": " ".join(words), "cwd": given.get("workspaceFolder")}

    def action(self, tool: str, arguments: JsonObject) -> str:
        """A tool also has an id, such as `copilot_readFile`."""
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", tool.removeprefix("copilot_")).lower()
        is_id = tool.startswith("copilot_") and name in self.TOOLS
        return super().action(name if is_id else tool, arguments)

    def offered_as(self, tool: str) -> str:
        """`mcp_flowseal_x_y` may be the tool `y` of a server `flowseal_x`."""
        rest = tool.removeprefix(f"mcp_{GATEWAY_NAME}_")
        return rest if rest != tool else super().offered_as(tool)

    def can_ask(self) -> bool:
        return True


CLIENT = VsCode
