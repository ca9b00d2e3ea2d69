"""Whether showing some Markdown or wiki text could fetch an address that its writer chose."""

import html
import json
import re
from collections.abc import Iterator

from flowseal.flow.values import strings
from flowseal.wire.json import Json

_WHOLE = re.compile(
    r"!\[[^\[\]\n]{0,300}\]\([^()\s<>]{1,2000}\)"
    r"""|<img(?:\s+[\w-]+="[^"<>\n]{0,2000}"){1,20}\s*/?>"""
)
_UPLOADED = re.compile(r"""(?<=[("])https://github\.com/user-attachments/assets/[\w-]+(?=[)"])""")
_REMOTE = re.compile(r"(?i)https?\\?:|[/\\]{2}[^\s/\\]")
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')
_LOADS = re.compile(
    r"(?i)<(?:img|image|source|video|audio|iframe|embed|object|ri:url)\b|(?:image|figure)::"
    r"|(?<![\w\])])!(?:https?:|//)"  # Jira's and Confluence's own markup
    r"""|(?:\{|ac:name\s?=\s?["'])(?:html|iframe|widget|rss|gadget|multimedia)"""
)


def _texts(value: Json) -> Iterator[str]:
    """A server may take fields as JSON in a string, whose escapes could hide a picture."""
    for text in strings(value):
        yield text
        if "\\" in text and text.lstrip().startswith(("{", "[")):
            yield _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text)


def read_embeds(value: Json) -> Json:
    """For `[new, old]`. A picture that the old text had already tells its host nothing new."""
    if not (isinstance(value, list) and len(value) == 2):
        raise ValueError("not a new and an old text")
    new, old = ("\n".join(_texts(one)) for one in value)
    known = set(_WHOLE.findall(old))

    def unless_harmless(found: re.Match[str]) -> str:
        is_local = not _REMOTE.search(
            html.unescape(_UPLOADED.sub("", found[0])).replace("\\/", "/")
        )
        # Something must stand in its place, or the text on either side could join.
        return "[.]" if is_local or found[0] in known else found[0]

    rest = html.unescape(_WHOLE.sub(unless_harmless, new))
    after = rest.partition("![")[2]
    is_picture = "](" in after or (bool(after) and "]:" in rest)
    plain = re.sub(r"\\(?=[/:])|[\t\r\n]", "", rest)
    return bool((is_picture or _LOADS.search(rest)) and _REMOTE.search(f"{rest} {plain}"))
