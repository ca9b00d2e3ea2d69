"""Writes the lock beside the policy."""

import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from flowseal.places.locks import FORMAT, lock_path, read_locks
from flowseal.places.packages import Package


def save_locks(policy: Path, packages: Iterable[Package], warn: Callable[[str], None]) -> None:
    """Keeps these packages' locks and no others. Of two equal packages, the later one's."""
    path = lock_path(policy)
    locks = {one.key: lock for one in packages if (lock := one.lock or one.installed_lock())}
    try:
        if locks == read_locks(path):
            return
        entries = {key: json.loads(lock) for key, lock in locks.items()}
        text = json.dumps({"version": FORMAT, "packages": entries}, indent=1, sort_keys=True)
        with tempfile.TemporaryDirectory(prefix=".locking-", dir=path.resolve().parent) as aside:
            (new := Path(aside, path.name)).write_text(f"{text}\n")
            new.chmod(0o644)
            new.replace(path.resolve())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        warn(f"{path} cannot be saved ({cause}), so nothing new is locked.")
