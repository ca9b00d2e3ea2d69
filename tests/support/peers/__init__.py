"""MCP servers to talk to."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent
SDK_SERVER = FOLDER / "sdk_server.py"
PLAIN_SERVER = FOLDER / "plain_server.py"
REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")
