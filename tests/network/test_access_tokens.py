"""Which OIDC access tokens name a person, and how the issuer's keys are fetched."""

import asyncio
import base64
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal import FlowsealError, SessionRevoked
from flowseal.broker.network import issuer_keys
from flowseal.broker.network.issuer_keys import IssuerKeys, usable
from flowseal.broker.network.oidc import Subject, subject_of
from flowseal.flow import Person
from network.issuing import AUDIENCE, DISCOVERY, Issuer
from support.certificates import Authority
from support.stage import ME

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)
seeded = settings(derandomize=True, max_examples=200, deadline=None)


@pytest.fixture
def issuer(tmp_path):
    with Issuer(Authority(tmp_path)) as issuer:
        yield issuer


@pytest.fixture
def keys(issuer):
    return IssuerKeys(issuer.url, issuer.ca_file)


@pytest.fixture
def check(keys):
    with asyncio.Runner() as runner:
        yield lambda token: runner.run(subject_of(token, keys, AUDIENCE))


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()


def is_outage(check, token):
    with pytest.raises(FlowsealError) as failure:
        check(token)
    return not isinstance(failure.value, SessionRevoked)


def test_each_providers_claims_give_the_person_and_the_rights(issuer, check):
    bare = {"typ": None, "scope": None, "email_verified": None, "aud": AUDIENCE}
    for claims, approves, speaks in (
        ({}, False, False),
        ({"scope": "email flowseal:approve", "email": "Me@Example.ORG"}, True, False),
        ({"scope": "flowseal:approved xflowseal:approve flowseal:speak"}, False, True),
        (bare | {"scp": "read flowseal:approve", "xms_edov": True}, True, False),  # Entra
        (bare | {"scp": ["flowseal:approve"]}, True, False),  # Okta
        ({"email_verified": "true", "nbf": int(time.time()) + 20}, False, False),
    ):
        assert check(issuer.token(**claims)) == Subject(Person(ME), approves, speaks)
    assert issuer.asked == [DISCOVERY, "/keys"]


def test_a_token_with_a_wrong_claim_is_refused(issuer, check):
    for claims, complaint in (
        ({"exp": int(time.time()) - 1}, "has expired"),
        ({"exp": None}, '"exp" claim'),
        ({"nbf": int(time.time()) + 3600}, "not yet valid"),
        ({"iss": issuer.url + "2"}, "issuer"),
        ({"iss": issuer.url[:-1]}, "issuer"),
        ({"aud": "account"}, "another audience"),
        ({"aud": None}, '"aud" claim'),
        ({"typ": "ID"}, "ID token"),
        ({"token_use": "id"}, "ID token"),
        ({"cnf": {"jkt": "x"}}, "bound to a key"),
        ({"email_verified": False}, "not verified"),
        ({"email_verified": "false"}, "not verified"),
        ({"xms_edov": False}, "not verified"),
        *(
            ({"email": email}, "no plain address")
            for email in (None, "me", [ME], f"x <{ME}>", f" {ME}", f"{ME},{ME}", "*@example.org")
        ),
        ({"email": "mar\N{KELVIN SIGN}@example.org"}, "no plain address"),
    ):
        with pytest.raises(SessionRevoked, match=complaint):
            check(issuer.token(**claims))


