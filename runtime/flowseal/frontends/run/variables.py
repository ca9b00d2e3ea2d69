"""Which of the user's variables a confined agent gets. No I/O."""

from collections.abc import Iterable, Mapping

from flowseal.frontends.run.request import Request
from flowseal.messages.errors import UsageError
from flowseal.policy.model import Policy
from flowseal.policy.routes import Routes
from flowseal.policy.values import url_host

AUTHORITY_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")

_ORDINARY = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE", "TZ", *AUTHORITY_FILES)
# By the variable that holds its URL: a provider's usual URL, and its other variables.
_PROVIDERS = {
    "OPENAI_BASE_URL": (
        "https://api.openai.com",
        ("OPENAI_API_KEY", "OPENAI_MODEL", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
    ),
    "ANTHROPIC_BASE_URL": (
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_MODEL"),
    ),
}


def named(words: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The values of `--env NAME` and `--env NAME=VALUE`."""
    found = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not name or not (equals or name in environ):
            raise UsageError(f"--env: {name!r} is not set. Set it, or write --env NAME=VALUE.")
        found[name] = value if equals else environ[name]
    return found


def model_urls(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: url for name in _PROVIDERS if (url := environ.get(name, "").strip())}


def tool_secrets(policy: Policy | None) -> set[str]:
    """The variables from which the broker takes secrets."""
    return {source.env for source in policy.secret_sources if source.env} if policy else set()


def passed(
    request: Request, routes: Routes, policy: Policy | None, environ: Mapping[str, str]
) -> dict[str, str]:
    """A provider's key goes only to an agent that can reach that provider."""
    names = set(_ORDINARY)
    if (own := request.outfit.env) is not None:
        # The sandbox's own bundle has the user's authorities, and must not be displaced.
        names -= set(AUTHORITY_FILES) if request.outfit.terms.needs_authorities else set()
        return {**{name: environ[name] for name in names if name in environ}, **own, **request.env}
    for variable, (usual_url, others) in _PROVIDERS.items():
        if variable in request.model_urls or routes.check_host(url_host(usual_url)) is None:
            names.update(others)
    inherited = {name: environ[name] for name in names - tool_secrets(policy) if name in environ}
    return {**inherited, **request.model_urls, **request.env}
