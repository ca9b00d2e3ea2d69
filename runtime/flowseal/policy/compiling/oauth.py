"""Compiles a remote server's `oauth`, and finds whether the server has a login."""

from pathlib import Path
from urllib.parse import urlsplit

from flowseal.places.folders import StateFolder
from flowseal.places.logins import LoginFile
from flowseal.policy import values
from flowseal.policy.compiling.custody import compile_source
from flowseal.policy.compiling.remote import VARIABLE
from flowseal.policy.model import OAuth
from flowseal.policy.reading.problems import Place
from flowseal.policy.reading.schema import OAuthTable, ServerTable

# A path of its own for each issuer shows which of them a code is from (RFC 9700, 4.4.2.2).
_FOR_A_NEW_CLIENT = "http://127.0.0.1/{issuer_hash}/callback"
_FOR_YOUR_CLIENT = "http://127.0.0.1/callback"


def without_client_secrets(table: ServerTable) -> ServerTable:
    """What `oauth` uses is for the authorisation server, so no sandbox stands in for it."""
    sent = VARIABLE.findall(" ".join([table.url or "", *table.headers.values()]))
    own = set(_variables(table.oauth)).difference(sent)
    secrets = {name: secret for name, secret in table.secrets.items() if name not in own}
    return table.model_copy(update={"secrets": secrets})


def compile_oauth(
    place: Place, name: str, table: ServerTable, state: StateFolder | None
) -> OAuth | None:
    """None for a server that cannot log in."""
    if table.url is None:
        return None
    here, given, parts = place.at("oauth"), table.oauth or OAuthTable(), urlsplit(table.url)
    host = values.custodian(f"{parts.scheme}://{parts.netloc}").host
    is_unread = any(one.host == host and one.scheme == "tcp" for one in table.custodians)
    if is_unread or "authorization" in map(str.lower, table.headers):
        if table.oauth:
            here.error("cannot stand beside an Authorization header or tcp://. Remove one.")
        return None
    if given.client_secret and not given.client_id:
        here.at("client_secret").error("needs a `client_id`. Add it.")
    if given.client_secret and not VARIABLE.fullmatch(given.client_secret):
        here.at("client_secret").error('must name one of the `secrets`. Write it as "${NAME}".')
    sources = []
    for variable in _variables(given):
        if variable in table.secrets:
            source = table.secrets[variable]
            sources.append(compile_source(place.at("secrets", variable), variable, source))
        elif variable not in table.env:
            here.error(f"uses ${{{variable}}}, which is not in `secrets` or `env`. Add it there.")
    bound = VARIABLE.sub(lambda found: table.env.get(found[1], found[0]), table.url)
    file = LoginFile(state.login(name) if state else Path(), bound)
    login = file.read()
    return OAuth(
        url=table.url,
        host=host,
        file=file,
        login=login.id if login else None,
        client_id=given.client_id,
        client_secret=given.client_secret,
        secrets=tuple(filter(None, sources)),
        scopes=None if given.scopes is None else tuple(" ".join(given.scopes).split()),
        redirect_uri=given.redirect_uri
        or (_FOR_YOUR_CLIENT if given.client_id else _FOR_A_NEW_CLIENT),
        issuer=given.issuer,
        resource=given.resource,
        parameters=tuple(given.parameters.items()),
    )


def _variables(table: OAuthTable | None) -> list[str]:
    texts = f"{table.client_id} {table.client_secret}" if table else ""
    return list(dict.fromkeys(VARIABLE.findall(texts)))
