"""The policy's user signs in with access tokens, at a real broker."""

import base64
import hashlib
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx2
import pytest

from flowseal import SessionRevoked, UsageError
from interop.programs import node_modules
from login.browser import visit
from network.issuing import Issuer
from support.afar import Afar
from support.certificates import Authority
from support.rig import eventually
from support.stage import EMILY, HARMLESS, ME, Stage, header

HELLO = {"to": EMILY, "body": HARMLESS}
LOGIN = Path(__file__).parents[1] / "login"


@pytest.fixture
def start(tmp_path):
    with Stage(tmp_path) as stage, Afar(tmp_path) as afar:

        def start(settings):
            mail = stage.decoy()
            policy = f"{header('none')}[people]\n{settings}{stage.custodian('mail', mail)}"
            stage.start(policy, *afar.options)
            return afar, mail

        yield start


def test_a_stream_follows_a_renewed_token_and_ends_with_one_that_is_not(start, tmp_path):
    with Issuer(Authority(tmp_path)) as issuer:
        afar, mail = start(issuer.settings())
        afar.client(issuer.token()).call("mail_send_mail", HELLO)
        file, end = tmp_path / "token", int(time.time()) + 6
        file.write_text(f"\N{BOM}{issuer.token(exp=end)}\r\n")
        renewing = afar.client("", FLOWSEAL_TOKEN_FILE=str(file))
        lapsing = afar.client(issuer.token(exp=end))
        assert renewing.list_tools()
        assert lapsing.list_tools()
        eventually(lambda: time.time() > end)
        file.write_text(issuer.token())
        renewing.call("mail_send_mail", HELLO)
        with pytest.raises(SessionRevoked, match="has expired"):
            lapsing.call("mail_send_mail", HELLO)
        file.write_text(issuer.token(email=EMILY))
        with pytest.raises(SessionRevoked, match="may not use this broker"):
            renewing.call("mail_send_mail", HELLO)
        assert mail.heard == [HELLO, HELLO]


def access_token(issuer, resource, scope):
    """By the authorisation code flow, as the account `me`."""
    verifier, back = "v" * 43, "http://localhost/callback"
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    asked = {"client_id": "by-hand", "redirect_uri": back, "resource": resource}
    query = {"response_type": "code", "scope": scope, "code_challenge_method": "S256"}
    sent_to = visit(f"{issuer}/auth?{urlencode(asked | query | {'code_challenge': challenge})}")
    code = parse_qs(urlsplit(sent_to).query)["code"][0]
    form = asked | {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    form["client_secret"] = "the-client's own secret/1234"
    return httpx2.post(f"{issuer}/token", data=form, trust_env=False).json()["access_token"]


@pytest.mark.slow
def test_oidc_providers_tokens_sign_in_with_the_rights_of_their_scope(start, tmp_path):
    modules, resource = node_modules("oidc", LOGIN / "pins"), "https://broker.example/"
    command = ["node", LOGIN / "issuer.mjs", modules, tmp_path / "journal"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if line.startswith("issuer ")).split()[1]
            afar, mail = start(f'issuer = "{url}"\naudience = "{resource}"\n')
            with pytest.raises(SessionRevoked, match="another audience"):
                afar.client(access_token(url, f"{resource}2", "read")).call("mail_send_mail", {})
            agents = access_token(url, resource, "read")
            afar.client(agents, ME).call("mail_send_mail", HELLO)
            assert mail.heard == [HELLO]
            with pytest.raises(UsageError, match="may approve"):
                afar.admin(agents).reset_session(ME)
            afar.admin(access_token(url, resource, "flowseal:approve")).reset_session(ME)
        finally:
            process.kill()
