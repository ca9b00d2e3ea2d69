"""A server's `oauth`: from each client's config, and as people get it wrong."""

import json
import tomllib

import pytest

from flowseal.places.folders import StateFolder
from flowseal.policy.guarded import hidden_paths
from flowseal.policy.load import PolicyError, load_policy
from flowseal.setup.importing.configs import read_config
from flowseal.setup.importing.importer import import_config
from flowseal.setup.importing.saved import Saved
from flowseal.setup.install.lacks import Trial

# Nothing listens there, should an import try the server.
URL = "https://127.0.0.1:1/mcp"
SECRET = "sesame-4471"
OWN = {"client_id": "me", "client_secret": "${CLIENT_SECRET}", "scopes": ["a", "b"]}
INFO = json.dumps({"client_id": "me", "client_secret": SECRET})


def servers(section="mcpServers", **entry):
    return json.dumps({section: {"s": entry}})


ENTRIES = {
    ".mcp.json": (
        servers(
            url=URL,
            oauth={
                "clientId": "me",
                "callbackPort": 8080,
                "scopes": "a b",
                "authServerMetadataUrl": "https://sso.example/r/.well-known/openid-configuration",
            },
        ),
        {
            "client_id": "me",
            "scopes": ["a", "b"],
            "redirect_uri": "http://localhost:8080/callback",
            "issuer": "https://sso.example/r",
        },
    ),
    ".cursor/mcp.json": (
        servers(url=URL, auth={"CLIENT_ID": "me", "CLIENT_SECRET": SECRET, "scopes": ["a", "b"]}),
        OWN | {"redirect_uri": "http://localhost:8787/callback"},
    ),
    ".gemini/settings.json": (
        servers(
            httpUrl=URL,
            authProviderType="dynamic_discovery",
            oauth={"enabled": True, "clientId": "me", "clientSecret": "$APP_SECRET"},
        ),
        {
            "client_id": "me",
            "client_secret": "${APP_SECRET}",
            "redirect_uri": "http://localhost:7777/oauth/callback",
        },
    ),
    ".vscode/mcp.json": (
        servers("servers", url=URL, oauth={"clientId": "me"}),
        {"client_id": "me", "redirect_uri": "http://127.0.0.1:33418/"},
    ),
    ".codex/config.toml": (
        f'mcp_oauth_callback_port = 5555\n[mcp_servers.s]\nurl = "{URL}"\nauth = "oauth"\n'
        'scopes = ["a"]\noauth_resource = "urn:r"\n',
        {"scopes": ["a"], "redirect_uri": "http://127.0.0.1:5555/callback", "resource": "urn:r"},
    ),
    "remote.json": (
        servers(
            command="npx",
            args=[
                *("-y", "mcp-remote", "--resource", "https://r.example/", URL, "9696"),
                *("--static-oauth-client-info", INFO, "--authorize-param", "audience=x=y"),
                *("--static-oauth-client-metadata", '{"scope": "a b"}', "--host", "127.0.0.1"),
            ],
        ),
        OWN
        | {
            "redirect_uri": "http://127.0.0.1:9696/oauth/callback",
            "resource": "https://r.example/",
            "parameters": {"audience": "x=y"},
        },
    ),
    "plain.json": (servers(url=URL, oauth={"enabled": True}), None),
}


@pytest.mark.parametrize("file", ENTRIES)
def test_each_clients_settings_are_imported(tmp_path, monkeypatch, file):
    monkeypatch.setenv("HOME", str(tmp_path))
    text, wanted = ENTRIES[file]
    policy, state = tmp_path / "policy.toml", StateFolder(tmp_path / "state")

    def untried(_, names):
        return dict.fromkeys(names, Trial("unknown"))

    config = read_config(Saved(tmp_path / file, text))
    imported = import_config(config, policy, state, print, untried)
    [outcome] = imported.outcomes
    assert outcome.status == "imported", outcome.reason
    table, server = tomllib.loads(policy.read_text())["servers"]["s"], imported.policy.servers["s"]
    assert (table["url"], table.get("oauth")) == (URL, wanted)
    assert SECRET not in policy.read_text() and not server.secrets
    if SECRET in text:
        [source] = server.oauth.secrets
        assert source.file.read_text() == SECRET
        assert str(source.file) in hidden_paths(imported.policy, state)


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (f'oauth = {{ client_id = "a", client_secret = "{SECRET}" }}', "must name one of"),
        ('oauth = { client_id = "a", client_secret = "${S}" }', "not in `secrets`"),
        ('oauth.redirect_uri = "http://0.0.0.0:80/"', "is not on this machine"),
        ('oauth.scopes = ["a"]\nheaders.authorization = "x"', "cannot stand beside"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, lines, complaint):
    with pytest.raises(PolicyError, match=complaint) as refused:
        load_policy(tmp_path / "policy.toml", text=f'[servers.s]\nurl = "{URL}"\n{lines}')
    assert SECRET not in str(refused.value)
