"""Picks the passwords, keys and tokens out of a record, to be matched exactly on the way out.

Patterns and randomness only choose the candidates, so a wrong choice costs one word.
"""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from flowseal.declassify import decoding
from flowseal.declassify.rarity import bits, english
from flowseal.declassify.secrets.naming import HINT, naming
from flowseal.declassify.secrets.values import is_random, named, unnamed
from flowseal.declassify.shared.characters import plain, words

Kind = Literal["source", "settings", "log", "prose"]

_SCOPE = 4096  # characters on either side

_NO_PICTURES = re.compile("[^\U0001f300-\U0001faff]+")
_KEY = re.compile(r"[\w.-]{0,60}")
# What may stand between a key and its value.
_LINK = re.compile(
    r"""(?P<pair>(?:["']|</\w+>)?,?\s++[<"']?(?i:value|string)["']? ?[:=>] *)"""
    r"""|(?P<tag>["']?>(?!=)\s*+(?:<!\[CDATA\[)?)"""
    r"""|(?:\ (?:number|no\.?|word|name|for|to|of|the|my|our)(?:\ [A-Za-z]{1,12})??){0,3}"""
    r"""(?:(?P<sign>["'*`\]]{0,2}(?:\ ?:\ ?[\w&]+(?=\ =))?"""
    r"""[ \t]*(?:=>|:=|[=:])(?!=)(?:\*\*)?[ \t]*)"""
    r"""|(?P<verb>\ (?:is:?|was)\ ))"""
    r"""|(?P<argument>(?:["'],\s*|["')\]]*\ (?:\|\||\?\?|or)\ |\()(?=["']))"""
    r"""|(?P<item>\n[ \t]*+(?:-|args:)\ )|(?P<space>[ \t]++\#?)"""
)
_VALUE = re.compile(
    r"""[bru@]?("{3}|'{3}|["'`])(?P<quoted>(?:\\.|(?!\1)[^\\]){0,8192}+)\1"""
    r"""|["']?(?P<bare>\S{0,4096}+[^\n]{0,200})"""
)
_WORD = re.compile(r"""(?:(?!&\w+=|;\w[\w ]*=|["'],|</)\S)*""")
_CALL = re.compile(r"""[\w.]+(?:\((?:.*\)|["']|$)|\[["']).*""")
_OPENS_A_LINE = re.compile(r"[\s#*>-]*(?:export |ENV )?")
_BLOCK = re.compile(r"[|>]?[+-]?\n((?:[ \t]*+(?<=[ \t])[^\n]{1,4096}(?:\n|$)){1,100})")
_PLURAL = re.compile(r"(?i)(?:passwords|secrets|stringData)$")

_IN_URL = re.compile(r"://[^\s/:@]{0,64}:([^\s/]{1,128})@|:([^\s:]{1,128})@(?:tcp|unix)\(")
# Each has a word without which it is not searched for.
_BY_PLACE = [
    (word, re.compile(rf"""{before}(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"'-][^\s"']*))""", re.M))
    for word, before in (
        ("Bearer ", r"Bearer (?=\S{12})(?=.[a-z]*[A-Z0-9])"),
        ("uthorization", r"""uthorization["']?: ["']?[A-Za-z]+ (?=\S{6})(?![a-z]+\b)"""),
        ("IDENTIFIED", r"IDENTIFIED (?:WITH \w+ )?BY "),
        ("identified by", r"identified by (?=')"),
        (" -p", r"(?:mysql|mariadb)[^\n|;&]{0,120}? -p"),
        (" -p", r"(?:sshpass|login|mongo\w*)(?: [^\n|;&]{0,120}?)? -p ?(?![\d:]+\s)"),
        (" -P", r"(?:zip|sqlcmd)(?: [^\n|;&]{0,120}?)? -P ?"),
        ("redis-cli", r"redis-cli(?: [^\n|;&]{0,120}?)? -a "),
        ("-u", r""" (?:-u ?|--user[ =])["']?[A-Za-z][\w.@-]{0,64}:"""),
        ("machine ", r"machine \S{1,253}\s+(?:login \S{1,128}\s+)?password "),  # .netrc
        (":", r"^[\w.*-]{1,253}:(?:\d{4,5}|\*):[\w*-]+:[A-Za-z*][\w.@-]*:(?!.*:.*:)"),  # .pgpass
        ("(", r"""(?:[Ll]ogin|[Aa]uth|Credentials?)=?\(["'][^"'\n]{1,64}["'], ?(?=["'])"""),
    )
]
_HOLDS_MORE = re.compile("=|: | -|://.*@|Bearer ")  # a cell with a setting, a command or a URL
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----((?:[\w+/=\s]|\\n){40,16384})")
_RANDOM = re.compile(r"(?<![\w+/-])[\w+/-]{20,}+", re.ASCII)
_SETTING = re.compile(
    r"""^[ \t-]*+(?:export |declare -x |ENV )?([A-Za-z_][\w.-]{0,60}+)( ?= ?|: )"""
    r"""(["']?)(\S[^\n]{3,511}?)["']?(?: +\#[^\n]*)?$""",
    re.MULTILINE,
)


