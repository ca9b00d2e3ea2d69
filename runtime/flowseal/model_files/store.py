"""Tells whether a models folder holds exactly the pinned files, and what was built from them.

A receipt in the folder gives each file's hash, and its inode, size and times when it was hashed.
No write leaves a file's change time as it was, so a file that still matches is not hashed again.
"""

import contextlib
import hashlib
import json
import stat
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from flowseal.messages.errors import FlowsealError
from flowseal.model_files import pins
from flowseal.model_files.writing import replacing

FIX = "Run `flowseal models fetch`, or without a network `flowseal models fetch --from FOLDER`."
EXPLAINED = 3  # the fetching child's exit status when its last line is a message for the user

_RECEIPT = "flowseal-receipt.json"


class ModelsUnavailable(FlowsealError):
    """The models are missing or damaged, and could not be fetched."""


class _Entry(NamedTuple):
    sha256: str
    signature: str


def derived(folder: Path) -> tuple[Path, ...]:
    return (
        pins.nli_graph(folder),
        pins.word_vectors(folder),
        pins.multilingual_graph(folder),
        pins.multilingual_pieces(folder),
    )


def faults(folder: Path, *, rehash: bool = False) -> dict[str, str]:
    """What is wrong with each file that may not be loaded, by its name in the folder."""
    receipt, found, renewed = _read_receipt(folder), {}, {}
    pinned = {download.path(folder): download.sha256 for download in pins.DOWNLOADS}
    for path in (*pinned, *derived(folder)):
        name = str(path.relative_to(folder))
        entry = receipt.get(name)
        try:
            signature = _signature(path)
            if rehash or entry is None or entry.signature != signature:
                renewed[name] = _Entry(_digest(path, signature), signature)
        except FileNotFoundError:
            found[name] = "is missing"
        except OSError as error:
            found[name] = f"cannot be read: {error.strerror}"
        else:
            wanted = pinned.get(path) or (entry and entry.sha256)
            if (renewed.get(name) or receipt[name]).sha256 != wanted:
                found[name] = "does not match its hash" if wanted else "was not built here"
    if not found and receipt | renewed != receipt:
        with contextlib.suppress(OSError):  # the folder may be somebody else's
            _write_receipt(folder, receipt | renewed)
    return found


def summary(found: dict[str, str]) -> str:
    name, fault = next(iter(found.items()))
    return f"{name} {fault}" + (f" (and {len(found) - 1} more)" if len(found) > 1 else "")


def vouch_for_build(folder: Path) -> None:
    """Records the hashes of what has just been built from checked downloads."""
    entries = {}
    for path in (*(download.path(folder) for download in pins.DOWNLOADS), *derived(folder)):
        signature = _signature(path)
        entries[str(path.relative_to(folder))] = _Entry(_digest(path, signature), signature)
    _write_receipt(folder, entries)


def _signature(path: Path) -> str:
    status = path.lstat()
    # A link may lead out of the folder, to where tools can write and the worker cannot read.
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is a link, or not a file")
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@lru_cache(64)
def _digest(path: Path, signature: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _pins() -> list[str]:
    return [download.sha256 for download in pins.DOWNLOADS]


def _read_receipt(folder: Path) -> dict[str, _Entry]:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        receipt = json.loads((folder / _RECEIPT).read_bytes())
        if receipt["pins"] == _pins():
            return {name: _Entry(*entry) for name, entry in receipt["files"].items()}
    return {}


def _write_receipt(folder: Path, entries: dict[str, _Entry]) -> None:
    with replacing(folder / _RECEIPT) as file:
        file.write(json.dumps({"pins": _pins(), "files": entries}, indent=1).encode())
