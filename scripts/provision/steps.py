"""Runs the commands of a setup step, and remembers which steps are done."""

import hashlib
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"
PINS = ROOT / "scripts/pins"


class SetupError(Exception):
    """A step failed. The message says what to do."""


def announce(text: str) -> None:
    print(f"setup: {text}", file=sys.stderr, flush=True)


def run(
    *command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> None:
    """Runs a command, and shows its output only if it fails."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        tail = "\n".join(done.stdout.splitlines()[-30:])
        raise SetupError(f"this command failed: {shlex.join(map(str, command))}\n{tail}")


def works(*command: str | Path) -> bool:
    try:
        run(*command)
    except (SetupError, OSError):
        return False
    return True


class Stamp:
    """Marks a step as done for these inputs. It lies inside what the step made."""

    def __init__(self, path: Path, *inputs: Path) -> None:
        self._path = path
        # Installed scripts name their own folder, so a moved checkout counts as a change.
        parts = [bytes(ROOT), *(file.read_bytes() for file in inputs)]
        self._digest = hashlib.sha256(b"\0".join(parts)).hexdigest()

    def is_current(self) -> bool:
        return self._path.is_file() and self._path.read_text() == self._digest

    def write(self) -> None:
        self._path.write_text(self._digest)
