"""Who else sees a mail: those who share its folder, and hosts that its HTML loads from."""

import re

from flowseal.wire.json import Json

# What servers call the namespaces of shared folders, and of other people's.
_NOT_PERSONAL = re.compile(
    r"(?i)[#~/]|(?:shared|public|other users|users?)(?: (?:mail)?(?:folders|boxes))?(?:[/.\\]|\Z)"
)
_TAGS = (
    "a|b|blockquote|body|br|caption|center|code|dd|del|div|dl|dt|em|font|h[1-6]|head|hr|html|i|li"
    "|ol|p|pre|s|small|span|strong|sub|sup|table|tbody|td|tfoot|th|thead|title|tr|u|ul"
)
_ATTRIBUTES = (
    "align|bgcolor|border|cellpadding|cellspacing|class|color|colspan|dir|face|height|href|id|lang"
    "|rel|rowspan|size|target|title|valign|width"
)
_STYLE = r"(?:(?:rgba?|hsla?)\(|[^<>\"(\\&@{])*+"
_LOADS_NOTHING = re.compile(
    rf"""</?(?:{_TAGS})(?:\s++(?:
        (?:{_ATTRIBUTES})=(?:"[^"<>]*+"|'[^'<>]*+'|[\w#%]++)
        | style=(?:"{_STYLE}"|'[\w\s:;#%.,-]*+')
    ))*+\s*+/?>
    | <style>[^<(\\&@]*+</style> | <!doctype\ html> | <meta\ charset="[\w-]*+"\ ?/?>""",
    re.IGNORECASE | re.VERBOSE,
)


def read_folders(names: Json) -> Json:
    """The places that decide who sees these folders: each, and those above it."""
    places: list[Json] = []
    for name in names if isinstance(names, list) else [names]:
        if not isinstance(name, str) or len(name) > 1024:
            raise ValueError("not a folder's name")
        name = re.sub(r"(?i)^inbox\b", "INBOX", name)
        places += [name, *(name[: part.start()] for part in re.finditer(r"(?<=.)[/.\\]", name))]
        if _NOT_PERSONAL.match(name.lstrip()):
            places.append("shared-folders")
    return places


def read_html(text: str) -> Json:
    """`loads` is false only if every tag is known to show without asking any host."""
    return {"loads": bool(re.search(r"<[A-Za-z!?/]", _LOADS_NOTHING.sub(" ", text)))}
