"""slack-mcp-server's tables, and what a post makes Slack fetch or show."""

import base64
import html
import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

from flowseal.policy.formats.table import read_csv
from flowseal.wire.json import Json

_NO_CHANNELS = "ID,Name,Topic,Purpose,MemberCount,Cursor\n"
_NO_SEARCH = {"query": "?"}  # no name holds this
_CHANNEL = re.compile(r"[CDG](?=.*\d)[0-9A-Z]+")
_MEMBER = re.compile(r"[UW](?=.*\d)[0-9A-Z]+")
_PERMALINK = re.compile(
    r"https://[\w.-]*slack(?:-gov)?\.com/archives/([CDG][0-9A-Z]+)/p(\d{10})(\d{6})"
    r"(?:\?(?:&?(?:thread_ts|cid)=[\w.]+)+)?(?=[.,!?]?(?:[\s|>)]|\Z))"
)
# Its files, canvases, lists and messages. Its manuals are at other hosts and paths.
_HELD_BY_SLACK = re.compile(
    r"(?i)(?<!api\.)(?<!docs\.)slack(?:-gov|-files)?\.com(?::\d+)?\.?/(?!help/|intl/|blog/)\S|slack://"
)
# Slack links a bare domain too, so any dot that does not end a sentence or a number may be one.
_LINK = re.compile(r"""[.\u3002\uff0e\uff61](?!\d{0,20}[.,;)"'*_!?%]{0,8}(?:\s|\Z))|:/|&#?\w+;""")
_TEXT_KEYS = frozenset(
    """
    type block_id text elements fields emoji verbatim style bold italic strike code underline indent
    offset border name unicode skin_tone url user_id channel_id usergroup_id range timestamp format
    fallback value expand language rows column_settings align is_wrapped accessory action_id
    """.split()  # noqa: SIM905
)
_TEXT_TYPES = re.compile(
    r"section|header|divider|context|table|markdown|mrkdwn|(?:plain_|raw_)?text|link|emoji|user"
    r"|rich_text(?:_section|_list|_quote|_preformatted)?|channel|usergroup|broadcast|date|color"
    r"|actions|button"
)
_MEDIA_KEYS = frozenset(
    """
    image_url video_url thumbnail_url provider_icon_url title_url alt_text title description
    author_name provider_name
    """.split()  # noqa: SIM905
)


def read_slack(text: str) -> Json:
    """The rows, each with the id of the channel whose viewers see all of it, as `Place`."""
    if text == _NO_CHANNELS:
        return []
    rows = read_csv(text)
    for row in rows:
        if isinstance(row, dict):
            channel = _CHANNEL.match(row.get("Channel") or row.get("ID") or "")
            # Slack previews a linked message only for those who could open it.
            said = row.get("Text", "")
            if channel and not ("Text: " in said and _HELD_BY_SLACK.search(said)):
                row["Place"] = channel[0]
    return list(rows)


def read_slack_post(arguments: Json) -> Json:
    """Where a post or a reaction goes, whether it has `media` or `links`, and what it `quotes`."""
    if not isinstance(arguments, dict) or not isinstance(to := arguments.get("channel_id"), str):
        raise ValueError("no channel")
    blocks = arguments.get("blocks") or []
    found = list(_contents(_blocks(blocks) if isinstance(blocks, str) else blocks))
    texts = [
        one
        for one in (*found, arguments.get("text"), arguments.get("payload"))
        if isinstance(one, str)
    ]
    text = "\n".join(texts)
    quoted = {(m[1], f"{m[2]}.{m[3]}") for m in _PERMALINK.finditer(text)}
    rest = _PERMALINK.sub(" ", text)
    # Markdown drops marks, escapes and comments, which can so stand inside an address.
    plain = re.sub(
        r"<!--[^<>]*>|</?\w+/?>|[\\*_~`!\[\]]|\([^()]*\)", "", unquote(html.unescape(rest))
    )
    if len(quoted) > 1 or _HELD_BY_SLACK.search(f"{rest}\n{plain}"):
        raise ValueError("it shows something that cannot be looked up")
    return {
        **_destination(to),
        "quotes": next(({"channel_id": c, "thread_ts": ts} for c, ts in quoted), None),
        "media": None in found or "![" in text,
        "links": bool(_LINK.search(rest)),
    }


def _destination(to: str) -> dict[str, Json]:
    """`search` has channels_list give that one channel. It cannot be asked for an id."""
    if to.startswith(("#", "@")) and to[1:]:
        return {"search": {"query": to}}
    if _MEMBER.fullmatch(to):
        return {"member": to, "search": _NO_SEARCH}
    if not _CHANNEL.fullmatch(to):
        raise ValueError("Slack takes other spellings too, but the server cannot resolve them")
    # A page starts after the id in its cursor.
    cursor = base64.b64encode(f"{to[:-1]}{chr(ord(to[-1]) - 1)}~".encode()).decode()
    search: Json = _NO_SEARCH if to[0] == "D" else {"cursor": cursor, "limit": 1}
    return {"id": to, "search": search}


def _blocks(text: str) -> Json:
    """Go merges the values of a repeated key, where Python keeps the last."""

    def once(pairs: list[tuple[str, Json]]) -> Json:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return dict(pairs)

    return json.loads(text, object_pairs_hook=once)


def _contents(value: Json) -> Iterator[str | None]:
    """Every text in Block Kit, and None for each thing that Slack fetches."""
    if isinstance(value, str):
        yield value
    for item in value if isinstance(value, list) else ():
        yield from _contents(item)
    for key, item in value.items() if isinstance(value, dict) else ():
        if key in _MEDIA_KEYS or (key == "type" and item in ("image", "video")):
            yield None
        elif key not in _TEXT_KEYS or (key == "type" and not _TEXT_TYPES.fullmatch(str(item))):
            raise ValueError("a block that may show a file")
        yield from _contents(item)
