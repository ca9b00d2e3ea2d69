"""Claude Code, Codex and Gemini CLI, installed from `pins` into .cache on first use."""

import functools
from pathlib import Path

from interop.programs import node_modules

# npm runs no install script here, so these are the platform packages' own programs.
_PROGRAMS = {
    "claude": "@anthropic-ai/claude-code-linux-*/claude",
    "codex": "@openai/codex-linux-*/vendor/*/bin/codex",
    "gemini": "@google/gemini-cli/bundle/gemini.js",
}


@functools.cache
def packages():
    return node_modules("agents", Path(__file__).parent / "pins")


def programs():
    """Each command's file. The shortest name is the build for glibc."""
    found = {name: packages().glob(pattern) for name, pattern in _PROGRAMS.items()}
    return {
        name: min(files, key=lambda file: len(str(file))).resolve() for name, files in found.items()
    }
