"""Parses the hosted judge's keys. Each ValueError continues a sentence that starts with the key.

No message quotes the value: a key may have been pasted into it.
"""

import re
from urllib.parse import urlsplit


def base_url(text: str) -> str:
    text = text.strip().rstrip("/")
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or not text.isprintable() or re.search(r"[\s\\]", text):
        raise ValueError('is not an http or https URL. Write it like "http://localhost:11434/v1".')
    if "@" in url.netloc or re.search("[?#]", text):
        raise ValueError("holds a password or a query. Remove it, and give a key in `api_key_env`.")
    return text.removesuffix("/chat/completions")


def key_variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text.strip()):
        raise ValueError('must name the variable that holds the key, like "OPENAI_API_KEY".')
    return text.strip()
