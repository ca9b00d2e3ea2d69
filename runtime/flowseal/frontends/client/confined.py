"""How a client inside `flowseal run` finds its session, whatever its environment and arguments."""

TOKEN_FILE = "/dev/flowseal-token"
"""No path that the user shares can cover a file under /dev."""
DOOR = ("127.0.0.1", 2)
"""TCP, since a sandbox may be barred from Unix sockets. The agent cannot listen this low."""
UNSENT = "/tmp/flowseal-unsent"
"""Results that a hook could not yet report. They last as long as the transcripts that hold them."""


def confined_token() -> str | None:
    """None outside `flowseal run`."""
    try:
        with open(TOKEN_FILE) as file:
            return file.read()
    except OSError:
        return None