def found_in(text: str, kind: Kind) -> Iterator[str]:
    """Those that a key or a place names come first."""
    if not text.isascii():
        text = _NO_PICTURES.sub(lambda part: plain(part[0]), text)
    yield from after_keys(text, kind)
    for word, pattern in _BY_PLACE:
        for found in pattern.findall(text) if word in text else ():
            yield from named("".join(found))
    for body in _PRIVATE_KEY.findall(text):
        yield "".join(body.replace("\\n", " ").split())
    for key, sign, quote, value in _SETTING.findall(text) if kind != "source" else ():
        if naming(key) != "password":
            # `NAME = "value"` is a program's constant.
            is_bare = kind == "settings" and sign != ": " and not quote and value[0].isalnum()
            is_variable = is_bare or (sign == "=" and (key.isupper() or kind == "settings"))
            yield from unnamed(value, key, is_variable=is_variable)
    if kind != "prose":  # where every unguessable word is a needle already
        yield from filter(is_random, dict.fromkeys(_RANDOM.findall(text)))


def after_keys(text: str, kind: Kind) -> Iterator[str]:
    """The values that the text itself calls a password, a PIN or the like. It is in ASCII."""
    done = 0
    taken: Counter[str] = Counter()  # where the last value ends; one of another kind may be in it
    for hint in HINT.finditer(text.lower().replace("w0r", "wor")):
        if (at := hint.start()) < done:
            continue
        start = at - len(_run(_KEY, text[max(at - 60, 0) : at][::-1]))
        key = text[start:at] + _run(_KEY, text[at : at + 60]).rstrip(".")
        done = start + len(key)
        key = last if (last := key.rpartition(".")[2]).isupper() else key
        is_plural = bool(_PLURAL.search(key))
        if start < taken[naming(key)] or (not is_plural and naming(key) in ("", "description")):
            continue
        if (link := _LINK.match(text, done)) and (value := _VALUE.match(text, link.end())):
            before = text[max(start - 80, 0) : start].rpartition("\n")[2]
            block = _BLOCK.match(text, link.end()) if link["sign"] else None
            if block and (is_plural or value["bare"]):
                yield from _indented(block[1], len(before))
            elif not is_plural:
                for one in _values(before, key, link, value, kind):
                    taken[naming(key)] = max(taken[naming(key)], link.end() + len(one))
                    is_a_name = kind in ("source", "prose") and not key.isupper()
                    yield from named(one, key, may_be_a_name=is_a_name)
    for found in _IN_URL.findall(text) if "@" in text else ():
        for spelled in ("".join(found), *decoding.unescaped("".join(found))):
            yield from named(spelled)


def _run(pattern: re.Pattern[str], text: str) -> str:
    return found[0] if (found := pattern.match(text)) else ""


