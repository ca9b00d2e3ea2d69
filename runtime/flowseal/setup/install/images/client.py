"""Runs the steps of a pull."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

from flowseal.flow import Host
from flowseal.places.images import Image, Reference
from flowseal.places.packages import Package
from flowseal.policy.addresses import is_public
from flowseal.policy.routes import is_local_or_literal
from flowseal.sandbox.network.dialling import system_resolver
from flowseal.sandbox.own_code import command_for, import_roots
from flowseal.setup.install.images import logins
from flowseal.setup.install.images.job import DIGEST, JOB, REFERRED, is_loopback
from flowseal.setup.install.settings import (
    InstallError,
    Settings,
    hosts_of,
    proxies,
    text_of,
    transport,
)
from flowseal.setup.install.workshop import StepFailed, Workshop

_LIBRARIES = ("flowseal", "oras", "requests", "urllib3", "jsonschema")
_MOST_REFERRALS = 3


class Images:
    async def resolve(self, shop: Workshop, name: str, wanted: str) -> str:
        await _fetch(shop, Reference.parse(name), pull=False)
        return text_of(shop.folder / DIGEST)

    async def install(self, shop: Workshop, package: Package) -> str:
        """It needs no lock, since the digest covers all of it."""
        await _fetch(shop, Reference.parse(f"{package.name}@{package.version}"), pull=True)
        try:
            Image.read(shop.folder)
        except (ValueError, RecursionError):
            raise InstallError("its settings, such as Env or Cmd, have the wrong form") from None
        await _run(shop, "layers", None)
        return ""


async def _fetch(shop: Workshop, image: Reference, *, pull: bool) -> None:
    insecure = logins.needs_no_tls(image.registry)
    login = await asyncio.to_thread(logins.login_for, image)
    job = {"image": image, "login": login, "insecure": insecure, "pull": pull}
    way = transport(proxies(), logins.authorities_for(image.registry), logins=True)
    own = hosts_of(f"{scheme}://{image.registry}" for scheme in ("https", "http")[: 1 + insecure])
    files = {**way.files, JOB: json.dumps(job).encode()}
    settings = replace(way, files=files, hosts=way.hosts | own)
    for _ in range(_MOST_REFERRALS):
        try:
            return await _run(shop, "fetching", settings)
        except StepFailed:
            new = hosts_of([text_of(shop.folder / REFERRED)]) - settings.hosts
            if not new or not await _may_refer(next(iter(own)), *new):
                raise
            settings = replace(settings, hosts=settings.hosts | new)
    return await _run(shop, "fetching", settings)


async def _may_refer(registry: Host, other: Host) -> bool:
    """A registry's tokens and layers may be on another host, no more private than it is itself."""
    if is_loopback(str(other)):
        return is_loopback(str(registry))
    with suppress(OSError):
        addresses = [a for a in await system_resolver(registry.name) if not isinstance(a, str)]
        return not is_local_or_literal(other) and not any(is_public(a, ()) for a in addresses)
    return False


async def _run(shop: Workshop, step: str, settings: Settings | None) -> None:
    roots = import_roots(_LIBRARIES)
    await shop.run(command_for(f"{__package__}.{step}", roots), settings, roots)
