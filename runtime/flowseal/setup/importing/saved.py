"""Text files as people save them, read and written back in the same encoding."""

import json
import os
import stat
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flowseal.messages.errors import UsageError

MAX_BYTES = 64 << 20  # ~/.claude.json holds each project's history too

_BOMS = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


@dataclass(frozen=True, slots=True)
class Saved:
    """`text` keeps the file's own line endings."""

    path: Path
    text: str
    encoding: str = "utf-8"
    bom: bytes = b""

    @classmethod
    def read(cls, path: Path) -> "Saved":
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise UsageError(f"{path}: this is not a regular file. Name the config file.")
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
        if len(data) > MAX_BYTES:
            raise UsageError(f"{path}: is over {MAX_BYTES >> 20} MiB. Copy the servers out of it.")
        bom = next((bom for bom in _BOMS if data.startswith(bom)), b"")
        encoding, data = _BOMS.get(bom) or json.detect_encoding(data), data[len(bom) :]
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise UsageError(
                f"{path}:{line}: this is neither UTF-8 nor UTF-16 text. Save the file as UTF-8."
            ) from None
        while text.startswith("\ufeff"):
            text, bom = text[1:], bom + "\ufeff".encode(encoding)
        return cls(path, text, encoding, bom)

    def encoded(self, text: str | None = None) -> bytes:
        return self.bom + (self.text if text is None else text).encode(self.encoding)


def newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\r" if "\r" in text and "\n" not in text else "\n"


def write_whole(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new. A link, mode and owner stay; a new file is 0600."""
    real = path.resolve()
    descriptor, temporary = tempfile.mkstemp(prefix=f".{real.name[:100]}.", dir=real.parent)
    try:
        with open(descriptor, "wb") as file:
            with suppress(FileNotFoundError):
                old = real.stat()
                with suppress(PermissionError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, real)
    finally:
        Path(temporary).unlink(missing_ok=True)
