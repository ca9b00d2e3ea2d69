"""Results that a model has seen and no broker has recorded. Each waits in a file of its own."""

import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

from google.protobuf import json_format

from flowseal.places.folders import StateFolder
from flowseal.v1.agent_pb2 import HookEvent

_SET_ASIDE = ".unreadable-"


def waiting(state: StateFolder) -> list[Path]:
    """A name starts with the time, or with a dot if it is being written or was set aside."""
    try:
        with os.scandir(state.unrecorded) as entries:
            return sorted(Path(e.path) for e in entries if e.name[0] != "." and e.is_file())
    except FileNotFoundError:
        return []


def leave(state: StateFolder, event: HookEvent) -> None:
    state.unrecorded.mkdir(mode=0o700, exist_ok=True)
    draft = state.unrecorded / f".{time.time_ns():020}-{uuid.uuid4().hex}.json"
    draft.write_text(json_format.MessageToJson(event, indent=None))
    draft.rename(draft.with_name(draft.name[1:]))


def set_aside(file: Path) -> None:
    with suppress(FileNotFoundError):
        file.rename(file.with_name(f"{_SET_ASIDE}{file.name[:200]}"))


def remove_set_aside(state: StateFolder) -> None:
    for file in state.unrecorded.glob(f"{_SET_ASIDE}*"):
        file.unlink(missing_ok=True)
