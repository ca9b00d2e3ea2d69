"""An MCP server made with the official SDK. An argument pins it to one revision."""

import sys

import anyio
from mcp import types
from mcp.server import runner
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk", log_level="ERROR")


@server.tool()
async def echo(text: str) -> str:
    """Says it back."""
    return text


@server.tool()
async def add(a: int, b: int) -> dict[str, int]:
    return {"sum": a + b}


@server.tool()
async def revision(ctx: Context) -> str:
    return ctx.protocol_version


@server.tool()
async def count(steps: int, ctx: Context) -> str:
    for step in range(1, steps + 1):
        await ctx.report_progress(step, steps, f"step {step}")
        await anyio.sleep(0.02)
    return "counted"


@server.tool(structured_output=False)
async def media():
    return [
        types.ImageContent(data="aW1hZ2U=", mime_type="image/png"),
        types.AudioContent(data="c291bmQ=", mime_type="audio/wav"),
        types.ResourceLink(uri="note://fixed", name="fixed"),
    ]


@server.tool()
async def announce(ctx: Context) -> str:
    await ctx.notify_tools_changed()
    return "announced"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."


@server.resource("note://fixed")
def fixed() -> str:
    return "a fixed note"


@server.resource("page://{title}")
def page(title: str) -> str:
    return f"a page on {title}"


async def serve_without_a_handshake(*arguments, init_options, session_id, **options):
    await runner._serve_modern_stream(*arguments, **options)


if sys.argv[1:] == ["2026-07-28"]:
    runner._serve_legacy_stream = serve_without_a_handshake
elif sys.argv[1:]:
    runner.HANDSHAKE_PROTOCOL_VERSIONS = (sys.argv[1],)
    runner.LATEST_HANDSHAKE_VERSION = sys.argv[1]
server.run()
