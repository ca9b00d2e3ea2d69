"""Installs npm packages: fetched with no script running, then built with no credential."""

import asyncio
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flowseal.places.locks import spelled
from flowseal.places.packages import Package
from flowseal.places.runtimes import find_runtime
from flowseal.setup.install.npm_settings import read_npm_settings
from flowseal.setup.install.settings import InstallError, Settings, text_of, without_login
from flowseal.setup.install.workshop import StepFailed, Workshop

_PROJECT = {"name": "server", "private": True}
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

    async def lock(self, shop: Workshop, package: Package) -> str:
        await self._fetch(shop, package.requirements, "--package-lock-only")
        return _lock_in(shop.folder)

    async def install(self, shop: Workshop, package: Package) -> str:
        """Gives its lock, as it was before any install script ran."""
        if package.lock:
            _lay_out(shop.folder, package)
            await self._run(shop, ["ci", "--ignore-scripts"], self._for_fetching())
        else:
            await self._fetch(shop, package.requirements)
        lock = package.lock or _lock_in(shop.folder)
        await self._build(shop, lock)
        await asyncio.to_thread(_link_commands, shop.folder)
        return lock

    async def _fetch(self, shop: Workshop, requirements: Sequence[str], *options: str) -> None:
        (shop.folder / "package.json").write_text(json.dumps(_PROJECT))
        options += ("--ignore-scripts", "--save-exact", "--omit-lockfile-registry-resolved")
        await self._run(shop, ["install", *options, "--", *requirements], self._for_fetching())

    def _for_fetching(self) -> Settings:
        settings = self._settings.for_step(logins=True)
        if self._settings.has_logins:
            return replace(settings, env={**settings.env, **_NO_CODE})
        return settings

    async def _build(self, shop: Workshop, lock: str) -> None:
        """`npm install` does without an optional package that fails to build. `rebuild` stops."""
        settings, packages = self._settings.for_step(logins=False), json.loads(lock).items()
        optional = [at for at, p in packages if p.get("optional") and p.get("hasInstallScript")]
        try:
            await self._run(shop, ["rebuild"], settings)
        except StepFailed:
            if not optional:
                raise
            await shop.run(["rm", "-rf", "--", *optional], None)
            await self._run(shop, ["rebuild"], settings)

    async def _run(self, shop: Workshop, arguments: list[str], settings: Settings) -> None:
        await shop.run([*self._npm, *_QUIET, f"--prefix={shop.folder}", *arguments], settings)


def _lock_in(folder: Path) -> str:
    """npm's own, less where each package came from, which is this machine's business."""
    file = folder / "package-lock.json"
    try:
        packages = json.loads(text_of(file) if file.is_file() and not file.is_symlink() else "")
        for entry in (packages := packages["packages"]).values():
            for key in ("funding", "license", "deprecated"):
                entry.pop(key, None)
            if (url := entry.get("resolved", "")).startswith(("http", "git+http")):
                entry["resolved"] = without_login(url)
                if "/-/" in url:
                    del entry["resolved"]
        return spelled(packages)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InstallError("npm made no lock of it. Use npm 7 or later") from None


def _lay_out(folder: Path, package: Package) -> None:
    packages = json.loads(package.lock)
    try:
        wanted = packages[""]["dependencies"]
        fits = wanted[package.name] == package.version
    except (KeyError, TypeError):
        fits = False
    if not fits:
        raise InstallError("its entry in the lock is damaged")
    (folder / "package.json").write_text(json.dumps(_PROJECT | {"dependencies": wanted}))
    lock = {"name": _PROJECT["name"], "lockfileVersion": 3, "packages": packages}
    (folder / "package-lock.json").write_text(json.dumps(lock))


def _link_commands(folder: Path) -> None:
    if not (folder / "node_modules/.bin").is_dir():
        raise InstallError("it has no command to run. Check the package's name")
    if os.path.lexists(folder / "bin"):
        raise InstallError("its install script wrote outside its own package")
    (folder / "bin").symlink_to("node_modules/.bin")
