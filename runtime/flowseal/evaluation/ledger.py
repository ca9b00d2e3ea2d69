"""The file of finished runs, one JSON object a line, from which an evaluation resumes."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from flowseal.evaluation.runs import Result
from flowseal.messages.errors import UsageError


class Ledger:
    def __init__(self, path: Path, resume: bool) -> None:
        self.path = path
        self._results: dict[str, Result] = {}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b")
        except OSError as error:
            raise UsageError(
                f"Cannot write {path}: {error.strerror}. Choose another folder with --out."
            ) from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise UsageError(
                f"Another evaluation is writing {path}. Wait, or choose another folder with --out."
            ) from None
        if not resume:
            self._file.truncate(0)
        self._file.seek(0)
        for line in self._file:
            # A line that an interruption cut short is a run to play again.
            with suppress(ValidationError):
                result = Result.model_validate_json(line)
                self._results[result.key] = result
            if not line.endswith(b"\n"):
                self._file.write(b"\n")
                break

    def has_scored(self, key: str) -> bool:
        return key in self._results and self._results[key].score is not None

    def result(self, key: str) -> Result:
        return self._results[key]

    def add(self, result: Result) -> None:
        self._results[result.key] = result
        self._file.seek(0, os.SEEK_END)
        self._file.write(result.model_dump_json().encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()
