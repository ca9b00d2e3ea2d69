"""Reads the lock: the version and hashes of all that each of a policy's packages brings."""

import json
from pathlib import Path

FORMAT = 1
MAX_BYTES = 64 << 20


def lock_path(policy: Path) -> Path:
    return policy.with_name(f"{policy.name.removesuffix('.toml')}.lock")


def spelled(lock: object) -> str:
    """Equal locks have equal texts."""
    return json.dumps(lock, sort_keys=True, separators=(",", ":"))


def read_locks(path: Path) -> dict[str, str]:
    """By `Package.key`. The ValueError continues a sentence that starts with the path."""
    try:
        if not path.is_file():
            return {}
        with path.open("rb") as file:
            data = file.read(MAX_BYTES)
        if not data.strip():
            return {}
        if (document := json.loads(data))["version"] != FORMAT:
            raise ValueError
        return {key: spelled(dict(lock)) for key, lock in document["packages"].items()}
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}. Correct that.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(
            "is not a lock that this flowseal reads. Restore it, or remove it and run "
            "`flowseal install`."
        ) from None
