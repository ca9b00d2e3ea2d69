"""A remote server's login, as a private file in the state folder, which no sandbox sees."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

_MARGIN_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Login:
    """`id` is new at each login, and stays when its tokens are renewed."""

    id: str
    url: str = field(repr=False)
    access_token: str = field(repr=False)
    refresh_token: str | None = field(repr=False)
    client_secret: str | None = field(repr=False)
    issued_at: float
    expires_at: float | None
    grant: dict[str, Any] = field(repr=False)  # the endpoints, client, resource and scopes

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at

    @property
    def is_due(self) -> bool:
        if self.expires_at is None:
            return False
        margin = min(_MARGIN_SECONDS, (self.expires_at - self.issued_at) / 2)
        return time.time() >= self.expires_at - margin


@dataclass(frozen=True, slots=True)
class LoginFile:
    """A login that was made for another URL counts as none, and so does a damaged one."""

    path: Path
    url: str = field(repr=False)

    def read(self) -> Login | None:
        try:
            login = Login(**json.loads(self.path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return login if login.url == self.url else None

    def write(self, login: Login) -> None:
        """While it is locked. A refresh token may work only once, so this reaches the disk."""
        new = self.path.with_suffix(".new")
        with open(new, "w", opener=_private) as file:
            json.dump(asdict(login), file)
            file.flush()
            os.fsync(file.fileno())
        new.replace(self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(self.path.with_suffix(".lock"), "a", opener=_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
