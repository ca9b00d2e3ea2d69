"""Where a model is. Kept apart from the SDK, which is slow to import."""

import os
from urllib.parse import urlsplit

from flowseal.messages.errors import UsageError

DEFAULT_URL = "https://api.openai.com/v1"


def base_url(given: str | None) -> str:
    url = (given or os.environ.get("OPENAI_BASE_URL", "")).strip() or DEFAULT_URL
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise UsageError(
            "The model's base URL must look like http://localhost:11434/v1. "
            "Check --base-url or OPENAI_BASE_URL."
        )
    return url


def api_key(given: str | None, url: str) -> str:
    """Empty for an endpoint that needs none."""
    key = (os.environ.get("OPENAI_API_KEY", "") if given is None else given).strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("OPENAI_API_KEY holds a character that no key has. Set it again.")
    if not key and urlsplit(url).hostname == urlsplit(DEFAULT_URL).hostname:
        raise UsageError("Set OPENAI_API_KEY, or name another endpoint with --base-url.")
    return key
