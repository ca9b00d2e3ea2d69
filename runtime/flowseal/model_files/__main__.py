"""Fetches for a broker. It ends with the broker, which holds the other end of its input."""

import os
import sys
import threading
from pathlib import Path

from flowseal.messages.errors import FlowsealError
from flowseal.model_files.fetch import fetch
from flowseal.model_files.progress import in_lines
from flowseal.model_files.store import EXPLAINED


def _end_with_broker() -> None:
    os.read(0, 1)
    os._exit(1)


threading.Thread(target=_end_with_broker, daemon=True).start()
try:
    fetch(Path(sys.argv[1]), in_lines(sys.stdout))
except FlowsealError as error:
    print(f"\n{error}", file=sys.stderr)
    sys.exit(EXPLAINED)
