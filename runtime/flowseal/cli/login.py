"""`flowseal login` and `flowseal logout`."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, urlsplit

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, warn
from flowseal.cli.reports import admin
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.places.folders import StateFolder, policy_path
from flowseal.places.logins import LoginFile

if TYPE_CHECKING:
    from flowseal.policy.model import OAuth, Policy, Server

ServerArgument = Annotated[str, typer.Argument(metavar="SERVER")]

_PROMPT = """\
Open this page of {host} to log in to {server}:

{url}

If your browser is on another machine, it ends at an address that it cannot load. Paste that
address here, or forward the port first: ssh -L {port}:localhost:{port} THIS_MACHINE"""


def login(
    server: ServerArgument,
    scope: Annotated[
        list[str] | None, typer.Option("--scope", metavar="SCOPE", help="Ask for this one too.")
    ] = None,
    port: Annotated[
        int | None, typer.Option("--port", min=1, max=65535, help="Take the redirect here.")
    ] = None,
    timeout: Annotated[
        float, typer.Option("--timeout", min=0, metavar="SECONDS", help="How long to wait for you.")
    ] = 300,
    browser: Annotated[bool, typer.Option(help="Open the page, if there is a browser.")] = True,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Log in to a remote server with OAuth. A running broker takes it up at once."""
    from flowseal.login.redirect import listening, open_browser
    from flowseal.login.steps import Steps
    from flowseal.policy.load import load_policy
    from flowseal.state.folder import make_private

    folder = StateFolder.find(state)
    loaded = load_policy(policy_path(policy), folder)
    if (remote := loaded.servers.get(server)) is None:
        raise _unknown(loaded, server)
    oauth = _filled_in(remote)
    make_private(folder.path)

    async def visit(url: str, state: str) -> str:
        host = urlsplit(url).hostname
        prompt = _PROMPT.format(host=host, server=server, url=url, port=redirect.port)
        (warn if json else say)(prompt)
        if browser:
            open_browser(url)
        try:
            return await asyncio.wait_for(redirect.wait(state, warn), timeout)
        except TimeoutError:
            raise FlowsealError(f"No answer came within {timeout:g} s (--timeout).") from None

    steps, scopes = Steps(oauth, remote.routes, remote.ca_file), " ".join(scope or ()).split()
    try:
        with listening(oauth.redirect_uri, port) as redirect:
            made = asyncio.run(steps.log_in(redirect.uri, scopes, visit))
    except FlowsealError as error:
        raise FlowsealError(f"The login to {server} failed. {error}") from None
    with oauth.file.locked():
        oauth.file.write(made)
    _tell_the_broker(policy, folder)
    if json:
        say_json({"server": server, "logged_in": True, "scopes": made.grant["scopes"]})
    else:
        say(f"You are logged in to {server}.")


def logout(
    server: ServerArgument,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Delete a server's login, and have its tokens revoked."""
    from flowseal.login.steps import Steps
    from flowseal.policy.load import load_policy

    folder = StateFolder.find(state)
    loaded = load_policy(policy_path(policy), folder)
    remote, path = loaded.servers.get(server), folder.login(server)
    existed, revoked = path.exists(), False
    if not (remote or existed):
        raise _unknown(loaded, server)
    if existed:
        file = remote.oauth.file if remote and remote.oauth else LoginFile(path, "")
        with file.locked():
            ended = file.read()
            path.unlink(missing_ok=True)
        if ended and remote and remote.oauth:
            steps = Steps(remote.oauth, remote.routes, remote.ca_file)
            try:
                revoked = asyncio.run(steps.revoke(ended))
            except FlowsealError as error:
                warn(str(error))
        _tell_the_broker(policy, folder)
    if json:
        say_json({"server": server, "logged_in": False, "revoked": revoked})
    elif not existed:
        say(f"You were not logged in to {server}.")
    else:
        rest = "" if revoked else " Its tokens are deleted here, but were not revoked there."
        say(f"You are logged out of {server}.{rest}")


def _unknown(policy: "Policy", name: str) -> UsageError:
    remote = ", ".join(one.name for one in policy.servers.values() if one.oauth) or "none"
    return UsageError(f"{policy.path} has no server {name!r}. Those that can log in: {remote}.")


def _filled_in(server: "Server") -> "OAuth":
    from flowseal.broker.servers.secrets import Secrets
    from flowseal.policy.compiling.remote import VARIABLE

    if (oauth := server.oauth) is None:
        raise UsageError(
            f"{server.name} cannot log in. That takes a `url` that is no tcp:// custodian, and no "
            "Authorization in `headers`."
        )
    sources = {source.name: source for source in (*server.secrets, *oauth.secrets)}

    def value(name: str) -> str:
        return Secrets().read(sources[name]) if name in sources else server.env[name]

    def filled(text: str | None) -> str | None:
        return text and VARIABLE.sub(lambda found: value(found[1]), text)

    return replace(
        oauth,
        url=VARIABLE.sub(lambda found: quote(value(found[1]), safe=""), oauth.url),
        client_id=filled(oauth.client_id),
        client_secret=filled(oauth.client_secret),
    )


def _tell_the_broker(policy: Path | None, folder: StateFolder) -> None:
    """A login changes how the server's results are labelled, so it takes effect by a reload."""
    if folder.is_claimed():
        try:
            admin(policy, folder.path).reload()
        except FlowsealError as error:
            warn(f"The broker has not taken that up, so run `flowseal reload`. {error}")
