"""What the model was given, as MCP content blocks."""

from __future__ import annotations

import json
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import Json, JsonObject

MAX_FILE_BYTES = 16 * 1024 * 1024

# Fields of a built-in tool's result that repeat the call, or that only the client uses.
_UNSEEN = """type filePath file_path mode url query pattern codeText tool_use_id returnDisplay
    backgroundTaskId persistedOutputPath rawOutputPath returnCodeInterpretation gitOperation
    outputDir cellType cell_id language output_type task_id task_type shellId command description
    status retrieval_status timestamp detail taskId backgroundOutputPath"""
_IMAGES = {"iVBORw0K": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}  # in base64


def of_result(value: Json, *, is_built_in: bool) -> list[JsonObject]:
    """One text, then the images. Of an unknown tool's result, nothing is left out."""
    unseen, texts, others = _UNSEEN.split(), [], []

    def take(part: Json, key: str) -> None:
        if binary := _binary(part):
            others.append(binary)
        elif isinstance(part, str):
            texts.append(part)
        elif isinstance(part, list) and (is_built_in or key in ("", "content", "llmContent")):
            for one in part:
                take(one, "")
        elif isinstance(part, dict) and is_built_in:
            for name, one in part.items():
                if name not in unseen:
                    take(one, name)
        elif isinstance(part, dict) and _is_envelope(part):
            for name, one in part.items():
                if name not in ("type", "isError", "returnDisplay"):
                    take(one, name)
        elif part is not None and not is_built_in:
            texts.append(json.dumps(part, ensure_ascii=False))

    take(value, "")
    text = "\n".join(filter(None, texts))
    return [{"type": "text", "text": text}] * bool(text) + others


def of_file(path: str) -> list[JsonObject]:
    """For a file that a client shows to the model without showing it to the hook."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return []
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        return [unreadable()]
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return [{"type": "text", "text": data.decode("utf-16", "replace")}]
    if b"\0" not in data and not data.startswith(b"%PDF-"):
        return [{"type": "text", "text": data.decode("utf-8-sig", "replace")}]
    import binascii

    return [_block("", binascii.b2a_base64(data, newline=False).decode())]


def unreadable() -> JsonObject:
    """Stands for what cannot be sent. It is like no other, so consent for it covers no other."""
    return _block("", "AAD/" + os.urandom(16).hex())


def _is_envelope(part: JsonObject) -> bool:
    is_text = "text" in part and part.keys() <= {"type", "text", "annotations", "_meta"}
    return is_text or "llmContent" in part or isinstance(part.get("content"), list)


def _binary(part: Json) -> JsonObject | None:
    """An image or a document, as any of the clients or MCP spells it."""
    if isinstance(part, str):
        if not part.startswith("data:"):
            return None
        found = re.fullmatch(r"data:[\w./+-]+;base64,([\w+/=]+)\s*", part)
        return _block("", found[1]) if found and found[1].startswith(tuple(_IMAGES)) else None
    if not isinstance(part, dict):
        return None
    inner = next((part[key] for key in ("source", "file", "inlineData") if key in part), part)
    if not isinstance(inner, dict):
        return None
    kind = inner.get("mimeType") or inner.get("media_type")
    if part.get("type") in ("image", "pdf"):
        kind = kind or inner.get("type") or "application/pdf"
    data = inner.get("base64") or inner.get("image_data") or inner.get("data")
    return _block(kind, data) if isinstance(kind, str) and isinstance(data, str) else None


def _block(kind: str, data: str) -> JsonObject:
    kind = next((f"image/{one}" for start, one in _IMAGES.items() if data.startswith(start)), kind)
    if kind.startswith("image/"):
        return {"type": "image", "mimeType": kind, "data": data}
    resource = {"uri": "flowseal:result", "mimeType": kind or "application/octet-stream"}
    return {"type": "resource", "resource": resource | {"blob": data}}
