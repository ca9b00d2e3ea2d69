"""What the Python clients return and raise. Content blocks stay as MCP defines them."""

from dataclasses import dataclass

from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject, loads


class CallRefused(FlowsealError):
    """An unknown name, bad arguments, or a prompt or resource that was blocked or failed."""

    def __init__(self, message: str, code: int = rpc.INTERNAL_ERROR, block: "Block | None" = None):
        super().__init__(message)
        self.code = code
        self.block = block
        if code == rpc.INVALID_PARAMS and block is None:
            self.exit_code = UsageError.exit_code


class CallTimeout(FlowsealError, TimeoutError):
    """No answer came within the caller's time-out, so the call was cancelled."""

    @classmethod
    def after(cls, seconds: float | None) -> "CallTimeout":
        return cls(
            f"No answer came within {seconds} seconds. "
            "The call was cancelled, but may already have taken effect."
        )


@dataclass(frozen=True, slots=True)
class Block:
    """Why the flow rules stopped a call. Nothing was sent to the tool."""

    decision_id: str
    rule: str
    record_ids: tuple[str, ...]
    owners: tuple[str, ...]
    audience: tuple[str, ...]
    next_step: str
    question: str = ""  # the id to give `flowseal consent approve`, if the user can allow the call


@dataclass(frozen=True, slots=True)
class ToolResult:
    content: tuple[JsonObject, ...]
    structured_content: Json
    is_error: bool
    block: Block | None
    record_ids: tuple[str, ...]

    @property
    def text(self) -> str:
        """The text blocks, one after another."""
        return "\n".join(part["text"] for part in self.content if part["type"] == "text")


@dataclass(frozen=True, slots=True)
class Progress:
    progress: float
    total: float | None
    message: str | None


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    input_schema: JsonObject
    output_schema: JsonObject | None


@dataclass(frozen=True, slots=True)
class Prompt:
    name: str
    description: str
    arguments: tuple[JsonObject, ...]


@dataclass(frozen=True, slots=True)
class Resource:
    """A resource, or a template for some; `uri` is then the URI template."""

    uri: str
    name: str
    description: str
    mime_type: str | None


def payload_of(outcome: pb.CallResult | FlowsealError) -> JsonObject:
    """The MCP result of a call. Raises the failure if there is none."""
    if isinstance(outcome, FlowsealError):
        raise outcome
    if outcome.HasField("error"):
        raise CallRefused(outcome.error.message, outcome.error.code, block_of(outcome))
    payload: JsonObject = _parse(outcome.result_json)
    return payload


def definitions(array: bytes) -> list[JsonObject]:
    """One of the catalog's lists."""
    listed: list[JsonObject] = _parse(array or b"[]")
    return listed


def tool_result(outcome: pb.CallResult) -> ToolResult:
    payload = payload_of(outcome)
    return ToolResult(
        content=tuple(payload.get("content", ())),
        structured_content=payload.get("structuredContent"),
        is_error=bool(payload.get("isError")),
        block=block_of(outcome),
        record_ids=tuple(outcome.record_ids),
    )


def progress_of(report: pb.Progress) -> Progress:
    return Progress(
        report.progress,
        report.total if report.HasField("total") else None,
        report.message if report.HasField("message") else None,
    )


def tools_of(catalog: pb.Catalog) -> list[Tool]:
    return [
        Tool(
            item["name"], item.get("description", ""), item["inputSchema"], item.get("outputSchema")
        )
        for item in definitions(catalog.tools_json)
    ]


def prompts_of(catalog: pb.Catalog) -> list[Prompt]:
    return [
        Prompt(item["name"], item.get("description", ""), tuple(item.get("arguments", ())))
        for item in definitions(catalog.prompts_json)
    ]


def templates_of(catalog: pb.Catalog) -> list[Resource]:
    return [_resource(item, "uriTemplate") for item in definitions(catalog.resource_templates_json)]


def resources_of(outcome: pb.CallResult) -> list[Resource]:
    return [_resource(item, "uri") for item in payload_of(outcome)["resources"]]


def _resource(item: JsonObject, key: str) -> Resource:
    return Resource(item[key], item["name"], item.get("description", ""), item.get("mimeType"))


def block_of(outcome: pb.CallResult | pb.ReleaseResponse) -> Block | None:
    if not outcome.HasField("block"):
        return None
    block = outcome.block
    return Block(
        decision_id=block.decision_id,
        rule=block.rule,
        record_ids=tuple(block.record_ids),
        owners=tuple(block.owners),
        audience=tuple(block.audience),
        next_step=block.next_step,
        question=block.question,
    )


def _parse(data: bytes) -> Json:
    try:
        return loads(data)
    except ValueError as error:
        raise CallRefused(f"The answer is {error}. Ask the tool for less at a time.") from None
