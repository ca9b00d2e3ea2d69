"""Which hosts a confined agent may reach, and what the user is told about the others. No I/O."""

import re

from flowseal.flow.hosts import literal_address
from flowseal.flow.parties import ANYONE, Host, Party, Subdomains, covers
from flowseal.frontends.run.request import Request
from flowseal.messages.errors import UsageError
from flowseal.policy import values
from flowseal.policy.model import Policy
from flowseal.policy.routes import Denial, Routes

_PROPOSED = re.compile(r'add "(.+)" to the server')


def routes_for(request: Request, policy: Policy | None) -> Routes:
    kept, tools = _kept_hosts(policy), _tool_hosts(policy)
    allowed: set[Party] = set()
    for variable, url in (*request.model_urls.items(), *request.outfit.urls):
        host = model_host(variable, url)
        # A tool may use the same model, which hears everything anyway.
        _refuse_if_among(kept, host, variable, "Give the model a host or port of its own.")
        allowed.add(host)
    for text in request.network:
        if (given := _given(text)) not in allowed:
            fix = "Leave it out, or name it in OPENAI_BASE_URL if it is the model's."
            _refuse_if_among(kept, given, "--network", "Leave it out.")
            _refuse_if_among(tools, given, "--network", fix)
            allowed.add(given)
    refused = frozenset({*kept, *tools, *(policy.trust.untrusted if policy else ())})
    page = policy.consent.page_port if policy else None
    return Routes(frozenset(allowed), frozenset(allowed), refused, page_port=page)


def model_host(place: str, url: str) -> Host:
    try:
        return values.url_host(url)
    except ValueError:
        raise UsageError(f"{place} must look like http://localhost:11434/v1.") from None


def explained(denial: Denial, policy: Policy | None) -> str:
    """The relay's words are for a server's policy; these name the flag."""
    if denial.reason.startswith("no request rule"):
        return f"{denial.target} was refused, since your sign-in is lent only for the model."
    if not (proposed := _PROPOSED.match(denial.fix)):
        return f"{denial.target} was not reached: {denial.reason}."
    try:
        host = values.endpoint(proposed[1])
    except ValueError:
        return f"{denial.target} was refused, since it is not the model's host."
    if whose := _whose(_tool_hosts(policy) | _kept_hosts(policy), host):
        return f"{denial.target} was refused, since it is {whose}. No flag allows it."
    return f"{denial.target} was refused. To allow it, add --network {host}"


def _given(text: str) -> Host | Subdomains:
    if text.strip() == "*":
        raise UsageError('--network "*" would let the agent send records anywhere. Name each host.')
    try:
        return values.url_host(text) if "://" in text else values.endpoint(text)
    except ValueError as error:
        raise UsageError(f"--network {error} Write it like api.openai.com:443.") from None


def _kept_hosts(policy: Policy | None) -> dict[Party, str]:
    """Hosts that hold records or take consent."""
    if policy is None:
        return {}
    kept: dict[Party, str] = dict.fromkeys(policy.consent.page_hosts, "the consent page")
    if mail := policy.consent.mail:
        kept[mail.server.host] = "the mail server for consent"
    for server in policy.servers.values():
        kept |= {one.host: f"a custodian of server {server.name}" for one in server.custodians}
    return kept


def _tool_hosts(policy: Policy | None) -> dict[Party, str]:
    return {
        host: f"a host of server {server.name}"
        for server in (policy.servers.values() if policy else ())
        for host in server.routes.allowed
        if host != ANYONE
    }


def _refuse_if_among(hosts: dict[Party, str], host: Party, place: str, fix: str) -> None:
    if whose := _whose(hosts, host):
        raise UsageError(
            f"{place} names {host}, which is {whose}, so the agent could go round the broker. {fix}"
        )


def _whose(hosts: dict[Party, str], host: Party) -> str | None:
    wanted = _one_loopback(host)
    return next((why for one, why in hosts.items() if covers(_one_loopback(one), wanted)), None)


def _one_loopback(host: Party) -> Party:
    if not isinstance(host, Host) or (address := literal_address(host.name)) is None:
        return host
    return Host("localhost", host.port) if address.is_loopback or address.is_unspecified else host
