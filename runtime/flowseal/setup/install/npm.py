"""Installs npm packages: fetched with no script running, then built with no credential."""

import asyncio
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flowseal.places.runtimes import find_runtime
from flowseal.setup.install.npm_settings import read_npm_settings
from flowseal.setup.install.settings import InstallError, Settings, text_of
from flowseal.setup.install.workshop import Workshop

_QUIET = ("--no-audit", "--no-fund", "--no-update-notifier", "--no-progress", "--no-color")
# To fetch a git dependency npm runs its scripts and heeds its .npmrc, even with --ignore-scripts.
_NO_CODE = {
    "npm_config_ignore_scripts": "true",
    "npm_config_allow_git": "none",
    "npm_config_git": "/bin/false",
    "npm_config_script_shell": "/bin/false",
    "npm_config_node_options": "--no-deprecation",
}


class Npm:
    def __init__(self) -> None:
        if missing := [name for name in ("node", "npm") if not shutil.which(name)]:
            raise InstallError(
                f"it needs Node.js, and {missing[0]} is not on PATH. Install Node.js with npm, "
                "then run this again"
            )
        self.interpreter = find_runtime(["node"], {}).executable
        script = Path(os.path.realpath(find_runtime(["npm"], {}).executable))
        self._npm = (self.interpreter, str(script)) if script.suffix == ".js" else (str(script),)
        self._settings = read_npm_settings(self._npm)

    async def resolve(self, shop: Workshop, name: str, wanted: str) -> str:
        await self._fetch(shop, [f"{name}@{wanted or 'latest'}"], "--package-lock-only")
        try:
            lock = json.loads(text_of(shop.folder / "package-lock.json"))
            return str(lock["packages"][f"node_modules/{name}"]["version"])
        except (ValueError, KeyError):
            raise InstallError("npm names no version of it. Use npm 7 or later") from None

    async def install(self, shop: Workshop, requirements: Sequence[str]) -> None:
        await self._fetch(shop, requirements)
        await self._run(shop, ["rebuild"], self._settings.for_step(logins=False))
        await asyncio.to_thread(_link_commands, shop.folder)

    async def _fetch(self, shop: Workshop, requirements: Sequence[str], *options: str) -> None:
        (shop.folder / "package.json").write_text('{"name": "server", "private": true}\n')
        settings = self._settings.for_step(logins=True)
        if self._settings.has_logins:
            settings = replace(settings, env={**settings.env, **_NO_CODE})
        options += ("--ignore-scripts", "--save-exact", "--omit-lockfile-registry-resolved")
        await self._run(shop, ["install", *options, "--", *requirements], settings)

    async def _run(self, shop: Workshop, arguments: list[str], settings: Settings) -> None:
        await shop.run([*self._npm, *_QUIET, f"--prefix={shop.folder}", *arguments], settings)


def _link_commands(folder: Path) -> None:
    if not (folder / "node_modules/.bin").is_dir():
        raise InstallError("it has no command to run. Check the package's name")
    if os.path.lexists(folder / "bin"):
        raise InstallError("its install script wrote outside its own package")
    (folder / "bin").symlink_to("node_modules/.bin")
