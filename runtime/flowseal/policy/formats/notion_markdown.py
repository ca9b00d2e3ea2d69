"""Notion's enhanced Markdown: what a page shows from other pages, and the tags that reach out."""

import re
from collections import Counter
from collections.abc import Iterator
from uuid import UUID

from flowseal.wire.json import Json

ID = re.compile(r"(?i)(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])")

# What stands between these tags is another page's: its title, or its blocks.
_BORROWING = (
    r"synced_block(?:_reference)?|page|database|mention-(?:page|database|data-source|agent)"
)
_OPENING = re.compile(rf'<({_BORROWING})(?=\s)(?:"[^"<]*+"|[^"<>])*+(?<!/)>')
_CODE = re.compile(r"(`{1,8}|\$\$).*?(?:\1|\Z)|\\.", re.DOTALL)
_TAG = re.compile(
    r"""<([A-Za-z][\w-]*+)
    (?: =\s*+"[^"]*+" | =\s*+'[^']*+' | [^<>\n] | \n\s*+(?=[\w-]++\s*+=|/?>) )*+ >?""",
    re.VERBOSE,
)
# An image in any form but the plain one may get its address from anywhere in the page.
_IMAGE = re.compile(r"!\[[^\[\]\\\n`<]*+\]\([^()\\\n]*+\)|(!\[)")
_VALUE = re.compile(r"""=\s*+("[^"]*+"|'[^']*+'|[^\s>]*+)""")
_NO_ADDRESS = re.compile(r"""["']?(?:[^./:&\\%{"']*+|[\d.]++%?)["']?/?""")
_DATE = re.compile(r'<mention-date(?: (?:start|end|startTime|endTime|timeZone)="[\w:.+/-]*")* ?/?>')
_WEB = re.compile(r"(?i)https?://(?![^/]*notion\.)")
_MEDIA = ("audio", "bookmark", "callout", "embed", "file", "image", "img", "pdf", "video")


def ids_in(text: str) -> list[str]:
    return [str(UUID(found)) for found in ID.findall(text)]


def split(markdown: str, page: str) -> tuple[str, list[Json]]:
    """The page with those tags emptied, and `{text, place}` for each. A place may be unknown."""
    own: list[str] = []
    borrowed: list[Json] = []
    # In code or an equation, a tag is only text that anyone may have chosen.
    code = re.search(r"```|\$\$", markdown)
    done = 0
    for opening, end in _borrowings(markdown, page):
        text, ids = markdown[opening.end() : end], ids_in(opening[0])
        lead = markdown[max(0, opening.start() - 64) : opening.start()].rpartition("\n")[2]
        synced = opening[1].startswith("synced")
        doubtful = (code and code.start() < end) or lead.strip() or _OPENING.search(text)
        # A synced block's address is that of its page, then "#" and its own id.
        places = [] if synced and doubtful else [one for one in ids if one not in ids_in(page)]
        part: dict[str, Json] = {"synced" if synced else "title": text}
        borrowed.append(part | {"place": places[0]} if places else part)
        own.append(markdown[done : opening.end()])
        done = end
    return "".join(own) + markdown[done:], borrowed


def joined(own: str, borrowed: list[Json], page: str) -> str:
    """Undoes `split`."""
    pieces, done = [], 0
    for (_, end), part in zip(_borrowings(own, page), borrowed, strict=True):
        pieces += [own[done:end], part.get("synced", part.get("title"))]
        done = end
    return "".join(pieces) + own[done:]


def _borrowings(markdown: str, page: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each opening tag that names something, and where its closing tag starts."""
    at = 0
    while opening := _OPENING.search(markdown, at):
        at, name, ids = opening.end(), opening[1], ids_in(opening[0])
        is_original = name == "synced_block" and (len(ids) < 2 or ids[0] in ids_in(page))
        if is_original or not (ids or name.startswith("synced")):
            continue
        end = markdown.find(f"</{name}>", at)
        if end < 0 or re.search(rf"<{name}\s", markdown[at:end]):
            raise ValueError("a tag is left open, or is inside another")
        yield opening, end
        at = end


def added_tags(old: str, new: str) -> list[str]:
    """The tags and images that an edit brings in, or may wake by changing what is code."""
    same_code = [m[0] for m in _CODE.finditer(old)] == [m[0] for m in _CODE.finditer(new)]
    after = _tags(new) - _tags(old) if same_code else Counter[str]()
    live = _tags(_CODE.sub(" ", new) if same_code else new)
    return list(after | (live - _tags(_CODE.sub(" ", old))))


def _tags(markdown: str) -> Counter[str]:
    images = list(_IMAGE.finditer(markdown))
    found = Counter(image[0] for image in images if not image[1])
    if any(image[1] for image in images):
        found[f"![{markdown}"] = 1
    return found + Counter(tag[0] for tag in _TAG.finditer(markdown))


def is_fetched(tag: str) -> bool:
    """Whether Notion may ask some host for it. Raises ValueError if it may bring in content."""
    if tag.startswith("!["):
        if not _WEB.match(tag.partition("](")[2]) and re.search(
            r"(?i)notion\.|file:|attachment:|{{", tag
        ):
            raise ValueError("an image that Notion holds")
        return True
    name = re.split(r"[^\w-]", tag[1:], maxsplit=1)[0].lower()
    values = _VALUE.findall(tag)
    if re.fullmatch(rf"{_BORROWING}|mention-user|unknown", name) and values:
        raise ValueError("a reference")
    addresses = [v.strip("\"'") for v in values if ID.search(v) or not _NO_ADDRESS.fullmatch(v)]
    if not addresses or _DATE.fullmatch(tag) or not (name in _MEDIA or tag.endswith(">")):
        return False
    for address in addresses:
        if not _WEB.match(address) and (name in _MEDIA or ID.search(address)):
            raise ValueError("something that Notion holds")
    return True
