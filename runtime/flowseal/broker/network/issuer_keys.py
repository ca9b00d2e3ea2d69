"""Fetches and keeps the keys with which the policy's OIDC issuer signs."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress

import httpx2
import jwt

from flowseal.messages.errors import FlowsealError
from flowseal.sandbox.network.trust import client_context
from flowseal.wire.json import Json, JsonObject, loads

# With a shared secret, whoever could check a token could make one.
ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
)
FRESH_SECONDS = 300
STALE_SECONDS = 3600  # for which keys outlast an issuer that does not answer
PAUSE_SECONDS = 5  # between fetches, whatever key ids callers make up
FETCH_SECONDS = 10
MAX_BYTES = 1 << 20
MAX_KEYS = 64

_AWAY = (
    "The broker cannot get the keys of the sign-in service, so the credential was not checked. "
    "Try again soon. The broker's log has the cause."
)

log = logging.getLogger("flowseal")


class IssuerKeys:
    def __init__(self, issuer: str, ca_file: str | None) -> None:
        self._issuer, self._ca_file = issuer, ca_file
        self.name = issuer  # as it spells itself, with or without a last slash
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def matching(self, algorithm: str, key_id: str | None) -> list[jwt.PyJWK]:
        """Raises a FlowsealError if there is none and the issuer cannot be asked."""
        now = time.monotonic()
        wanted = now > self._fetched + FRESH_SECONDS or not self._known(algorithm, key_id)
        if wanted and not self._fetching and now > self._tried + PAUSE_SECONDS:
            self._fetching = asyncio.create_task(self._refresh())
        if self._fetching and not self._known(algorithm, key_id):
            await asyncio.shield(self._fetching)
        if not (found := self._known(algorithm, key_id)) and self._fetched < self._tried:
            raise FlowsealError(_AWAY)
        return found

    def _known(self, algorithm: str, key_id: str | None) -> list[jwt.PyJWK]:
        keys = self._keys if time.monotonic() < self._fetched + STALE_SECONDS else []
        return [x for x in keys if x.algorithm_name == algorithm and key_id in (None, x.key_id)]

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                self.name, self._keys = await self._fetch()
            self._fetched = self._tried = time.monotonic()
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, FlowsealError) as error:
            self._tried = time.monotonic()
            cause = str(error) or "no answer in time"
            log.error("people.issuer %s gave no keys: %r", self._issuer, cause[:500])
        finally:
            self._fetching = None

    async def _fetch(self) -> tuple[str, list[jwt.PyJWK]]:
        trusted = await asyncio.to_thread(client_context, self._ca_file)
        base = self._issuer.rstrip("/")
        async with httpx2.AsyncClient(verify=trusted, trust_env=False, timeout=None) as client:
            about = await _document(client, f"{base}/.well-known/openid-configuration")
            name, url = about.get("issuer"), about.get("jwks_uri")
            if not isinstance(name, str) or name.rstrip("/") != base:
                raise ValueError(f"it calls itself {name}, which people.issuer must match")
            schemes = "https://", base.partition(":")[0] + "://"
            if not isinstance(url, str) or not url.startswith(schemes):
                raise ValueError("its jwks_uri is not an https address")
            listed = (await _document(client, url)).get("keys")
        if not isinstance(listed, list):
            raise ValueError(f"{url} has no list of keys")
        return name, await asyncio.to_thread(
            lambda: [key for one in listed[:MAX_KEYS] for key in usable(one)]
        )


async def _document(client: httpx2.AsyncClient, url: str) -> JsonObject:
    body = b""
    async with client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response:
        if response.status_code != 200:
            raise ValueError(f"{url} answered {response.status_code}")
        async for chunk in response.aiter_raw():
            if len(body := body + chunk) > MAX_BYTES:
                raise ValueError(f"{url} sent more than {MAX_BYTES >> 20} MiB")
    if not isinstance(document := loads(body), dict):
        raise ValueError(f"{url} sent no JSON object")
    return document


def usable(listed: Json) -> Iterator[jwt.PyJWK]:
    """One for each algorithm that the key serves. Keycloak also lists keys for encryption."""
    if not isinstance(listed, dict) or listed.get("use", "sig") != "sig" or "d" in listed:
        return
    for algorithm in ALGORITHMS:
        if listed.get("alg", algorithm) == algorithm:
            with suppress(jwt.PyJWTError, ValueError, TypeError):
                key = jwt.PyJWK(listed, algorithm)
                if key.key_type != "RSA" or key.key.key_size >= 2048:
                    yield key
