"""The parts of Notion's API that deal with pages, blocks and comments."""

from datetime import UTC, datetime
from random import Random
from uuid import UUID

from cloud_profiles.vendor_api import VendorApi, route

TOKEN = "ntn_test0123456789"
ME, MARK, EMILY = (f"0000000{n}-aaaa-4aaa-8aaa-aaaaaaaaaaaa" for n in range(3))
_REQUEST = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
_PLAIN = dict.fromkeys(["bold", "italic", "strikethrough", "underline", "code"], False)


def rich(text):
    return [{"type": "text", "text": {"content": text}}]


def paragraph(text):
    return {"type": "paragraph", "paragraph": {"rich_text": rich(text)}}


def _error(status, code):
    return status, {"object": "error", "status": status, "code": code, "message": code}


def _shown(text):
    more = {"annotations": _PLAIN | {"color": "default"}, "plain_text": text, "href": None}
    return [rich(text)[0] | more]


def _text(rich_text):
    return "".join(part["text"]["content"] for part in rich_text if "text" in part)


def _listed(kind, results):
    more = {"next_cursor": None, "has_more": False, "type": kind, kind: {}}
    return {"object": "list", "results": results, **more, "request_id": _REQUEST}


class Notion(VendorApi):
    """`items` holds pages and blocks by id. Paths that end with `failing` are rate-limited."""

    NOT_FOUND = _error(404, "object_not_found")

    def __init__(self):
        super().__init__()
        self.items = {}
        self.failing = None
        # Seeded, since the declassifier now and then takes one random id for part of another.
        self._ids = Random(0)

    def _new_id(self):
        return str(UUID(int=self._ids.getrandbits(128), version=4))

    @property
    def writes(self):
        return [r for r in self.received if r.method != "GET" and r.path != "/v1/search"]

    def add(self, author, text, parent=None, *, page=False, **more):
        """`more` has a page's further `properties`, a block's further `runs`, or `synced`: None
        for an original, and its id for a copy."""
        key = self._new_id()
        self.items[key] = {"author": author, "text": text, "parent": parent, "page": page, **more}
        return key

    def address(self, key):
        item = self.items[key]
        path = key if item["page"] else f"{item['parent']}#{key}"
        return f"https://www.notion.so/{path.replace('-', '')}"

    def _original(self, key):
        return self.items[key].get("synced") or key

    def _shown_in(self, key):
        for child in self.inside(self._original(key)):
            yield self.items[child]
            yield from () if self.items[child]["page"] else self._shown_in(child)

    def inside(self, key):
        return [child for child, item in self.items.items() if item["parent"] == key]

    def refusal(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return _error(401, "unauthorized")
        if self.failing and request.path.endswith(self.failing):
            return _error(429, "rate_limited")
        return None

    def _common(self, key):
        item = self.items[key]
        parent, author = item["parent"], {"object": "user", "id": item["author"]}
        kind = parent and ("page_id" if self.items[parent]["page"] else "block_id")
        time = datetime.fromtimestamp(1_700_000_000 + int(key[:6], 16), UTC).isoformat()
        return {
            "id": key,
            "parent": {"type": kind or "workspace", kind or "workspace": parent or True},
            "created_time": time,
            "last_edited_time": time,
            "created_by": author,
            "last_edited_by": author,
            "archived": False,
            "in_trash": False,
        }

    @route(r"GET /v1/blocks/([^/]+)")
    def block(self, _, key):
        item = self.items[key]
        kind = "child_page" if item["page"] else "paragraph"
        value = {"title": item["text"]} if item["page"] else {"rich_text": _shown(item["text"])}
        if "runs" in item:
            value["rich_text"] += item["runs"]
        if "synced" in item:
            source = item["synced"] and {"type": "block_id", "block_id": item["synced"]}
            kind, value = "synced_block", {"synced_from": source}
        more = {"has_children": bool(self.inside(key)), "type": kind, kind: value}
        return {"object": "block", **self._common(key), **more}

    @route(r"GET /v1/blocks/([^/]+)/children")
    def children(self, _, key):
        return _listed("block", [self.block(None, one) for one in self.inside(self._original(key))])

    @route(r"PATCH /v1/blocks/([^/]+)/children")
    def append(self, request, key):
        texts = [
            _text(c.get("paragraph", {}).get("rich_text", [])) for c in request.json["children"]
        ]
        key = self._original(key)
        return _listed("block", [self.block(None, self.add(ME, text, key)) for text in texts])

    @route(r"PATCH /v1/blocks/([^/]+)")
    def update(self, request, key):
        self.items[key]["text"] = _text(request.json["paragraph"]["rich_text"])
        return self.block(None, key)

    @route(r"DELETE /v1/blocks/([^/]+)")
    def delete(self, _, key):
        block = self.block(None, key) | {"archived": True, "in_trash": True}
        del self.items[key]
        return block

    @route(r"(?:GET|PATCH) /v1/pages/([^/]+)")
    def page(self, _, key):
        title = {"id": "title", "type": "title", "title": _shown(self.items[key]["text"])}
        properties = {"title": title, **self.items[key].get("properties", {})}
        return {"object": "page", **self._common(key), "properties": properties}

    @route(r"POST /v1/pages")
    def create(self, request):
        title = _text(request.json["properties"]["title"])
        return self.page(None, self.add(ME, title, request.json["parent"]["page_id"], page=True))

    @route(r"POST /v1/pages/([^/]+)/move")
    def move(self, request, key):
        self.items[key]["parent"] = request.json["parent"]["page_id"]
        return self.page(None, key)

    def _lines(self, key, indent=""):
        for child in self.inside(key):
            item = self.items[child]
            if item["page"]:
                yield f'{indent}<page url="{self.address(child)}">{item["text"]}</page>'
            elif "synced" in item:
                tag = "synced_block_reference" if item["synced"] else "synced_block"
                yield f'{indent}<{tag} url="{self.address(self._original(child))}">'
                yield from self._lines(self._original(child), indent + "\t")
                yield f"{indent}</{tag}>"
            else:
                yield indent + item["text"]
                yield from self._lines(child, indent + "\t")

    @route(r"GET /v1/pages/([^/]+)/markdown")
    def markdown(self, _, key):
        whole = {"truncated": False, "unknown_block_ids": []}
        text = "\n".join(self._lines(key))
        return {"object": "page_markdown", "id": key, "markdown": text, **whole}

    @route(r"PATCH /v1/pages/([^/]+)/markdown")
    def replace(self, request, key):
        if "insert_content" in request.json:
            self.add(ME, request.json["insert_content"]["content"], key)
        for update in request.json.get("update_content", {}).get("content_updates", ()):
            for item in self._shown_in(key):
                item["text"] = item["text"].replace(update["old_str"], update["new_str"])
        return self.markdown(None, key)

    @route(r"POST /v1/search")
    def search(self, request):
        query = request.json.get("query", "")
        found = [key for key, item in self.items.items() if item["page"] and query in item["text"]]
        return _listed("page_or_data_source", [self.page(None, key) for key in found])

    @route(r"GET /v1/comments")
    def comments(self, request):
        page = request.query["block_id"]
        on_it = self._common(page) | {"parent": {"type": "page_id", "page_id": page}}
        said = self.items[page].get("comments", ())
        return _listed(
            "comment", [on_it | {"id": self._new_id(), "rich_text": _shown(t)} for t in said]
        )

    @route(r"POST /v1/comments")
    def comment(self, request):
        return {"object": "comment", "id": self._new_id(), **request.json}