def test_only_the_issuers_signing_keys_count(issuer, check):
    strong = rsa.generate_private_key(65537, 2048)
    issuer.add_key("rsa", strong, "RS256", alg="RS256", use="sig")
    issuer.add_key("pss", strong, "PS256")
    issuer.add_key("ed", ed25519.Ed25519PrivateKey.generate(), "EdDSA")
    issuer.add_key("sealing", strong, "RS256", use="enc", alg="RSA-OAEP")
    issuer.add_key("only-rs", strong, "PS256", alg="RS256")
    issuer.listed.append({"kty": "oct", "kid": "shared", "k": encoded("s" * 40)})
    for kid in ("rsa", "pss", "ed"):
        assert check(issuer.token(kid)).person == Person(ME)
    head, _, signature = issuer.token().split(".")
    for forged in (
        issuer.token("sealing"),
        issuer.token("only-rs"),
        jwt.encode(issuer.claims(), json.dumps("s" * 40), "HS256", {"kid": "shared"}),
        jwt.encode(issuer.claims(), None, "none", {"kid": "first"}),
        jwt.encode(issuer.claims(), ec.generate_private_key(ec.SECP256R1()), "ES256"),
        f"{head}.{encoded(issuer.claims(scope='flowseal:approve'))}.{signature}",
        "opaque",
    ):
        assert not is_outage(check, forged)


def test_made_up_key_ids_fetch_nothing_and_a_new_key_is_found(issuer, check, monkeypatch):
    monkeypatch.setattr(issuer_keys, "PAUSE_SECONDS", 3600)
    check(issuer.token())
    for number in range(20):
        issuer.add_key(f"k{number}")
        assert not is_outage(check, issuer.token(f"k{number}"))
    assert issuer.asked.count("/keys") == 1
    monkeypatch.setattr(issuer_keys, "PAUSE_SECONDS", 0)
    del issuer.listed[0]
    assert check(issuer.token("k3"))
    assert not is_outage(check, issuer.token("first"))


def test_keys_outlast_an_outage_for_a_time(issuer, check, monkeypatch):
    check(issuer.token())
    pages, issuer.pages = issuer.pages, {}
    monkeypatch.setattr(issuer_keys, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(issuer_keys, "FRESH_SECONDS", 0)
    assert check(issuer.token())
    monkeypatch.setattr(issuer_keys, "STALE_SECONDS", 0)
    assert is_outage(check, issuer.token())
    issuer.pages = pages
    monkeypatch.setattr(issuer_keys, "STALE_SECONDS", 3600)
    assert check(issuer.token())


def test_keys_come_only_from_the_issuer_itself_over_tls(issuer, check, monkeypatch, caplog):
    monkeypatch.setattr(issuer_keys, "PAUSE_SECONDS", 0)
    about = issuer.pages[DISCOVERY]
    for change, cause in (
        ({"issuer": "https://other.example"}, "calls itself"),
        ({"jwks_uri": about["jwks_uri"].replace("https", "http")}, "not an https address"),
        ({"padding": "x" * issuer_keys.MAX_BYTES}, "more than 1 MiB"),
    ):
        issuer.pages[DISCOVERY] = about | change
        assert is_outage(check, issuer.token())
        assert cause in caplog.text
    issuer.pages[DISCOVERY] = about
    with pytest.raises(FlowsealError, match="cannot get the keys"):
        asyncio.run(subject_of(issuer.token(), IssuerKeys(issuer.url, None), AUDIENCE))
    assert "/keys" not in issuer.asked
    assert check(issuer.token())


def test_any_header_or_claim_gives_a_refusal_or_the_same_person(issuer, check):
    @seeded
    @given(st.sampled_from([*issuer.claims(), "nbf", "scp", "jti"]), JSON)
    def claim(key, value):
        signed = jwt.PyJWS().encode(
            json.dumps(issuer.claims() | {key: value}).encode(), *issuer.secrets["first"]
        )
        try:
            assert check(signed) == Subject(Person(ME), False, False)
        except SessionRevoked:
            return

    @seeded
    @given(st.sampled_from(["alg", "kid", "crit", "b64", "typ"]), JSON)
    def header(key, value):
        rest = issuer.token().partition(".")[2]
        assert not is_outage(check, f"{encoded({'alg': 'ES256', key: value})}.{rest}")

    @seeded
    @given(st.sampled_from([*issuer.listed[0], "alg", "use", "n"]), JSON)
    def listed_key(key, value):
        assert all(one.key_type == "EC" for one in usable(issuer.listed[0] | {key: value}))

    claim()
    header()
    listed_key()
