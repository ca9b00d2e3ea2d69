"""Reads a request's query and body in each way that its host might. No I/O."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from urllib.parse import unquote_to_bytes

from flowseal.egress.web.heads import Refused, Request
from flowseal.wire.json import Json, JsonObject, loads

MAX_FIELDS = 10_000

FORM = "application/x-www-form-urlencoded"
PLAIN_CHARSETS = ("utf-8", "utf8", "us-ascii")

_MEDIA = re.compile(r"([\w.+-]+/[\w.+-]+)((?: *; *[\w-]+=(?:[^\s\";,\\]+|\"[^\";\\]*\"))*) *;?")
_PARAMETER = re.compile(r"; *([\w-]+)=(?:\"([^\"]*)\"|([^\s;]+))")
_DISPOSITION = re.compile(
    r'form-data; *name=(?:"([^"\\;%]*)"|([\w.\[\]-]+))(; *filename="[^"\\;]*")?', re.IGNORECASE
)
_LOOKS_LIKE_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")


class Fields(dict[str, Json]):
    """Finds `bcc` under `BCC` or `b_cc` too, as the decoders of Go, .NET and protobuf may."""

    def get(self, key: str, default: Json = None, /) -> Json:
        found = self._spellings.get(loosely(key), ())
        if len(found) > 1:
            raise _unclear("a field that names recipients is spelt in two ways")
        return self[found[0]] if found else default

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for key in self:
            spellings.setdefault(loosely(key), []).append(key)
        return spellings


# JMESPath's functions know an object by the name of its class.
Fields.__name__ = "dict"


def loosely(name: str) -> str:
    return re.sub(r"[\s_.-]", "", _fold(name).partition("\0")[0])


def media_type(value: bytes) -> str:
    """As the most lenient host would read it."""
    return re.split(r"[;,\s]", value.decode("latin-1").lower())[0]


def is_json(media: str) -> bool:
    return media.endswith(("/json", "+json"))


def check_readable(request: Request, charsets: tuple[str, ...] = PLAIN_CHARSETS) -> None:
    """Raises Refused if the host would decode the body into other text than egress sees."""
    if request.header("content-encoding").lower() not in (b"", b"identity"):
        raise _unclear("its body is compressed")
    _parameters(request.header("content-type"), charsets)


def readings(request: Request, body: bytes) -> list[JsonObject]:
    """Each `{body, query}` that a host might act on. Raises Refused."""
    query = _form(request.query)
    found = []
    for content in _contents(request, body):
        found.append({"body": content, "query": query})
        if isinstance(content, dict):
            # Rails, PHP and others pour the query and the body into one set of parameters.
            found.append({"body": Fields(content | query), "query": Fields(query | content)})
    return found


def _contents(request: Request, body: bytes) -> list[Json]:
    if not body:
        return [Fields()]
    check_readable(request)
    media = media_type(request.header("content-type"))
    if is_json(media):
        return [_json(body)]
    if media == "multipart/form-data":
        boundary = _parameters(request.header("content-type")).get("boundary", "")
        return [_grouped(_parts(body, boundary.encode("latin-1")))]
    if media in (FORM, "text/plain", "") and _LOOKS_LIKE_JSON.match(body):
        # Clients mislabel JSON by default, and a host may go by the label or by the content.
        content = _json(body)
        if not isinstance(content, dict):
            raise _unclear("its body is a JSON list under another Content-Type")
        return [content, Fields(content | _grouped(_pairs(body.replace(b";", b"&"))))]
    if media in (FORM, ""):
        return [_form(body)]
    raise _unclear("its body is not JSON, a form or multipart form data")


def _parameters(value: bytes, charsets: tuple[str, ...] = PLAIN_CHARSETS) -> dict[str, str]:
    if not value:
        return {}
    if not (found := _MEDIA.fullmatch(value.decode("latin-1"))):
        raise _unclear("a Content-Type is malformed")
    pairs = [(name.lower(), quoted or bare) for name, quoted, bare in _PARAMETER.findall(found[2])]
    parameters = dict(pairs)
    if len(parameters) < len(pairs) or value.lower().count(b"boundary=") > 1:
        raise _unclear("a Content-Type repeats a parameter")
    if parameters.get("charset", "utf-8").lower() not in charsets:
        raise _unclear("its body is not declared as UTF-8")
    return parameters


def _json(body: bytes) -> Json:
    try:
        # The first pass enforces the limits on size and nesting, but keeps the last of two keys.
        loads(body)
        return json.loads(body.decode("utf-8-sig"), object_pairs_hook=_object)
    except ValueError:
        raise _unclear("its body is not well-formed JSON within the limits") from None


def _object(pairs: list[tuple[str, Json]]) -> Fields:
    if len({_fold(key) for key, _ in pairs}) < len(pairs):
        raise _unclear("a key is repeated, or differs from another only by case")
    return Fields(pairs)


def _fold(name: str) -> str:
    # Going by way of upper case also joins the dotless i to i, as Java does.
    return name.upper().casefold()


def _form(data: bytes) -> Fields:
    if b";" in data:
        raise _unclear("its query or form has a bare `;`, where some hosts start a new field")
    return _grouped(_pairs(data))


def _pairs(data: bytes) -> Iterator[tuple[str, str]]:
    for field in filter(None, _split(data, b"&")):
        name, _, value = field.replace(b"+", b" ").partition(b"=")
        yield _text(unquote_to_bytes(name)), _text(unquote_to_bytes(value))


def _parts(body: bytes, boundary: bytes) -> Iterator[tuple[str, str]]:
    before, *parts = _split(b"\r\n" + body, b"--" + boundary)
    if not boundary or before.strip() or not parts or parts.pop().rstrip(b"\r\n") != b"--":
        raise _unclear("its multipart body does not begin and end with its boundary")
    for part in parts:
        head, blank, content = part.partition(b"\r\n\r\n")
        if not (head.startswith(b"\r\n") and blank and content.endswith(b"\r\n")):
            raise _unclear("a part of its body is malformed")
        yield _part_name(head[2:]), _text(content[:-2])


def _part_name(head: bytes) -> str:
    lines = [line.partition(b":") for line in _split(head, b"\r\n")]
    headers = {name.lower(): value.strip() for name, _, value in lines}
    disposition = _DISPOSITION.fullmatch(_text(headers.get(b"content-disposition", b"")))
    coding = headers.pop(b"content-transfer-encoding", b"binary").lower()
    if (
        disposition is None
        or len({name.lower() for name, _, _ in lines}) < len(lines)
        or re.search(rb"[\r\n]", head.replace(b"\r\n", b""))
        or headers.keys() - {b"content-disposition", b"content-type", b"content-length"}
        or coding not in (b"binary", b"8bit", b"7bit")
        or media_type(headers.get(b"content-type", b"")).startswith("multipart/")
    ):
        raise _unclear("a part of its body has unusual headers")
    if not disposition[3]:
        _parameters(headers.get(b"content-type", b""))
    return disposition[1] or disposition[2] or ""


def _grouped(pairs: Iterable[tuple[str, str]]) -> Fields:
    """A repeated field becomes a list, and `to[]` or `to[0]` counts as `to` as well."""
    groups: dict[str, list[str]] = {}
    for name, value in pairs:
        if name == "_charset_" and value.lower() not in PLAIN_CHARSETS:
            raise _unclear("its body is not declared as UTF-8")
        for key in {name, name.lstrip("[]").partition("[")[0].rstrip("]")}:
            groups.setdefault(key, []).append(value)
    return _object([(key, each if each[1:] else each[0]) for key, each in groups.items()])


def _split(data: bytes, separator: bytes) -> list[bytes]:
    if len(pieces := data.split(separator, MAX_FIELDS + 1)) > MAX_FIELDS + 1:
        raise _unclear(f"it has over {MAX_FIELDS:,} fields")
    return pieces


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _unclear(why: str) -> Refused:
    return Refused(why, "have the tool send plain UTF-8 JSON or form data, naming each field once")
