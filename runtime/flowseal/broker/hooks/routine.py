"""Takes out of a call what any developer of the project would say, whatever they had read.

That is the commands and links in the project's guides, and the plainest uses of a build tool. All
that a program is given besides, and all that a sender such as `curl` is given, is still checked.
"""

import os
import re
from dataclasses import replace

from flowseal.broker.hooks import disk
from flowseal.broker.hooks.effects import Action
from flowseal.flow.commands import programs

_GUIDES = """README.md README.rst README.txt README CONTRIBUTING.md AGENTS.md CLAUDE.md GEMINI.md
    Makefile justfile package.json pyproject.toml""".split()  # noqa: SIM905
_MOST_WORDS = 24
_TOOLS = programs.RUNNERS | {"git", "npx", "uvx", "bunx"}
_PLAIN_WORDS = _TOOLS | programs.EVERYDAY_WORDS | {"…"}
_PLAIN_LINK = re.compile(r"(https?://[\w.:-]+)/[\w./#~-]*")
_SHORT_OPTION = re.compile(r"-[a-zA-Z]{0,3}")


def guides_for(action: Action) -> list[str]:
    """Their real paths, if they could matter to it."""
    if not (action.tasks or _PLAIN_LINK.fullmatch(action.source)):
        return []
    folders = {action.folder, disk.repository(action.folder) or action.folder}
    return disk.real(filter(os.path.isfile, (f"{x}/{name}" for x in folders for name in _GUIDES)))


def less_routine(action: Action, guides: list[str]) -> Action:
    """No agent may have put a record into `guides`."""
    text = "\n".join(map(disk.text_of, guides))
    if not action.tasks:
        link = _PLAIN_LINK.fullmatch(action.source)
        if not (link and _stands_in(link[0], text) and action.given.get("url") == link[0]):
            return action
        return replace(action, given={**action.given, "url": link[1]})
    left = (
        _news(one, action.tasks[one], text) if one in action.tasks else one
        for one in action.heard or ()
    )
    heard = tuple(filter(None, left))
    is_silent = not (heard or action.sends or action.unseen)
    return replace(action, heard=heard, network=frozenset() if is_silent else action.network)


def _news(heard: str, command: str, guides: str) -> str:
    """`heard` is `command` with "…" for each name of a file. Empty if it says nothing."""
    words, shown = command.split(), heard.split()
    starts = range(min(len(words), _MOST_WORDS), 0, -1)
    known = next((n for n in starts if _stands_in(" ".join(words[:n]), guides)), 0)
    rest = shown[max(known, 1) :]
    is_plain = len(rest) <= _MOST_WORDS // 2 and all(
        word in _PLAIN_WORDS or _SHORT_OPTION.fullmatch(word) for word in rest
    )
    if is_plain and words and (known > 1 or words[0] in _TOOLS):
        return ""
    return " ".join([shown[0], "…", *rest]) if known > 1 else heard


def _stands_in(words: str, text: str) -> bool:
    return words in text and bool(re.search(rf"(?<![\w/-]){re.escape(words)}(?![\w/-])", text))
