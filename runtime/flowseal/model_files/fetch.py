"""Fills a models folder: from Hugging Face or another folder, checked against the pins."""

import contextlib
import fcntl
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from flowseal.model_files import pins, store
from flowseal.model_files.pins import Download
from flowseal.model_files.store import ModelsUnavailable
from flowseal.model_files.writing import replacing

# Told the step, and the bytes done and wanted of all the files together (0 until that is known).
Progress = Callable[[str, int, int], None]
# Told how many bytes of one file have come.
_Reached = Callable[[int], None]

_CHUNK = 1 << 20


def fetch(folder: Path, progress: Progress, source: Path | None = None) -> None:
    """Does only what is missing. Several processes may call it at once, or die in it."""
    if not store.faults(folder):
        return
    try:
        _make_folder(folder)
        with _alone_in(folder, progress):
            if found := store.faults(folder):
                _mend(folder, set(found), progress, source)
    except OSError as error:
        raise ModelsUnavailable(
            f"Cannot put the models in {folder}: {error.strerror or error}. Make room or allow "
            "writing there, or name another folder in FLOWSEAL_MODELS or `declassifier.models`."
        ) from None


def _mend(folder: Path, faulty: set[str], progress: Progress, source: Path | None) -> None:
    wanted = [download for download in pins.DOWNLOADS if _name(download) in faulty]
    before, done, total = 0, 0, sum(download.size for download in wanted)

    def reached(count: int) -> None:
        nonlocal done
        done = max(done, before + count)  # a file is read again to check it
        progress(f"{'copying' if source else 'downloading'} the models", done, total)

    for parent in {download.path(folder).parent for download in pins.DOWNLOADS}:
        _make_folder(parent)
        for abandoned in parent.glob("tmp*.partial"):
            abandoned.unlink()
    for download in wanted:
        path = download.path(folder)
        if not _take(path, download, path, reached):
            if source:
                _copy(source, download, path, reached)
            else:
                _download(download, path, reached)
        before += download.size
    progress("building the models", total, total)
    from flowseal.model_files import build  # onnx is slow to load

    build.build(folder)
    store.vouch_for_build(folder)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)  # whatever the umask: the worker may run under another uid


@contextlib.contextmanager
def _alone_in(folder: Path, progress: Progress) -> Iterator[None]:
    with (folder / "flowseal.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("waiting for another flowseal to fetch the models", 0, 0)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class _WrongHash(Exception):
    pass


def _take(candidate: Path, download: Download, path: Path, reached: _Reached) -> bool:
    """Copies the candidate into place if it is the pinned file. What is hashed is the copy."""
    if not (os.path.isfile(candidate) and candidate.stat().st_size == download.size):
        return False
    digest = hashlib.sha256()
    with contextlib.suppress(_WrongHash), candidate.open("rb") as old, replacing(path) as new:
        while chunk := old.read(_CHUNK):
            digest.update(chunk)
            new.write(chunk)
            reached(new.tell())
        if digest.hexdigest() != download.sha256:
            raise _WrongHash
    return digest.hexdigest() == download.sha256


def _copy(source: Path, download: Download, path: Path, reached: _Reached) -> None:
    # Size and hash identify a file, so any layout will do, Hugging Face's cache included.
    if _take(download.path(source), download, path, reached):
        return
    for parent, _, names in os.walk(source):
        if any(_take(Path(parent, name), download, path, reached) for name in names):
            return
    raise ModelsUnavailable(
        f"{source} holds no whole copy of {_name(download)} (SHA-256 {download.sha256}). "
        "Run `flowseal models fetch` on a machine with a network, and copy its models folder."
    )


def _download(download: Download, path: Path, reached: _Reached) -> None:
    import huggingface_hub
    from huggingface_hub import constants
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils.logging import set_verbosity
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]
            self.done = 0
            self.update(options.get("initial") or 0)

        def update(self, n: float | None = 1) -> None:
            self.done += int(n or 0)
            reached(min(self.done, download.size))

    def get(**options: Any) -> bool:
        try:
            # With no network this fails at once, where the download would retry for half a minute.
            with contextlib.suppress(HfHubHTTPError):
                url = huggingface_hub.hf_hub_url(download.repo, download.filename)
                huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
            got = huggingface_hub.hf_hub_download(
                download.repo, download.filename, tqdm_class=Bar, **options
            )
        except PermissionError:
            raise
        except Exception as error:  # the library's own kinds, its HTTP client's and Xet's
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
            raise ModelsUnavailable(
                f"Cannot download {_name(download)}: {cause or type(error).__name__}. {store.FIX}"
            ) from None
        return _take(Path(str(got)), download, path, reached)

    if "HF_HUB_VERBOSITY" not in os.environ:
        set_verbosity(logging.ERROR)
    try:
        cached = huggingface_hub.try_to_load_from_cache(download.repo, download.filename)
        if isinstance(cached, str) and _take(Path(cached), download, path, reached):
            return
        taken = get(force_download=isinstance(cached, str))
    except PermissionError:  # Hugging Face's cache is not ours to write
        with tempfile.TemporaryDirectory(dir=path.parent) as cache:
            taken = get(cache_dir=cache)
    if not taken:
        raise ModelsUnavailable(
            f"The download of {_name(download)} does not match its pinned hash, so it was not "
            "used. Try again, upgrade flowseal, or run `flowseal models fetch --from FOLDER`."
        )


def _name(download: Download) -> str:
    return f"{download.repo}/{download.filename}"
