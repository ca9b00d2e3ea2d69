"""Who gets in over HTTPS, and how a client finds out where to sign in."""

import http.client
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from starlette.requests import Request

from flowseal.frontends.gateway.http.admission import Rejected
from flowseal.frontends.gateway.https.addresses import METADATA, Address, address_of
from flowseal.frontends.gateway.https.session_ids import handshake_in, new_id
from flowseal.frontends.gateway.requests import read_handshake
from flowseal.v1.front_end_pb2 import Issuer
from interop.programs import node_modules
from login.browser import visit
from support.https import GREETING, Chat, new_site, request

LOGIN = Path(__file__).parents[1] / "login"
seeded = settings(derandomize=True, max_examples=200, deadline=None)


@pytest.mark.parametrize("path", ["/mcp", "/mcp/my%20work"])
def test_a_challenge_leads_to_the_issuer_and_asks_for_no_right_to_approve(site, path):
    refused = site.http.post(site.url(0, path), json=request("initialize"))
    where = site.url(0, METADATA + path)
    assert refused.status_code == 401
    assert refused.headers["www-authenticate"] == (
        f'Bearer realm="flowseal", resource_metadata="{where}", scope="openid email"'
    )
    metadata = site.http.get(where).json()
    assert metadata["resource"] == site.url(0, path)
    assert metadata["authorization_servers"] == [site.issuer.url]
    assert metadata["scopes_supported"] == ["openid", "email"]


def test_an_audience_is_the_resource_only_where_it_covers_the_url():
    address = Address("https://a.example", "/mcp/work")
    for audience, covers in {
        "https://a.example/mcp": True,
        "https://a.example/": True,
        "https://a.example/mc": False,
        "https://a.exam": False,
        "https:": False,
    }.items():
        resource = address.metadata(Issuer(url="x", audience=audience))["resource"]
        assert resource == (audience if covers else "https://a.example/mcp/work")
    assert "resource_metadata" not in str(address.challenge(Issuer(), had_credential=False))


def test_a_refused_request_reaches_no_tool(site):
    chat = Chat(site, site.token(person := site.newcomer()))
    for headers, status in (
        ({"authorization": None}, 401),
        ({"authorization": "Bearer flp_wrong"}, 401),
        ({"authorization": "Bearer é".encode()}, 401),
        ({"authorization": f"Basic {chat.token}"}, 401),
        ({"authorization": f"Bearer {site.token(person, exp=int(time.time()) - 1)}"}, 401),
        ({"authorization": f"Bearer {site.token(person, aud='another')}"}, 401),
        ({"authorization": f"Bearer {site.token('eve@outside.example')}"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": f"http://127.0.0.1:{site.ports[0]}"}, 403),
        ({"host": 'a", error="x'}, 400),
        ({"mcp-session-id": chat.id.replace("2025-11-25", "2025-06-18")}, 404),
    ):
        response = chat.post(request("tools/call", GREETING), **headers)
        assert response.status_code == status and response.json()["error"]["message"], headers
        assert ("www-authenticate" in response.headers) == (status == 401)
    assert site.mail.heard == []
    assert not chat.call(GREETING, origin=site.url(0, "")).get("isError")


def test_a_stranger_is_refused_before_the_body(site):
    connection = http.client.HTTPSConnection("127.0.0.1", site.ports[0], context=site.trust)
    headers = {"content-length": "1000000", "authorization": "Bearer flp_wrong"}
    connection.request("POST", "/mcp", headers=headers | {"content-type": "application/json"})
    assert 'error="invalid_token"' in connection.getresponse().headers["www-authenticate"]
    connection.close()


def test_a_sessions_token_stays_in_its_session_and_ends_with_it(site):
    admin = site.brokers[0].admin
    chat = Chat(site, admin.issue_token("bound").token)
    assert chat.sends(GREETING, at=1)
    assert "bound to session" in str(Chat(site, chat.token, "/mcp/other").call(GREETING))
    admin.reset_session("bound")
    assert chat.post(request("ping")).status_code == 401
    assert len(site.mail.heard) == 1


@seeded
@given(st.text(max_size=8), st.sampled_from(["", "/mcp", "/mcp/", METADATA]), st.text(max_size=8))
def test_no_host_or_path_can_add_to_a_challenge(host, start, rest):
    scope = {"type": "http", "raw_path": (start + rest).encode()}
    for name in (host, "a.example"):
        try:
            address = address_of(Request(scope | {"headers": [(b"host", name.encode())]}))
        except Rejected:
            continue
        [said] = address.challenge(Issuer(url="x"), had_credential=False).values()
        assert said.count('"') == 6 and said.isascii() and said.isprintable() and "\\" not in said
        assert address.session.isprintable()


@seeded
@given(st.sampled_from(["claude-code", "q cli", "?"]), st.booleans(), st.text(max_size=3))
def test_a_session_id_gives_back_its_handshake_to_its_person_alone(client, forms, noise):
    capabilities = {"elicitation": {}} if forms else noise
    handshake = read_handshake({"clientInfo": {"name": client}, "capabilities": capabilities})
    id = new_id(handshake, "a@example.org")
    assert handshake_in(id, "a@example.org") == handshake
    assert handshake_in(id, noise) is handshake_in(f"{id}.{noise}", "a@example.org") is None


class Memory:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.slow
async def test_the_sdks_client_signs_in_by_itself_at_a_real_issuer(tmp_path):
    command = ["node", LOGIN / "issuer.mjs", node_modules("oidc", LOGIN / "pins"), tmp_path / "log"]
    sent_to, memory = [], Memory()

    async def browse(url):
        sent_to.append(parse_qs(urlsplit(visit(url)).query))

    async def come_back():
        return AuthorizationCodeResult(**{key: value[0] for key, value in sent_to[-1].items()})

    def people(site):
        return f'issuer = "{url}"\naudience = "{site.url(0, "/mcp/broker")}"\n'

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("issuer ")).split()[1]
            with new_site(tmp_path, 2, people) as site:
                about = OAuthClientMetadata(redirect_uris=["http://localhost/callback"])
                resource = site.url(0, "/mcp/broker")
                auth = OAuthClientProvider(resource, about, memory, browse, come_back)
                async with site.sdk(path="/mcp/broker", auth=auth, mode="legacy") as client:
                    assert not (await client.call_tool(**GREETING)).is_error
                    first, auth.context.token_expiry_time = memory.tokens.access_token, 1
                    assert not (await client.call_tool(**GREETING)).is_error
                assert memory.tokens.access_token != first and len(sent_to) == 1
                assert len(site.mail.heard) == 2
        finally:
            process.kill()
