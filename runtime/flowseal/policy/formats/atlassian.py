"""mcp-atlassian's JSON: issues and pages, apart from what they show of others."""

from flowseal.flow.results import parsed
from flowseal.wire.json import Json, JsonObject

# These quote an issue or a page that not all who see this one may see.
_BORROWED = frozenset({"issuelinks", "parent", "epic_name", "ancestors", "remote_links"})


def read_atlassian(value: Json) -> Json:
    """`own` lists the things in it, and `borrowed` is there if they had any."""
    value = parsed(value) if isinstance(value, str) else value
    if not isinstance(value, dict | list):
        raise ValueError("not JSON")
    borrowed: list[Json] = []

    def own(node: Json) -> Json:
        if isinstance(node, list):
            return [own(one) for one in node]
        if not isinstance(node, dict):
            return node
        borrowed.extend({key: one} for key, one in node.items() if key in _BORROWED)
        return {key: own(one) for key, one in node.items() if key not in _BORROWED}

    found: JsonObject = {"own": own(value if isinstance(value, list) else [value])}
    if isinstance(value, dict) and isinstance(value.get("issues"), list):
        [counts] = found["own"]
        found = {"own": counts.pop("issues"), "counts": counts}
    return found | ({"borrowed": borrowed} if borrowed else {})
