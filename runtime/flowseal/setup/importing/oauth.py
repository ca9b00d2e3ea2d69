"""Turns each client's OAuth settings, and mcp-remote's, into a server's `oauth`."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from flowseal.messages.errors import UsageError
from flowseal.setup.importing.configs import CODEX, Entry, Untakeable
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.saved import Saved
from flowseal.setup.importing.variables import REFERENCE

# By a client's key, in lower case and without underscores. Two of ours make up `redirect_uri`.
_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    **dict.fromkeys(("scope", "scopes"), "scopes"),
    **dict.fromkeys(("redirecturi", "callbackurl", "mcpoauthcallbackurl"), "redirect_uri"),
    **dict.fromkeys(("callbackport", "mcpoauthcallbackport"), "port"),
    **dict.fromkeys(("issuer", "authservermetadataurl"), "issuer"),
    **dict.fromkeys(("resource", "oauthresource"), "resource"),
    "audiences": "audience",
}
_WELL_KNOWN = re.compile(r"/\.well-known/(oauth-authorization-server|openid-configuration)")
_ON_LOOPBACK = re.compile(r"http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/.*)?")
_NO_USER = "it signs in by {}, which flowseal cannot. Give it a token in `headers`."


def read_oauth(entry: Entry, call: Invocation) -> None:
    raw, variables = entry.value, call.variables
    if raw.get("headersHelper"):
        raise Untakeable(_NO_USER.format("`headersHelper`"))
    for key, ours in ("authProviderType", "dynamic_discovery"), ("auth", "oauth"):
        if isinstance(raw.get(key), str) and raw[key].lower() not in ("", "none", ours):
            raise Untakeable(_NO_USER.format(f"its client's own account (`{key}`)"))
    given = dict(entry.oauth_defaults) | {key: raw.get(key) for key in ("scopes", "oauth_resource")}
    for table in raw.get("auth"), raw.get("oauth"):
        given |= table if isinstance(table, dict) else {}
    for key, value in given.items():
        if value and (name := _KEYS.get(key.lower().replace("_", ""))):
            values = value if isinstance(value, list) else [value]
            call.oauth[name] = " ".join(variables.expand(one, name) for one in values)
        elif value and key not in ("enabled", "type"):
            call.notes.append(f"Its OAuth setting `{key[:40]}` was not carried over.")
    # A client that was registered by hand works only with the redirect that it was given.
    if entry.client == "gemini":
        call.redirect_uri = "http://localhost:7777/oauth/callback"
    elif entry.section == CODEX:
        call.redirect_uri = "http://127.0.0.1/callback"
    elif entry.section[-1] != "mcpServers":
        call.redirect_uri = "http://127.0.0.1:33418/"
    elif "CLIENT_ID" in given:
        call.redirect_uri = "http://localhost:8787/callback"


def read_mcp_remote_oauth(words: Sequence[str], call: Invocation) -> None:
    options = dict(pairwise([*words, ""]))
    for option in "--client-credentials", "--header-command":
        if option in options:
            raise Untakeable(_NO_USER.format(option))
    for option in "--static-oauth-client-metadata", "--static-oauth-client-info":
        for key, value in _document(option, options.get(option, "{}"), call).items():
            if key in ("client_id", "client_secret", "scope") and isinstance(value, str):
                call.oauth[_KEYS[key.replace("_", "")]] = value
    for option, name in ("--resource", "resource"), ("--authorization-server", "issuer"):
        call.oauth[name] = options.get(option, "")
    for option, value in pairwise(words):
        if option == "--authorize-param":
            call.oauth_parameters.update([value.partition("=")[::2]])
    if re.fullmatch(r"[0-9]{1,5}", port := options.get(call.url, "")):
        call.oauth["port"] = port
    host, path = options.get("--host", "localhost"), options.get("--callback-path")
    call.redirect_uri = f"http://{'[::1]' if host == '::1' else host}{path or '/oauth/callback'}"


def draft_oauth(call: Invocation, draft: Draft) -> None:
    given = {key: value for key, value in call.oauth.items() if value.strip()}
    if "authorization" in map(str.lower, draft.table.get("headers", ())):
        return
    for key, value in (*given.items(), *call.oauth_parameters.items()):
        if "\0" in value and not key.startswith("client_"):
            raise Untakeable(f"its OAuth {key[:40]} comes from a variable. Write it in full.")
    table: dict[str, Any] = {}
    for key in ("client_id", "client_secret") if "client_id" in given else ():
        if key in given:
            hidden = draft.hide_parts(key, given[key], key == "client_secret")
            table[key] = REFERENCE.sub(r"${\1}", hidden)
    if "scopes" in given:
        table["scopes"] = given["scopes"].split()
    if given.keys() & {"client_id", "port", "redirect_uri"}:
        if uri := _ON_LOOPBACK.fullmatch(given.get("redirect_uri", call.redirect_uri)):
            port = f":{given['port']}" if "port" in given else uri[2] or ""
            table["redirect_uri"] = f"http://{uri[1]}{port}{uri[3] or ''}"
        else:
            draft.notes.append(
                "Its OAuth redirect is not on this machine. Register one that is, and give it as "
                "`oauth.redirect_uri`."
            )
    if "issuer" in given:
        table["issuer"] = _WELL_KNOWN.sub("", given["issuer"])
    if "resource" in given:
        table["resource"] = given["resource"]
    audience = {"audience": given["audience"]} if "audience" in given else {}
    if parameters := audience | call.oauth_parameters:
        table["parameters"] = parameters
    if table:
        draft.table["oauth"] = table


def _document(option: str, text: str, call: Invocation) -> Mapping[str, Any]:
    try:
        if text.startswith("@"):
            text = Saved.read(call.locate(text[1:])).text.replace("\0", "")
            text = re.sub(r"\$\{(\w+)\}", lambda m: call.env.get(m[1], f"\0{m[1]}\0"), text)
        document = json.loads(text, strict=False)  # a reference has a NUL at each end
    except UsageError as error:
        raise Untakeable(f"its {option} {error}") from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise Untakeable(f'its {option} is not a JSON object. Write it like {{"client_id": "a"}}.')
    return document
