"""Why something that a tool said to a mail host is not passed on."""

from flowseal.messages.terminal import printable

_MAX_QUOTED = 320


class Refused(Exception):
    """The parts of a Denial. With no `target`, the host is the target."""

    def __init__(self, reason: str, fix: str, target: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix
        self.target = None if target is None else printable(target[:_MAX_QUOTED])

    @property
    def text(self) -> bytes:
        """One short line of ASCII for the tool."""
        about = f"{self.target}: " if self.target else ""
        return f"flowseal: {about}{self.reason}".encode("ascii", "backslashreplace")[:480]
