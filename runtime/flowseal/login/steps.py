"""Gets, renews and revokes a login's tokens."""

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from secrets import token_hex

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
)

from flowseal.login.addresses import Bounds
from flowseal.login.transport import Transport, located
from flowseal.messages.errors import FlowsealError
from flowseal.places.logins import Login
from flowseal.policy.model import OAuth
from flowseal.policy.routes import Routes

MAX_TOKEN = 16 << 10

_PROBE_SECONDS = 10
_KEPT_APART = {"access_token", "refresh_token", "issued_at", "expires_at"}
_LIBRARY_ADVICE = re.compile(r"\. (?:(?!\. ).)*ServerSettings.*")
_ADVICE = {
    "resource_mismatch": "If you trust it with that one's tokens, name it as `oauth.resource`.",
    "issuer_mismatch": "If you trust that issuer, name it as `oauth.issuer`.",
    "client_rejected": "Check `oauth.client_id` and `oauth.client_secret`.",
    "unsafe_url": "If that is your own authorisation server, name it as `oauth.issuer`.",
}

# Shows the user a URL, and gives the address with this state to which they were then sent.
Visit = Callable[[str, str], Awaitable[str]]


class Ended(FlowsealError):
    """The authorisation server will not renew the login."""


@dataclass(frozen=True, slots=True)
class Steps:
    """For one server. To log in, the variables in `oauth` must have been filled in."""

    oauth: OAuth
    routes: Routes
    ca_file: str | None

    async def log_in(self, redirect_uri: str, more_scopes: Sequence[str], visit: Visit) -> Login:
        steps, before = OAuthSteps(), self.oauth.file.read()
        with _explained():
            self._bounds.host(self.oauth.url)
            context = replace(
                self._context(redirect_uri),
                challenge=await self._challenge(),
                tokens=_tokens(before) if before else None,
                additional_scopes=more_scopes,
            )
            found = await steps.discover(context)
            issuer = found.authorization_server
            for url in filter(None, (issuer.authorization_endpoint, issuer.token_endpoint)):
                await located(url, self._bounds)
            scopes = await steps.select_scopes(context, found)
            client = self._own_client(issuer.issuer, context.tokens)
            client = client or await steps.get_client(context, found, scopes)
            pending = await steps.start_authorization(context, found, client, scopes)
            self._bounds.host(pending.url)
            answer = await visit(pending.url, pending.state)
            tokens = await steps.finish_authorization(context, pending, answer)
        return self._login(token_hex(8), tokens)

    async def renew(self, stale: str) -> None:
        """Replaces this access token, unless another process has."""
        file = self.oauth.file
        with file.locked(), _explained():
            if (login := file.read()) is None or login.access_token != stale:
                return
            try:
                tokens = await OAuthSteps().refresh(self._context(), _tokens(login))
            except AuthorizationRequiredError as error:
                if error.error_code == "invalid_grant":
                    file.write(replace(login, refresh_token=None))
                raise Ended(str(error)) from None
            file.write(self._login(login.id, tokens))

    async def revoke(self, login: Login) -> bool:
        """False if the authorisation server has no way to."""
        with _explained():
            return await OAuthSteps().revoke(self._context(), _tokens(login))

    @property
    def _bounds(self) -> Bounds:
        return Bounds(self.oauth.url, self.routes, self.oauth.issuer)

    def _http(self) -> httpx2.AsyncClient:
        transport = Transport(self._bounds, self.ca_file)
        return httpx2.AsyncClient(
            transport=transport, trust_env=False, headers={"user-agent": "flowseal"}
        )

    def _context(self, redirect_uri: str | None = None) -> StepContext:
        settings = ServerSettings(
            issuer=self.oauth.issuer,
            resource=self.oauth.resource,
            scopes=self.oauth.scopes,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=True,
            authorization_params=dict(self.oauth.parameters),
        )
        return StepContext(
            server_url=self.oauth.url,
            settings=settings,
            client_name="flowseal",
            http_client_factory=self._http,
        )

    async def _challenge(self) -> Challenge | None:
        """The library asks only by POST, which a server of the older transport may not guard."""
        url, accept = self.oauth.url, {"accept": "text/event-stream"}
        with suppress(httpx2.HTTPError):
            async with (
                self._http() as http,
                http.stream("GET", url, headers=accept, timeout=_PROBE_SECONDS) as response,
            ):
                return Challenge.from_response(response, url)
        return None

    def _own_client(self, issuer: str, before: Tokens | None) -> RegisteredClient | None:
        """The policy's client. Its secret goes to no issuer but the one that it first went to."""
        if self.oauth.client_id is None:
            return None
        first = before.authorization_server.issuer if before else issuer
        if first != issuer and self.oauth.issuer is None:
            raise FlowsealError(
                f"The server now names the authorisation server {issuer[:200]}, but your client "
                f"belongs to {first[:200]}. If it has moved, name the new one as `oauth.issuer`."
            )
        return RegisteredClient(
            issuer=issuer, client_id=self.oauth.client_id, client_secret=self.oauth.client_secret
        )

    def _login(self, id: str, tokens: Tokens) -> Login:
        assert tokens.client
        secrets = tokens.access_token, tokens.refresh_token, tokens.client.client_secret
        if max(len(secret or "") for secret in secrets) > MAX_TOKEN:
            raise FlowsealError(f"The authorisation server gave a token of over {MAX_TOKEN} bytes.")
        grant = tokens.model_dump(mode="json", exclude={*_KEPT_APART, "extra", "client"})
        grant["client"] = tokens.client.model_dump(mode="json", exclude={"client_secret", "extra"})
        return Login(id, self.oauth.file.url, *secrets, tokens.issued_at, tokens.expires_at, grant)


def _tokens(login: Login) -> Tokens:
    client = login.grant["client"] | {"client_secret": login.client_secret}
    apart = {name: getattr(login, name) for name in _KEPT_APART}
    return Tokens.model_validate_json(json.dumps(login.grant | apart | {"client": client}))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PreRegistrationRequiredError as error:
        raise FlowsealError(
            f"{error.issuer[:200]} does not register clients by itself. Register one there, with a "
            "redirect URI like http://localhost:8765/callback, and give the server "
            "`oauth.client_id` and `oauth.redirect_uri`."
        ) from None
    except OAuthError as error:
        cause = f" ({error.__cause__})" if str(error.__cause__ or "") else ""
        said = f"{_LIBRARY_ADVICE.sub('', str(error))}{cause}. {_ADVICE.get(error.reason, '')}"
        raise FlowsealError(said.strip()) from None
    except (ValueError, httpx2.InvalidURL) as error:
        # Its text may quote a token.
        raise FlowsealError(
            f"A value in `oauth`, or from the server, is malformed ({type(error).__name__})."
        ) from None
