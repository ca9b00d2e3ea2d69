"""What a shell command reads, writes and reaches, judged from its text alone.

`syntax` parses it and `shell` follows it, over the values of `words`. `starting` finds each
program in the tables of `programs`; `local`, `senders`, `git` and `inline` enter what it does in
the `trace`, and `destinations` what steers it. This guards against a misled model. Only a sandbox
contains a hostile shell.
"""

from flowseal.flow.commands.effects import Effects, Output, Push, Removal
from flowseal.flow.commands.programs import RUNNERS
from flowseal.flow.commands.shell import Shell
from flowseal.flow.commands.syntax import Unreadable
from flowseal.flow.commands.trace import Trace
from flowseal.flow.commands.words import NOTHING, Call, Value, joined, unseen

__all__ = ["RUNNERS", "Effects", "Output", "Push", "Removal", "effects_of"]

MAX_LENGTH = 1 << 20


def effects_of(command: str, folder: str, home: str, repository: str = "") -> Effects:
    """What `command` may do when started in `folder`, of `repository`. Paths are absolute."""
    trace = Trace(folder.rstrip("/") or "/", home.rstrip("/") or "/", repository)
    folders = frozenset({trace.project})
    try:
        if len(command) > MAX_LENGTH:
            raise Unreadable
        Shell(trace).run(Value(command), Call("", [], NOTHING, folders))
    except (Unreadable, RecursionError):
        trace.doubt(Value(command[:MAX_LENGTH]), folders)
        trace.sent.append(joined([Value(command), unseen("a command too involved to follow")]))
    return trace.effects()
