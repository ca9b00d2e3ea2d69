"""Keeps a client's own tools from flowseal's files, and from switching its hooks off (rule 7)."""

import os
import re
from functools import cached_property

from flowseal.broker.hooks import disk
from flowseal.broker.hooks.effects import Action
from flowseal.flow.stores import lies_in, within
from flowseal.places.folders import StateFolder
from flowseal.policy.guarded import code_paths, hidden_paths
from flowseal.policy.model import Policy

# Where a client learns of its hooks and servers, in a home folder, a project or /etc.
_SETTINGS = re.compile(
    r"/(?:\.claude/settings(?:\.local)?\.json|\.claude\.json|\.mcp\.json|bin/flowseal"
    r"|\.(?:codex|cursor|gemini)/(?:hooks\.json|mcp\.json|settings\.json|config\.toml)"
    r"|\.(?:github|copilot)/hooks/[^/]+\.json|(?:\.vscode|Code/User)/mcp\.json)$"
    r"|^/etc/(?:claude-code|codex|cursor|gemini-cli)(?:/|$)"
)
_EDITOR_SETTINGS = re.compile(r"/(?:\.vscode|Code/User)/settings\.json$")  # which VS Code obeys
# A variable or a link may put such a file anywhere, and it then names flowseal.
_NAMES = ("settings.json", "settings.local.json", "hooks.json", "config.toml")
_NAMES_FLOWSEAL = re.compile(r"flowseal\b.{0,500}\bhook\b")


class Guard:
    def __init__(self, policy: Policy, state: StateFolder) -> None:
        own = (f"/proc/{os.getpid()}/{name}" for name in ("environ", "mem"))
        self._policy, self._hidden = policy, disk.real((*hidden_paths(policy, state), *own))

    @cached_property
    def _code(self) -> list[str]:
        return disk.real(code_paths(self._policy))

    def objection(self, action: Action, client: str) -> str | None:
        """What the action would do that no consent can allow."""
        if action.operates_flowseal:
            return "operate flowseal itself"
        if any(within(path, self._hidden) for path in (*action.shown, *action.writes)):
            return "use flowseal's state, policy or secrets"
        if any(within(path, self._code) for path in action.writes):
            return "change the code of flowseal or of one of its servers"
        if any(_is_setting(path, client) for path in {*action.writes, *action.writes_as_named}):
            return "change a client's hooks or servers"
        # Such a folder may be moved or removed. A project's or a home folder is worked on whole.
        for path in action.writes:
            if "/." in path and (path in action.reads or not action.reads):
                inside = (f"{path}/{name}" for name in _NAMES)
                if any(lies_in(one, path) for one in self._hidden) or any(
                    os.path.exists(one) and _is_setting(one, client) for one in inside
                ):
                    return "change a folder that holds flowseal's files or a client's hooks"
        return None


def _is_setting(path: str, client: str) -> bool:
    if _SETTINGS.search(path) or (client == "vscode" and _EDITOR_SETTINGS.search(path)):
        return True
    return os.path.basename(path) in _NAMES and bool(_NAMES_FLOWSEAL.search(disk.text_of(path)))
