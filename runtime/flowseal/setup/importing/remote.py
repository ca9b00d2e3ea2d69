"""Drafts a remote server, with the tokens taken out of its URL and headers."""

import base64
import re
from itertools import pairwise
from urllib.parse import unquote

from flowseal.policy.compiling.remote import carries_credential
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.oauth import draft_oauth, read_mcp_remote_oauth
from flowseal.setup.importing.tokens import holds_a_token
from flowseal.setup.importing.variables import REFERENCE
from flowseal.setup.install.settings import CA_VARIABLES

_URL = re.compile(r"(https?://)(?:([^/?#]*)@)?([^/?#\0]+)((?:[/?][^#]*)?)(#.*)?", re.IGNORECASE)
_CARRIED = re.compile(
    r"--(header|ignore-tool|allow-http|transport|static-oauth-client-\w+|resource|host"
    r"|authoriz[\w-]+|callback-path)"
)
_TAKE_A_URL = (
    "--resource",
    "--authorization-server",
    "--client-metadata-url",
    "--auth-success-url",
)


def from_mcp_remote(call: Invocation) -> None:
    """`mcp-remote URL --header ...` only bridges stdio to a URL, as flowseal does itself."""
    words = [REFERENCE.sub(lambda m: call.env.get(m[1], m[0]), word) for word in call.argv]
    plain = (word for before, word in pairwise(["", *words]) if before not in _TAKE_A_URL)
    call.url = next((word for word in plain if _URL.match(word)), "?")
    read_mcp_remote_oauth(words, call)
    for option, value in pairwise(words):
        if option == "--header":
            name, _, text = value.partition(":")
            call.headers[name.strip()] = text.strip()
    options = (word.partition("=")[0] for word in words if re.match(r"--[a-z-]{1,40}(=|$)", word))
    used = {name for word in call.argv for name in REFERENCE.findall(word)}
    left = [one for one in options if not _CARRIED.fullmatch(one)]
    if left := left + [name for name in call.env if name not in {*used, *CA_VARIABLES}]:
        call.notes.append(f"These of its settings were not carried over: {', '.join(left)}.")


def draft_remote(call: Invocation) -> Draft:
    if not (url := _URL.fullmatch(call.url)):
        raise Untakeable("its `url` names no http:// or https:// host. Write the host in full.")
    scheme, login, host, rest = url[1].lower(), url[2], url[3], url[4]
    draft, headers = Draft(), dict(call.headers)
    if login:
        if "\0" in login:
            raise Untakeable("its `url` has a variable for a login. Send that in `headers`.")
        pair = unquote(login if ":" in login else f"{login}:").encode()
        headers.setdefault("Authorization", f"Basic {base64.b64encode(pair).decode()}")

    def hidden(name: str, text: str, expose: bool) -> str:
        literal = holds_a_token("" if "\0" in text else name, REFERENCE.sub("", text))
        text = draft.hide_parts(name or "URL_TOKEN", text, literal)
        for secret in REFERENCE.findall(text) if expose else ():
            draft.secrets[secret]["expose"] = True
        return REFERENCE.sub(r"${\1}", text)

    path, mark, query = rest.partition("?")
    path = "/".join(hidden("", segment, True) for segment in path.split("/"))
    pairs = (pair.partition("=") if "=" in pair else ("", "", pair) for pair in query.split("&"))
    query = "&".join(key + equals + hidden(key, value, True) for key, equals, value in pairs)
    draft.table["url"] = f"{scheme}{host}{path}{mark}{query}"
    for name, value in headers.items():
        # The broker fills in a placeholder only in the headers that are known to carry one.
        expose = not (name.lower() == "cookie" or carries_credential(name.lower()))
        found = re.match(r"(?i)(bearer|token) +", value)
        lead = found[0] if found else ""
        text = hidden("token" if lead else name, value[len(lead) :], expose)
        draft.table.setdefault("headers", {})[name] = lead + text
    if exposed := [name for name, secret in draft.secrets.items() if secret.get("expose")]:
        draft.notes.append(
            f"{', '.join(exposed)} goes where the broker cannot fill it in, so it has "
            "expose = true: flowseal's bridge to the server holds the real value."
        )
    for file in filter(None, map(call.env.get, CA_VARIABLES)):
        draft.table["ca_file"] = str(call.locate(file))
    draft_oauth(call, draft)
    return draft
