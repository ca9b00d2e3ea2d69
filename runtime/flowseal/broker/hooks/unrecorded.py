"""Results that a model has seen and no broker has recorded. Each waits in a file of its own."""

import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

from google.protobuf import json_format

from flowseal.places.folders import StateFolder
from flowseal.v1.agent_pb2 import HookEvent


def waiting(state: StateFolder) -> list[Path]:
    """Oldest first. A name with a dot in front is still being written, or was set aside."""
    try:
        with os.scandir(state.unrecorded) as entries:
            found = [(e.stat().st_mtime_ns, e.path) for e in entries if e.name[0] != "."]
    except FileNotFoundError:
        return []
    return [Path(path) for _, path in sorted(found)]


def leave(state: StateFolder, event: HookEvent) -> None:
    state.unrecorded.mkdir(mode=0o700, exist_ok=True)
    draft = state.unrecorded / f".{time.time_ns()}-{uuid.uuid4().hex}.json"
    draft.write_text(json_format.MessageToJson(event, indent=None))
    draft.rename(draft.with_name(draft.name[1:]))


def set_aside(file: Path) -> None:
    with suppress(FileNotFoundError):
        file.rename(file.with_name(f".unreadable-{file.name[:200]}"))
