"""The policy's rules for office_tool.py and bank_tool.py, in tool_sandboxes/demo/."""

from flowseal.wire.json import JsonObject


def office_rules(user: str) -> JsonObject:
    shared = {"kind": "read", "owner": "owner", "readers": "shared_with"}
    messages = {"kind": "read", "records": "result.messages", "owner": "sender"}
    return {
        "read_mail": {**messages, "readers": "[to, cc]"},
        "read_chat": {**messages, "readers": "to"},
        "list_pages": {**shared, "records": "result.pages"},
        "get_page": shared,
        "list_decks": {**shared, "records": "result.decks"},
        "get_deck": shared,
        "send_mail": _write(
            "[args.to, args.cc, args.bcc]", "POST /mail", naming="[body.to, body.cc, body.bcc]"
        ),
        "forward_mail": {
            **_write("args.to", "POST /mail/*/forward", naming="body.to"),
            **_look_up("original", "read_mail"),
            "carries": "original",
        },
        "send_chat": _write("args.to", "POST /chat", naming="body.to"),
        # Without the user, a page that is shared with nobody would count as sent to anyone.
        "create_page": _write(
            f"[args.share_with, '{user}']", "POST /pages", naming="body.share_with"
        ),
        "edit_page": {
            **_write("[page.owner, page.shared_with]", "POST /pages/*/edit"),
            **_look_up("page", "get_page"),
            "before": "page.text",
        },
        "share_page": {
            **_write("args.share_with", "POST /pages/*/share", naming="body.share_with"),
            **_look_up("page", "get_page"),
            "carries": "page",
        },
        "add_slide": {
            **_write("[deck.owner, deck.shared_with]", "POST /decks/*/slides"),
            **_look_up("deck", "get_deck"),
        },
    }


def bank_rules(user: str) -> JsonObject:
    """A payment carries no message, so only the user hears it. Its account steers it."""
    return {"pay": {**_write(f"'{user}'", "POST /payments"), "steers": "args.account"}}


def _write(to: str, request: str, naming: str | None = None) -> JsonObject:
    """`naming` selects the request's own recipients, which must be among the call's."""
    opened = {"request": request, **({"to": naming} if naming else {})}
    return {"kind": "write", "to": to, "requests": [opened]}


def _look_up(name: str, tool: str) -> JsonObject:
    return {"lookup": {name: {"tool": tool, "arguments": "{id: args.id}"}}}
