"""Installs the servers of a policy, and brings its lock up to date."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from flowseal.places.images import Reference
from flowseal.places.packages import Package
from flowseal.policy.model import Policy, Server
from flowseal.setup.install.images.volumes import fill_volumes
from flowseal.setup.install.installer import Installer, InstallError, Progress
from flowseal.setup.install.locking import save_locks
from flowseal.wire.json import JsonObject


@dataclass(frozen=True, slots=True)
class Result:
    name: str
    package: Package
    status: Literal["installed", "present", "failed"]
    reason: str = ""
    note: str = ""

    def as_json(self) -> JsonObject:
        row = {"name": self.name, "package": str(self.package), "folder": str(self.package.folder)}
        said = {"status": self.status, "reason": self.reason, "note": self.note}
        return row | {key: text for key, text in said.items() if text}


def install_servers(
    policy: Policy, names: Sequence[str], update: bool, progress: Progress
) -> list[Result]:
    async def install_all() -> list[Result]:
        async with Installer(policy.layers, progress) as installer:
            servers = (policy.every_server[name] for name in names)
            jobs = (_install(installer, s, s.package, update) for s in servers if s.package)
            return await asyncio.gather(*jobs)

    results = asyncio.run(install_all())
    packages = [server.package for server in policy.every_server.values() if server.package]
    packages += (result.package for result in results if result.status != "failed")
    save_locks(policy.path, packages, progress)
    return results


async def _install(installer: Installer, server: Server, old: Package, update: bool) -> Result:
    package, note = old, ""
    try:
        if update and not old.is_image:
            package = await installer.relock(old)
            if package.lock != (old.lock or old.installed_lock()):
                note = "Its lock has changed. `flowseal reload` applies that to a running broker."
        elif update and Reference.parse(old.name).tag:
            newest = await installer.resolve("image", old.name, "")
            if newest != old:
                note = f'Its tag has moved. To follow it, set package = "{newest}".'
        is_new = await installer.install(package)
        fill_volumes(server)
    except InstallError as error:
        fix = "\n    If its lock no longer fits, `flowseal install --update` makes a new one."
        return Result(
            server.name, old, "failed", f"{error}{fix if old.lock and not update else ''}"
        )
    if not (package.is_image or package.lock or package.installed_lock()):
        note = "It has no lock yet. `flowseal install --update` makes one."
    return Result(server.name, package, "installed" if is_new else "present", note=note)
