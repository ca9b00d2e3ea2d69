"""`flowseal hosts`: shows the hosts that a server was refused, for the operator to accept."""

import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import tomlkit
import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, warn
from flowseal.cli.policy.suggest import FIX, MAX_PROPOSALS, Proposal, applied, fault_in
from flowseal.cli.reports import admin
from flowseal.cli.stored import read_state
from flowseal.flow import ANYONE, Host
from flowseal.flow.hosts import literal_address
from flowseal.frontends.client.blocking import Client
from flowseal.messages.errors import BrokerUnavailable, FlowsealError, UsageError
from flowseal.messages.terminal import printable
from flowseal.places.folders import StateFolder, policy_path
from flowseal.policy import values
from flowseal.policy.load import load_policy
from flowseal.policy.model import Policy, Server
from flowseal.policy.routes import is_local_or_literal
from flowseal.setup.importing.saved import Saved, newline_of, write_whole
from flowseal.state.database import NoState

_LINE = re.compile(r":\d+: ")  # which an edit moves
_NEVER_PUBLIC = re.compile(r".+\.(localhost|local|internal|lan|corp|home|home\.arpa)")


def hosts(
    server: Annotated[str, typer.Argument(metavar="SERVER")],
    named: Annotated[
        list[str] | None, typer.Argument(metavar="[HOST:PORT]...", help="Default: all it tried.")
    ] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Add them to the policy.")] = False,
    trust: Annotated[
        bool, typer.Option("--trust", help="Also let any server tell those named everything.")
    ] = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Show the hosts that a server tried and was refused, or let it reach them."""
    path, folder = policy_path(policy), StateFolder.find(state)
    loaded = load_policy(path, folder)
    if (entry := loaded.servers.get(server)) is None:
        raise UsageError(f"{path} has no server {server}. It has: {', '.join(loaded.servers)}.")
    if (named or trust) and not accept:
        raise UsageError("Add --accept to change the policy.")
    tried = _tried(entry, folder)
    if not (tried or named):  # it may try some as it starts
        with Client("default", policy, state) as client:
            client.list_tools()
        tried = _tried(entry, folder)
    reasons = {host: _reason_against(host, tried[host], entry, loaded) for host in tried}
    warnings = {host: why for host, why in reasons.items() if why}
    chosen = [*map(_host, named)] if named else [one for one in tried if one not in warnings]
    lines = [f"{server} was refused these hosts:" if tried else f"{server} was refused no host."]
    lines += (f"  {one}{warnings.get(one, '')}" for one in tried)
    if chosen and not accept:
        lines.append("Each would hear whatever the tool is told, so those calls will be checked.")
        command = ["flowseal", "hosts", server, "--accept", *map(str, chosen)]
        text = Saved.read(path).text.replace("\r\n", "\n")
        plain, trusting = (_edited(text, entry, chosen, tried, trust=one) for one in (False, True))
        if fault_in(path, plain) and not fault_in(path, trusting):
            lines.append(
                "It has private data to send them, so they must be trusted with all yours."
            )
            command.append("--trust")
        lines.append(f"To allow them: {shlex.join(command)}")
    if not json and (tried or not named):
        say("\n".join(map(printable, lines)))
    if accept:
        if not chosen:
            raise FlowsealError("Nothing was accepted. Name a HOST:PORT, or first call a tool.")
        if trust and not named:  # the tool may have tried another since they were last shown
            raise UsageError(f"Name each host to trust, as in --trust {chosen[0]}.")
        if not (named or json) and sys.stdin.isatty() and not typer.confirm("Accept?"):
            raise FlowsealError("Nothing was accepted.")
        _accept(path, entry, chosen, tried, trust=trust)
        with suppress(BrokerUnavailable):
            admin(policy, state).reload()
        known = {_LINE.sub("", str(warning)) for warning in loaded.warnings}
        for warning in load_policy(path, folder).warnings:  # such as that it has a new home
            if _LINE.sub("", str(warning)) not in known:
                warn(warning)
    if json:
        accepted = [*map(str, chosen)] if accept else []
        say_json({"server": server, "tried": [*map(str, tried)], "accepted": accepted})
    elif accept:
        say(f"{server} may now reach {', '.join(map(str, chosen))}.")


def _tried(server: Server, folder: StateFolder) -> dict[Host, bool]:
    """Those that are still closed, each with whether it was refused for its private address."""

    logged = []
    with suppress(NoState):
        logged = read_state(folder, lambda stored: stored.log.denials(server.name, MAX_PROPOSALS))
    tried: dict[Host, bool] = {}
    for fix in (FIX.search(entry.note) for entry in logged if entry.rule == "egress"):
        if fix is None or "`requests`" in fix[2]:
            continue
        with suppress(UsageError):
            host, is_private = _host(fix[1]), "`allow_private`" in fix[2]
            if "the port it needs" not in fix[2]:
                tried[host] = tried.get(host, False) or is_private
            elif server.routes.check_name(host.name):
                tried |= {one: tried.get(one, False) for one in _as_named(host, server) or [host]}
    # A program that tries both means localhost, and its server may listen on either.
    for port in {host.port for host in tried}:
        if (both := {Host("127.0.0.1", port), Host("::1", port)}) <= tried.keys():
            tried = {host: tried[host] for host in tried if host not in both}
            tried[Host("localhost", port)] = False
    routes = server.routes
    return {
        host: is_private
        for host, is_private in tried.items()
        if host not in routes.allowed or (is_private and host not in routes.private)
    }


def _as_named(host: Host, server: Server) -> list[Host]:
    """A name that is refused is never connected to, so only the server's settings show its port."""
    settings = " ".join([*server.command, *map("=".join, server.env.items())]).lower()
    spelled = (
        r"(?:(?<![\w-])([\w-]*?)(?:host(?:name)?|server)[= ]|(https?)://(?:[^/@\s]*@)?)?"
        rf"(?<![\w.-]){re.escape(host.name)}(?![\w.-])(?::(\d{{1,5}}))?"
    )
    ports = set()
    for found in re.finditer(spelled, settings):
        stem, scheme, port = found.groups()
        if not port and stem is not None:  # API_HOST goes with API_PORT, and --host with --port
            beside = re.search(rf"(?<![\w-]){re.escape(stem)}port[= ](\d{{1,5}})\b", settings)
            port = beside and beside[1]
        ports.add(int(port or {"http": 80, "https": 443}.get(scheme, 0)))
    ports = ports - {0} or {host.port for _ in ports}
    return [Host(host.name, port) for port in sorted(ports) if 0 < port < 1 << 16]


def _is_own(host: Host, server: Server) -> bool:
    """Only the operator's settings vouch for a name on a private network, and never the tool."""
    is_private = _NEVER_PUBLIC.fullmatch(host.name) and not is_local_or_literal(host)
    return bool(is_private) and host in _as_named(host, server)


def _reason_against(host: Host, is_private: bool, server: Server, policy: Policy) -> str:
    address = literal_address(host.name)
    if policy.trust.distrusts(host):
        return "  (untrusted, so accepted only by name)"
    if address and address.is_link_local:
        return "  (where a cloud keeps its machines' credentials, so accepted only by name)"
    if ANYONE in server.reach.network and (is_private or is_local_or_literal(host)):
        return "  (any page that it opens could then reach this too, so accepted only by name)"
    if is_private:
        return "  (a name for a private address, so accepted only by name)"
    return ""


def _host(text: str) -> Host:
    try:
        if isinstance(host := values.endpoint(text), Host):
            return host
    except ValueError as error:
        raise UsageError(f"The host {error}") from None
    raise UsageError("Name each host in full. Put a pattern in the policy's `network` yourself.")


def _edited(
    text: str, server: Server, chosen: Sequence[Host], tried: dict[Host, bool], *, trust: bool
) -> str:
    new = [str(one) for one in chosen if one not in server.routes.allowed]
    private = [str(one) for one in chosen if tried.get(one) or _is_own(one, server)]
    for key, listed in (("network", new), ("allow_private", private)):
        text = applied(text, server.name, Proposal((key,), listed, "")) if listed else text
    if trust:
        document = tomlkit.parse(text)
        trusted = document.setdefault("trusted", [])
        trusted.extend(one for one in map(str, chosen) if one not in trusted)
        text = tomlkit.dumps(document)
    return text


def _accept(
    path: Path, server: Server, chosen: Sequence[Host], tried: dict[Host, bool], *, trust: bool
) -> None:
    saved = Saved.read(path)
    text = saved.text.replace(newline_of(saved.text), "\n")
    text = _edited(text, server, chosen, tried, trust=trust)
    if fault := fault_in(path, text):
        can_trust = not trust and (server.reach.folders or server.reach.custodians)
        fix = " Name them after --trust to add them to `trusted` too." if can_trust else ""
        raise FlowsealError(f"Nothing was accepted, since then {fault}{fix}")
    write_whole(path, saved.encoded(text.replace("\n", newline_of(saved.text))))
