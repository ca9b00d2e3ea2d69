"""What stands in a prompt though the user did not type it, and what may come back as a prompt."""

from __future__ import annotations

import re

from flowseal.frontends.hooks import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import JsonObject

# Clients put their own additions in tags, which unlike a page's have a dash or an underscore.
_TAG = r"(?!pasted_content)([a-z]{1,40}[_-][\w-]{1,40}|channel|wake|relay|heartbeat)"
_OPENS = rf"(?m)^(?:.{{1,80}}?[:\]])?[ \t]*<{_TAG}[\s>]"
_MESSAGE = r"<(?:channel|relay|event|result|[\w-]{1,40}[_-](?:message|output|event))[\s>]"
_PROMPT_KEY = r"(?i)prompt|message|instruction|objective|^(?:task|plan|args|input)$"
_STARTS_A_CLIENT = r"(?<![\w.-])(?:claude|codex|gemini|copilot|(?:cursor-)?agent|code chat)\s"
_QUOTED = r"""'([^']*)'?|"((?:[^"\\]|\\.)*+)"?"""
_LONGEST_COMMAND = 100_000


def unframed(prompt: str) -> tuple[str, str]:
    """What is outside the client's tags, and what is inside them if somebody else has sent it.

    The inside may feign the end of a tag, so it runs to the last end of any.
    """
    if not (opening := re.search(_OPENS, prompt)):
        return prompt, ""
    start, end = opening.start(), len(prompt)
    if prompt.find(f"</{opening[1]}>", start) >= 0:
        end = max(one.end() for one in re.finditer(f"</{_TAG}>", prompt))
    inside = prompt[start:end]
    if re.search(_MESSAGE, inside):
        return "", inside
    return f"{prompt[:start]}\n\n{prompt[end:]}".strip(), ""


def given_in(arguments: JsonObject) -> list[str]:
    values = [value for key, value in arguments.items() if re.search(_PROMPT_KEY, key)]
    return paths.named(values, "", is_path=True)


def given_by(command: str) -> list[str]:
    """If it may start another client: its quoted words, and its lines for a here-document."""
    command = command[:_LONGEST_COMMAND]
    if not re.search(_STARTS_A_CLIENT, f"{command} "):
        return []
    quoted = re.findall(_QUOTED, command, re.DOTALL)
    return [command, *(one or re.sub(r'\\(["\\$`])', r"\1", other) for one, other in quoted)]
