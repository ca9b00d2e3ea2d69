"""Whether showing some HTML could make a mail service or a browser ask a host for something."""

import re

_ELEMENTS = (
    "a|abbr|address|article|b|big|blockquote|body|br|caption|center|cite|code|col|colgroup|dd|del|"
    "div|dl|dt|em|figcaption|figure|font|footer|h[1-6]|head|header|hr|html|i|img|ins|kbd|li|main|"
    "mark|meta|ol|p|pre|q|s|section|small|span|strike|strong|sub|sup|table|tbody|td|tfoot|th|"
    "thead|title|tr|tt|u|ul"
)
_ATTRIBUTES = (
    "align|alt|bgcolor|border|cellpadding|cellspacing|charset|class|color|colspan|content|dir|"
    "face|height|href|id|lang|name|rel|role|rowspan|scope|size|start|target|title|type|valign|width"
)
# No escape, no at-rule and no function but these, so there is no way to spell `url(`.
_CSS = r"(?:(?:rgba?|hsla?|calc)\(|[\w\s:;#%.,!/*+{{}})-]|{quote})*+"
_STYLE = "\"{}\"|'{}'".format(_CSS.format(quote="'"), _CSS.format(quote='"'))
_SHEET = _CSS.format(quote="['\"]")
_VALUE = r"""(?:"[^"<>]*+"|'[^'<>]*+'|[\w#%.-]++)"""
_INERT = re.compile(
    rf"""<(?:{_ELEMENTS})(?:\s++(?:
        (?:{_ATTRIBUTES})={_VALUE} | style=(?:{_STYLE}) | src=(?=["']cid:){_VALUE}
    ))*+\s*+/?>
    |<style(?:\s++type={_VALUE})?>{_SHEET}</style>""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
# A name that runs into `@` is an address in angle brackets, and no element that a browser knows.
_TAG = re.compile(r"<[A-Za-z](?![\w.+-]*+@[\w.-]++>)")


def fetches(html: str) -> bool:
    """False only if every tag is known to load nothing. A link loads nothing until it is used."""
    return any(not _INERT.match(html, tag.start()) for tag in _TAG.finditer(html))
