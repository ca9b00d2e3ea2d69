"""The `flowseal` command.

Runs in: the operator's command. `serve` becomes the broker, and `mcp` the gateway.
A bug here: can misreport, send the broker a wrong order, or mishandle a backup.
"""

import atexit
import gc
import os
import sys

from flowseal.messages.errors import FlowsealError
from flowseal.messages.terminal import printable
from flowseal.places import database


def main() -> None:
    # The last collections would search every imported module, which is slow and frees nothing.
    atexit.register(gc.freeze)
    # gRPC's C core would otherwise print its own notices among ours.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    database.take_from_environment()
    if "hook" in sys.argv:
        from flowseal.frontends.hooks.command import run_if_asked

        run_if_asked(sys.argv[1:])
    from flowseal.cli.app import app

    try:
        app(prog_name="flowseal")
    except FlowsealError as error:
        print(printable(str(error), keep="\n"), file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(printable(f"{place}{error.strerror or error}"), file=sys.stderr)
        sys.exit(1)
