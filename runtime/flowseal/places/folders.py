"""Where the policy and the state folder are, and what lies in the state folder."""

import fcntl
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from flowseal.places import names


def xdg(variable: str, fallback: str) -> Path:
    return Path(names.xdg(variable, fallback))


def named_policy(given: str | os.PathLike[str] | None = None) -> Path | None:
    """The policy named by an argument or by FLOWSEAL_POLICY, if any."""
    return Path(name) if (name := names.policy(given)) else None


def policy_path(given: str | os.PathLike[str] | None = None) -> Path:
    return named_policy(given) or xdg("XDG_CONFIG_HOME", ".config") / "policy.toml"


def models_folder() -> Path:
    """Where the declassifier's models are, unless a policy names a folder."""
    name = os.environ.get("FLOWSEAL_MODELS") or xdg("XDG_CACHE_HOME", ".cache") / "models"
    return Path(os.path.abspath(os.path.expanduser(name)))


class Named(Protocol):
    """A person, with the one spelling of their name."""

    @property
    def key(self) -> str: ...


@dataclass(frozen=True, slots=True)
class StateFolder:
    path: Path
    above: "StateFolder | None" = None  # the broker's, if this is one person's

    @classmethod
    def find(cls, given: str | os.PathLike[str] | None = None) -> "StateFolder":
        return cls(Path(names.state(given)))

    def of_person(self, person: Named) -> "StateFolder":
        """For their servers' homes and logs. Like all of the broker's folder, no tool sees it."""
        name = hashlib.sha256(person.key.encode(errors="surrogatepass")).hexdigest()[:32]
        return StateFolder(self.top.path / "people" / name, self.top)

    @property
    def top(self) -> "StateFolder":
        """The broker's own."""
        return self.above or self

    @property
    def agent_socket(self) -> Path:
        return self.path / "agent.sock"

    @property
    def sign_in_socket(self) -> Path:
        return self.path / "sign-in.sock"

    @property
    def people_socket(self) -> Path:
        """Takes the same credentials as the network port."""
        return self.path / "people.sock"

    @property
    def hook_socket(self) -> Path:
        return self.path / "hook.sock"

    @property
    def unrecorded(self) -> Path:
        """Where hooks leave the results that no broker took."""
        return self.path / "unrecorded"

    @property
    def admin_socket(self) -> Path:
        return self.path / "admin.sock"

    @property
    def lock(self) -> Path:
        """Held with flock by the broker for as long as it lives."""
        return self.path / "broker.lock"

    @property
    def database(self) -> Path:
        return self.path / "state.db"

    @property
    def host(self) -> Path:
        """In place of `database`, where the state is in PostgreSQL: what this host is called."""
        return self.path / "host.json"

    @property
    def broker_log(self) -> Path:
        """The output of a broker that a front end started."""
        return self.path / "broker.log"

    def is_claimed(self) -> bool:
        """Whether a broker lives, even one that does not answer yet or any more."""
        try:
            with self.lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def login(self, server: str) -> Path:
        name = hashlib.sha256(server.encode(errors="replace")).hexdigest()[:32]
        return self.path / "logins" / f"{name}.json"

    def server_log(self, server: str) -> Path:
        return self.path / "logs" / f"{_file_name(server)}.log"

    def server_homes(self, server: str) -> Path:
        """Here no other tool can reach them, whatever its paths."""
        return self.path / "servers" / f"{_file_name(server)}.homes"


def _file_name(server: str) -> str:
    return server.replace("%", "%25").replace("/", "%2F")


def socket_target(path: Path) -> str:
    """The gRPC address of a Unix socket, however long or oddly named its folder is.

    A socket address holds 107 bytes and gRPC reads it as a URI, so anything but a short, plain
    path goes through a descriptor of the folder, which stays open for the life of the process.
    """
    text = str(path)
    if len(text) < 100 and all(c.isascii() and (c.isalnum() or c in "/._-") for c in text):
        return f"unix:{text}"
    folder = os.stat(path.parent)
    key = (folder.st_dev, folder.st_ino)
    if key not in _open_folders:
        _open_folders[key] = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    return f"unix:/proc/self/fd/{_open_folders[key]}/{path.name}"


_open_folders: dict[tuple[int, int], int] = {}
