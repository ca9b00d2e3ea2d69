"""Unpacks an image's layers. It runs in a sandbox that can write one folder and has no network.

Links are followed as the image's programs will see them, so none leads out. Only folders, files
and links are made: all readable, and none with a set-id bit, an owner or an attribute of its own.
"""

import gzip
import io
import os
import shutil
import sys
import tarfile
import zlib
from contextlib import suppress
from pathlib import Path

from flowseal.places.images import ROOT, resolve_in
from flowseal.places.paths import ancestors
from flowseal.setup.install.images.job import BLOBS, MAX_BYTES, Refused

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_NAMES = 1_000_000
MAX_DEPTH = 100

_CHUNK = _HEADER_BYTES = 1 << 20
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"


class _Rationed(io.RawIOBase):
    """tarfile holds a header in memory, however long the header says that it is."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream, self.left = stream, _HEADER_BYTES
        self.may_end = True  # some builders leave out the zeros after the last file

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size) or (bytes(size) if self.may_end else b"")
        self.left -= len(data)
        if self.left < 0:
            raise Refused(f"a layer has a header of over {_HEADER_BYTES >> 20} MiB")
        return data


class Tree:
    def __init__(self, root: str, most_bytes: int = MAX_BYTES, most_names: int = MAX_NAMES) -> None:
        self._root, self._most_bytes, self._most_names = root, most_bytes, most_names
        self._bytes = self._names = 0
        self._fresh: set[str] = set()  # what this layer has made, which its whiteouts spare
        os.mkdir(root)

    def apply(self, layer: Path) -> None:
        """Raises Refused."""
        self._fresh.clear()
        try:
            with _opened(layer) as stream:
                source = _Rationed(stream)
                with tarfile.open(fileobj=source, mode="r|") as archive:
                    while member := archive.next():
                        source.left = max(member.size, 0) + _HEADER_BYTES
                        self._count(member)
                        source.may_end = False
                        self._add(archive, member)
                        source.may_end = True
                        archive.members.clear()  # type: ignore[attr-defined]
        except (tarfile.TarError, EOFError, ValueError, RecursionError, zlib.error, zstd.ZstdError):
            raise Refused("a layer is not a whole tar archive") from None
        except OSError as error:
            name = str(error.filename or "a layer").removeprefix(self._root)[:200]
            raise Refused(f"{name!r} cannot be unpacked: {error.strerror or error}") from None

    def _count(self, member: tarfile.TarInfo) -> None:
        self._names += 1
        self._bytes += max(member.size, 0) + sum(map(len, member.pax_headers.values()))
        if self._bytes > self._most_bytes or self._names > self._most_names:
            raise Refused(
                f"it unpacks to over {self._most_bytes / (1 << 30):g} GiB or "
                f"{self._most_names:,} names"
            )

    def _place(self, name: str) -> str:
        """Its last part is not followed. The root is ""."""
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts:
            raise Refused(f"a layer names {name[:200]!r}, which may lead out of the image")
        folder = resolve_in(self._root, "/".join(parts[:-1][:MAX_DEPTH])).rstrip("/")
        if max(len(parts), folder.count("/")) > MAX_DEPTH:
            raise Refused(f"a layer has folders nested over {MAX_DEPTH} deep")
        return f"{folder}/{parts[-1]}" if parts else ""

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        if not (place := self._place(member.name)):
            return
        folder, _, name = place.rpartition("/")
        path = self._root + place
        if name == _OPAQUE:
            self._forget_under(folder)
        elif name.startswith(_WHITEOUT):
            if (name := name.removeprefix(_WHITEOUT)) in ("", ".", ".."):
                raise Refused(
                    f"a layer has the whiteout {member.name[:200]!r}, which names nothing"
                )
            self._forget(f"{folder}/{name}")
        else:
            for above in reversed([one for one in ancestors(place) if one not in self._fresh]):
                with suppress(FileExistsError):
                    os.mkdir(self._root + above)
                    self._names += 1
            if not (member.isdir() and _is_folder(path)):
                self._remove(place)
                self._make(archive, member, path)
            self._fresh.update(ancestors(place), [place] if os.path.lexists(path) else [])

    def _make(self, archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
        if member.isdir():
            os.mkdir(path)
        elif member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk():
            if not os.path.lexists(other := self._root + self._place(member.linkname)):
                raise Refused(f"{member.name[:200]!r} is a hard link to what is not in the image")
            os.link(other, path, follow_symlinks=False)
        elif member.isreg() and (content := archive.extractfile(member)):
            with open(path, "xb") as file:
                while chunk := content.read(_CHUNK):
                    if chunk.count(0) == len(chunk):
                        file.seek(len(chunk), os.SEEK_CUR)
                    else:
                        file.write(chunk)
                file.truncate()
            os.chmod(path, 0o755 if member.mode & 0o111 else 0o644)
            with suppress(OverflowError, ValueError):  # Python's bytecode is valid by this time
                os.utime(path, (member.mtime, member.mtime))

    def _forget(self, place: str) -> None:
        if place in self._fresh:
            self._forget_under(place)
        else:
            self._remove(place)

    def _forget_under(self, place: str) -> None:
        for name in os.listdir(self._root + place) if _is_folder(self._root + place) else ():
            self._forget(f"{place}/{name}")

    def _remove(self, place: str) -> None:
        if _is_folder(path := self._root + place):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.unlink(path)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _opened(layer: Path) -> io.BufferedIOBase:
    """Media types are often wrong, so the first bytes decide."""
    with layer.open("rb") as file:
        magic = file.read(4)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(layer)
    return zstd.open(layer) if magic == b"\x28\xb5\x2f\xfd" else layer.open("rb")


def main() -> None:
    try:
        tree = Tree(os.path.abspath(ROOT))
        for layer in sorted(Path(BLOBS).iterdir()):
            tree.apply(layer)
            layer.unlink()
    except Refused as error:
        sys.exit(f"{error}.")
    os.rmdir(BLOBS)
