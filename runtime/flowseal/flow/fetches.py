"""Who may hear a fetch that a client makes for itself (flow rule 3).

Nothing holds such a fetch to its host. So every host that some parser could find in the URL is
audience, and so is every host that the URL names further on, to which it may be redirected.
"""

import re
from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote, urlsplit

from flowseal.flow.hosts import canonical_host
from flowseal.flow.parties import ANYONE, Host, Parties, Party

MOST_URLS = 100  # with more, anyone may hear

_START = re.compile(r"(?i)(?P<value>=)?(?:(?P<scheme>https?):[/\\]+|(?<==)//)")
_AUTHORITY = re.compile(r"(?i)(?:(?!https?:[/\\])[^/?#]){0,2000}")
_IGNORED = str.maketrans("", "", "\t\r\n")  # by browsers' parsers


def hearers_of(text: str) -> Parties:
    """For a URL, or text that holds some. A bare `example.org/page` is taken as https."""
    if not re.search(r"(?i)(?<![^\s(<\[\"'`])https?:[/\\]", text):
        text = f"https://{text.strip()}"
    forms = {text, unquote(text), unquote(unquote(text))}
    return frozenset(host for form in forms for host in _hosts_in(form)) or frozenset({ANYONE})


def _hosts_in(text: str) -> Iterator[Party]:
    starts = list(islice(_START.finditer(text), MOST_URLS + 1))
    if len(starts) > MOST_URLS:
        yield ANYONE
    for start in starts:
        found = _AUTHORITY.match(text, start.end())
        whole = found[0] if found else ""
        if len(whole) == 2000 and not re.search(r"\s", whole):
            yield ANYONE
        whole = whole.partition("&")[0] if text[start.start()] in "=/" else whole
        for authority in (whole, whole.partition("\\")[0]):
            for reading in (*authority.split()[:1], authority.translate(_IGNORED)):
                words = reading.rpartition("@")[2].partition("\\")[0].split()
                yield _host(words[0] if words else "", (start["scheme"] or "").lower())


def _host(authority: str, scheme: str) -> Party:
    try:
        parts = urlsplit("//" + unquote(authority).rstrip(".,;:!)>\"'`"))
        port = parts.port or (80 if scheme == "http" else 443)
        return Host(canonical_host(parts.hostname or ""), port)
    except ValueError:
        return ANYONE
