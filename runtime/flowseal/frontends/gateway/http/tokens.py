"""The token that an HTTP client must show. It opens this gateway only, and not the broker."""

import os
import secrets
import tempfile
from pathlib import Path

from flowseal.messages.errors import UsageError

VARIABLE = "FLOWSEAL_HTTP_TOKEN"
_MIN_CHARACTERS = 16


def chosen_token() -> str | None:
    token = os.environ.get(VARIABLE, "").strip()
    plain = token.isascii() and token.isprintable() and " " not in token
    if token and not (plain and len(token) >= _MIN_CHARACTERS):
        raise UsageError(
            f"{VARIABLE} must be {_MIN_CHARACTERS} or more ASCII characters, with no space. "
            "Make one with `openssl rand -hex 32`."
        )
    return token or None


def new_token() -> str:
    return secrets.token_hex(32)


def write_token(token: str, file: Path) -> None:
    """Replaces the file, since somebody may have the old one open or have made it a link."""
    if file.exists() and not file.is_file():
        raise UsageError(f"{file} is not a plain file. Name another with --token-file.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            draft = Path(folder, "token")
            draft.touch(0o600)
            draft.write_text(token + "\n")
            draft.replace(file)
    except OSError as error:
        raise UsageError(
            f"Cannot write {file}: {error.strerror}. Name another with --token-file."
        ) from None
