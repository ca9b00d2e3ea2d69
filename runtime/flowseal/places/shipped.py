"""Finds the profiles, policies and protos that come with flowseal."""

from pathlib import Path
from typing import Literal


def shipped(folder: Literal["policies", "protos", "tool_sandboxes"]) -> Path:
    """The folder inside the installed package, or at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "_shipped" / folder
    return installed if installed.is_dir() else package.parents[1] / folder
