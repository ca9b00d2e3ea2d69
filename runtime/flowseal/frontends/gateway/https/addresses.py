"""The gateway's URLs as a client wrote them, and what it tells a client that must sign in.

MCP's authorization spec has a resource server publish RFC 9728's metadata, and point to it in
RFC 6750's challenge.
"""

import re
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from starlette.requests import Request

from flowseal.flow.conversations import LONGEST_NAME, is_name
from flowseal.frontends.gateway.http.admission import FOREIGN_PAGE, Rejected
from flowseal.frontends.gateway.http.doors import PATH
from flowseal.v1.front_end_pb2 import Issuer
from flowseal.wire.json import JsonObject

METADATA = "/.well-known/oauth-protected-resource"
# Told none, a client asks for every scope that the issuer has, and so for the right to approve.
SCOPES = ("openid", "email")

_HOST = re.compile(r"(?:[a-z0-9._-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::[0-9]{1,5})?")
_PATH = re.compile(PATH + r"(?:/([\w.~%!$&'()*+,;=:@-]+))?/?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Address:
    """Both parts are safe within a quoted header value."""

    origin: str
    path: str  # after METADATA, in a request for that
    session: str = ""
    is_metadata: bool = False

    def challenge(self, issuer: Issuer, *, had_credential: bool) -> dict[str, str]:
        parts = ['realm="flowseal"', *['error="invalid_token"'] * had_credential]
        if issuer.url:
            parts.append(f'resource_metadata="{self.origin}{METADATA}{self.path}"')
            parts.append(f'scope="{" ".join(SCOPES)}"')
        return {"www-authenticate": f"Bearer {', '.join(parts)}"}

    def metadata(self, issuer: Issuer) -> JsonObject:
        """A client asks for a token for `resource`, so that is the audience wherever it can be."""
        if not issuer.url:
            raise Rejected(404, "This broker has no sign-in service. Ask its operator for a token.")
        url = self.origin + self.path
        covers = f"{url}/".startswith(issuer.audience.rstrip("/") + "/")
        return {
            "resource": issuer.audience if covers and "://" in issuer.audience else url,
            "authorization_servers": [issuer.url],
            "scopes_supported": list(SCOPES),
            "bearer_methods_supported": ["header"],
            "resource_name": "flowseal",
        }


def address_of(request: Request) -> Address:
    """Any Host will do: a page that rebinds a name has neither its certificate nor a credential."""
    host = request.headers.get("host", "").lower().removesuffix(":443")
    if not _HOST.fullmatch(host):
        raise Rejected(400, "Send a Host header with the gateway's name.")
    origin = f"https://{host}"
    if any(page.lower() != origin for page in request.headers.getlist("origin")):
        raise Rejected(403, FOREIGN_PAGE)
    whole = request.scope["raw_path"].decode("latin-1")
    path = whole.removeprefix(METADATA)
    if whole == METADATA:
        return Address(origin, "", is_metadata=True)
    if not (found := _PATH.fullmatch(path)):
        raise Rejected(404, f"The gateway is at {PATH}, or {PATH}/SESSION.")
    session = unquote_to_bytes(found[1] or "").decode(errors="surrogateescape")
    if session and not is_name(session):
        raise Rejected(404, f"A session's name is up to {LONGEST_NAME} printable characters.")
    return Address(origin, path, session, is_metadata=path != whole)
