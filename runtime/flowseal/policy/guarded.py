"""What flow rule 7 hides from every sandbox, and what it keeps read-only in them."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.places.folders import StateFolder, models_folder, xdg
from flowseal.places.locks import lock_path
from flowseal.places.packages import servers_folder
from flowseal.places.runtimes import find_runtime
from flowseal.policy.model import Policy, Server
from flowseal.policy.own_database import login_files


def hidden_paths(policy: Policy | None, state: StateFolder) -> tuple[str, ...]:
    # Another broker of this user's may run on the default places, and one under systemd has
    # its credentials in a folder that our environment does not name.
    usual = xdg("XDG_STATE_HOME", ".local/state"), xdg("XDG_CONFIG_HOME", ".config")
    credentials = "/run/credentials", f"/run/user/{os.geteuid()}/credentials"
    others: tuple[Path | str, ...] = (
        *usual,
        *credentials,
        os.environ.get("CREDENTIALS_DIRECTORY", ""),
    )
    others += *login_files(), os.environ.get("FLOWSEAL_TLS_KEY", "")
    hidden = [state.top.path, *(place for place in others if os.path.exists(str(place)))]
    if policy is not None:
        sources = (*policy.secret_sources, *policy.unused_secrets)
        hidden += [policy.path, *(source.file for source in sources if source.file)]
        # Where `flowseal service install` has systemd load credentials from.
        if any(source.credential for source in sources):
            hidden.append(policy.credentials)
    return tuple(map(str, hidden))


def code_paths(policy: Policy | None) -> set[str]:
    """Whoever can change the broker's code, or a server's, can act as it."""
    models = policy.declassifier.models if policy else models_folder()
    ours = Path(__file__).parents[1], sys.prefix, sys.base_prefix, models, servers_folder()
    servers = list(policy.every_server.values()) if policy else []
    code = set(map(str, ours)).union(*map(_code_of, servers))
    if policy and any(server.package for server in servers):
        code.add(str(lock_path(policy.path)))
    if policy and policy.consent.mail and policy.consent.mail.ca_file:
        code.add(policy.consent.mail.ca_file)
    if policy and policy.people.ca_file:
        code.add(policy.people.ca_file)
    return code


def _code_of(server: Server) -> list[str]:
    code = [*server.program, *server.searched, *filter(None, [server.ca_file])]
    if server.image:
        return code
    with suppress(SandboxError):  # the server's own start reports a missing command
        code += find_runtime(server.command, server.env, server.cwd).paths
    return code
