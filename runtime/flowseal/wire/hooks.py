"""The events that each client's settings must send to `flowseal hook CLIENT`."""

START, PROMPT, BEFORE, AFTER = "PHASE_START", "PHASE_PROMPT", "PHASE_BEFORE", "PHASE_AFTER"

ANSWER_SECONDS = 25
"""The hook denies by then, since a client that gives up first lets the call run. The shortest
default of any client is VS Code's 30."""
TIMEOUT_SECONDS = 60
"""For a client's settings. Gemini CLI counts in milliseconds."""

_COMMON = {
    "SessionStart": START,
    "UserPromptSubmit": PROMPT,
    "PreToolUse": BEFORE,
    "PostToolUse": AFTER,
}
EVENTS = {
    "claude-code": _COMMON | {"PostToolUseFailure": AFTER},
    "codex": _COMMON | {"SubagentStart": START},
    "cursor": {
        "sessionStart": START,
        "subagentStart": START,
        "beforeSubmitPrompt": PROMPT,
        "preToolUse": BEFORE,
        "beforeShellExecution": BEFORE,
        "beforeMCPExecution": BEFORE,
        "beforeReadFile": BEFORE,
        "postToolUse": AFTER,
        "postToolUseFailure": AFTER,
        "afterShellExecution": AFTER,
        "afterMCPExecution": AFTER,
    },
    "gemini": {
        "SessionStart": START,
        "BeforeAgent": PROMPT,
        "BeforeTool": BEFORE,
        "AfterTool": AFTER,
    },
    "vscode": _COMMON,
}

FAIL_CLOSED: dict[str, dict[str, object]] = {
    "claude-code": {"onFailure": "block"},
    "codex": {"onFailure": "block"},
    "cursor": {"failClosed": True},
    "gemini": {},
    "vscode": {},
}
"""Keys for the hook of each BEFORE event, which stop the call if the hook cannot even start."""
