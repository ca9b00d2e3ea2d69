"""Puts MCP's tools and results in the chat API's terms."""

import hashlib
import re
from collections.abc import Iterable

from flowseal.frontends.client.values import Tool, ToolResult
from flowseal.wire.json import JsonObject, dumps, loads

MAX_RESULT_CHARACTERS = 60_000
MAX_IMAGE_CHARACTERS = 5_000_000
MAX_IMAGES = 4

_ACCEPTED_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def api_name(name: str) -> str:
    """A name that endpoints accept. The digest keeps `a.b` apart from `a/b` and `a_b`."""
    if _ACCEPTED_NAME.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)[:55]
    return f"{stem}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {api_name(tool.name): tool for tool in tools}

    def definitions(self) -> list[JsonObject]:
        return [
            {
                "type": "function",
                "function": {
                    "name": name,
                    "description": tool.description,
                    "parameters": {"type": "object", "properties": {}, **tool.input_schema},
                },
            }
            for name, tool in self._tools.items()
        ]

    def real_name(self, name: str) -> str | None:
        """Takes the tool's own name too, since descriptions and blocks use it."""
        tool = self._tools.get(api_name(name))
        return tool.name if tool else None


def arguments_of(text: str) -> JsonObject:
    """Raises ValueError, with words that follow "the arguments are"."""
    value = loads(text) if text.strip() else None
    if value is not None and not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value or {}


def failure(text: str) -> ToolResult:
    return ToolResult(({"type": "text", "text": text},), None, True, None, ())


def shown(result: ToolResult) -> tuple[str, list[str]]:
    """A result's text, and its images as data URLs."""
    parts: list[str] = []
    images: list[str] = []
    for part in result.content:
        inner = part.get("resource", part)
        kind, data = inner.get("mimeType"), inner.get("data") or inner.get("blob") or ""
        if "text" in inner:
            parts.append(inner["text"])
        elif part["type"] == "resource_link":
            parts.append(f"[link: {inner.get('uri')}]")
        elif (
            kind in _IMAGE_TYPES and len(data) <= MAX_IMAGE_CHARACTERS and len(images) < MAX_IMAGES
        ):
            parts.append(f"[{kind}: attached below, if you can see images]")
            images.append(f"data:{kind};base64,{data}")
        else:
            parts.append(f"[{kind or part['type']}, {len(data) * 3 // 4} bytes: not shown]")
    if not result.text and result.structured_content is not None:
        parts.append(dumps(result.structured_content).decode())
    text = shortened("\n".join(parts), MAX_RESULT_CHARACTERS) or "(no output)"
    return f"Error: {text}" if result.is_error else text, images


def shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[{len(text) - limit} more characters are left out. Ask for less.]"
