"""Fetches for a broker. It ends with the broker, which holds the other end of its input."""

import os
import sys
import threading
from pathlib import Path

from flowseal.messages.errors import FlowsealError
from flowseal.model_files.fetch import fetch
from flowseal.model_files.store import EXPLAINED

_reported: set[tuple[str, int]] = set()


def _report(step: str, done: int, total: int) -> None:
    """A line for each step, and for each further 50 MB of it."""
    if (mark := (step, done // 50_000_000)) not in _reported:
        _reported.add(mark)
        print(f"{step}: {done / 1e6:.0f} of {total / 1e6:.0f} MB" if total else step, flush=True)


def _end_with_broker() -> None:
    os.read(0, 1)
    os._exit(1)


threading.Thread(target=_end_with_broker, daemon=True).start()
try:
    fetch(Path(sys.argv[1]), _report)
except FlowsealError as error:
    print(f"\n{error}", file=sys.stderr)
    sys.exit(EXPLAINED)
