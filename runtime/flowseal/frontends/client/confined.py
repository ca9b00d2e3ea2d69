"""How a client inside `flowseal run` finds its session, whatever its environment and arguments."""

from pathlib import Path

TOKEN_FILE = "/dev/flowseal-token"
"""No path that the user shares can cover a file under /dev."""
DOOR = ("127.0.0.1", 2)
"""TCP, since a sandbox may be barred from Unix sockets. The agent cannot listen this low."""


def confined_token() -> str | None:
    """None outside `flowseal run`."""
    try:
        return Path(TOKEN_FILE).read_text()
    except OSError:
        return None