def _values(
    before: str, key: str, link: re.Match[str], value: re.Match[str], kind: Kind
) -> Iterator[str]:
    """`before` is what the line has before the key."""
    is_flag, is_password = key.startswith("--"), naming(key) == "password"
    is_a_word = key.lower() in english()
    if naming(key) == "number" and kind != "prose" and not (key.isupper() and kind == "settings"):
        return
    if key.lower() == "pass" and link[0] == ": " and (key.isupper() or before[-2:-1].isalpha()):
        return  # as tests do
    if link["item"] and not is_flag:
        return
    if link["argument"] and not (
        is_flag or key.isupper() or re.search(r"\b(?:set|with)[A-Z_]", key)
    ):
        return
    if link["tag"] and not (before.endswith(("<", '"', "'")) and (is_password or is_a_word)):
        return
    if (quoted := value["quoted"]) is not None:
        is_listed = link["argument"] and re.fullmatch(r"--.*|[A-Z]+_[A-Z_]+", quoted)
        is_a_verb = key.lower() == "pass" and not _OPENS_A_LINE.fullmatch(before)
        is_mentioned = link["space"] and (before.endswith(value[1]) or is_a_verb or not is_password)
        if not (is_listed or is_mentioned or ("\n" in quoted and kind == "source")):
            yield from (quoted, *decoding.unescaped(quoted))
        return
    rest = value["bare"]
    if link["tag"] or link[0].endswith(">"):
        yield html.unescape(re.split(r"<|\]\]>", rest)[0]) if "<" in rest else ""
    elif not (link["sign"] and link[0].endswith(" ") and rest.startswith("# ")):
        yield from _bare(before, key, link, rest, kind)


def _bare(before: str, key: str, link: re.Match[str], rest: str, kind: Kind) -> Iterator[str]:
    """An unquoted value may end with its word, or with its line."""
    line = re.split(" [#;]", rest)[0].strip()
    word = _run(_WORD, line)
    after, word = line[len(word) :], word.rstrip(",;.\"'")
    is_variable = key.isupper() and link[0] == "="
    is_exact = link[0] in ("=", ":") or key.startswith("--")
    if kind == "source" and not (is_variable or key.startswith("--") or link["space"]):
        # A bare word is a variable, unless it is a number or nothing else uses it.
        text = link.string[max(link.start() - _SCOPE, 0) : link.end() + _SCOPE]
        is_alone = link[0] == " = " and line.isalnum() and text.count(word) == 1
        if naming(key) == "password" and len(word) > 3 and (word.isdigit() or is_alone):
            yield word
        return
    if (_CALL.fullmatch(line) and not is_variable) or re.match("<.*>|{{", line):
        return
    opens_a_line = bool(_OPENS_A_LINE.fullmatch(before))
    if (link["verb"] or link["space"]) and not key.startswith("--"):
        if link["space"] and opens_a_line and not after and key.lower() not in english():
            yield from [word] * (naming(key) == "password")
        elif _is_said_to_be_one(key, word, after, has_a_verb=bool(link["verb"])):
            yield word
        return
    if opens_a_line and after.startswith(" ") and "=" not in after and naming(key) == "password":
        yield line
    goes_on = after.startswith(" ") and word.lower() in english() and not re.search("=|: ", after)
    is_a_command = is_exact and not all(one in english() for one in after.lower().split())
    if not goes_on or is_a_command or (key.startswith("--") and not opens_a_line):
        yield word


def _is_said_to_be_one(key: str, word: str, after: str, *, has_a_verb: bool) -> bool:
    """In a sentence, where most words that follow "password" are no password."""
    said = words(word)
    if any(map(str.isdigit, said)):
        return len("".join(said)) >= 4 and sum(map(bits, said)) > 8
    if not has_a_verb or naming(key) != "password" or word.endswith(("ed", "ly", "able")):
        return False
    return len(word) > 4 and bits("".join(said)) >= (16 if after else 14)


def _indented(block: str, margin: int) -> Iterator[str]:
    """The values in a YAML block that stands further in than its key."""
    for line in block.splitlines():
        if len(line) - len(line.lstrip()) <= margin:
            return
        key, _, value = line.lstrip(" \t-").rpartition(": ")
        if naming(key) != "description" and not value.endswith(":"):
            yield from named(value.strip("\"'"), may_be_a_name=True)


def in_columns(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Under a heading that names a secret, as the value beside such a name, or inside a cell."""
    for place, column in enumerate(columns):
        if naming(column) in ("password", "perhaps"):
            for cell in dict.fromkeys(row[place] for row in rows):
                yield from named(cell, column, may_be_a_name=naming(column) == "perhaps")
        elif place and (column.lower() == "value" or list(columns) == ["", ""]):
            for row in rows:
                if naming(row[place - 1]) in ("password", "perhaps"):
                    yield from named(row[place], row[place - 1])
    cells = (cell for row in rows for cell in row if len(cell) > 7 and _HOLDS_MORE.search(cell))
    yield from found_in("\n".join(dict.fromkeys(cells)), "prose")
