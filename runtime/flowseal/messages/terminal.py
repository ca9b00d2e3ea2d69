"""Makes text from tools, agents and outsiders safe to show in a terminal."""

import unicodedata

_CONTROLS = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


def printable(text: str, keep: str = "") -> str:
    """The text with escape sequences, line breaks and direction marks spelled out, bar `keep`."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if c not in keep and unicodedata.category(c) in _CONTROLS else c
        for c in text
    )
