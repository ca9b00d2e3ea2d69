"""Puts packages in their folders: side by side, whole or not at all, and once however many ask."""

import asyncio
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.places.packages import LOCK, Package, Registry, servers_folder
from flowseal.policy.limits import Layers
from flowseal.sandbox.launcher import Launcher
from flowseal.setup.install.images.client import Images
from flowseal.setup.install.npm import Npm
from flowseal.setup.install.pypi import Pypi
from flowseal.setup.install.settings import InstallError
from flowseal.setup.install.vetting import vet
from flowseal.setup.install.workshop import Workshop

__all__ = ["InstallError", "Installer", "Registry", "install"]

Progress = Callable[[str], None]

AT_ONCE = 4

_CLIENTS: dict[Registry, Callable[[], Npm | Pypi | Images]] = {
    "npm": Npm,
    "pypi": Pypi,
    "image": Images,
}
_PAUSE_SECONDS, _REMINDER_SECONDS = 0.1, 15


def install(package: Package, layers: Layers, progress: Progress) -> bool:
    """Whether this call installed it. Raises InstallError."""

    async def alone() -> bool:
        async with Installer(layers, progress) as installer:
            return await installer.install(package)

    return asyncio.run(alone())


class Installer:
    """Its methods may run side by side. They raise InstallError."""

    def __init__(self, layers: Layers, progress: Progress) -> None:
        self._launcher, self._progress = Launcher(layers), progress
        self._starting, self._turns = asyncio.Lock(), asyncio.Semaphore(AT_ONCE)
        self._under_way: list[Package] = []
        self._asked = self._done = 0

    async def __aenter__(self) -> "Installer":
        self._reminder = asyncio.create_task(self._remind())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._reminder.cancel()
        await self._launcher.close()

    async def resolve(self, registry: Registry, name: str, wanted: str) -> Package:
        """The version that a tag, a range or nothing ("") means now."""
        self._progress(f"Asking the registry for the version of {registry}:{name} ...")
        with _explained(f"cannot find {registry}:{name}"):
            client = _CLIENTS[registry]()
            async with self._scratch() as shop:
                version = await client.resolve(shop, name, wanted)
            try:
                return Package.parse(str(Package(registry, name, version)))
            except ValueError:
                raise InstallError(f"its version, {version[:40]!r}, cannot be pinned") from None

    async def relock(self, package: Package) -> Package:
        """With the newest dependencies that it allows."""
        with _explained(f"cannot lock {package}"):
            if isinstance(client := _CLIENTS[package.registry](), Images):
                return package
            self._progress(f"Asking the registry for the dependencies of {package} ...")
            async with self._scratch() as shop:
                return replace(package, lock=await client.lock(shop, package))

    async def install(self, package: Package) -> bool:
        """Whether this call installed it."""
        with _explained(f"cannot install {package}"):
            # Another run may take the folder meanwhile, for another lock.
            while not (folder := package.folder).exists():
                async with _turn(folder, package, self._progress):
                    if not folder.exists():
                        await self._counted(package, folder)
                        return True
        return False

    async def _counted(self, package: Package, folder: Path) -> None:
        self._asked += 1
        async with self._turns:
            self._progress(f"Installing {package} ...")
            self._under_way.append(package)
            began = time.monotonic()
            try:
                await self._fill(package, folder)
            except (InstallError, SandboxError, OSError):
                self._progress(f"Could not install {package} ({self._done + 1}/{self._asked}).")
                raise
            finally:
                self._under_way.remove(package)
                self._done += 1
            seconds = time.monotonic() - began
            self._progress(f"Installed {package} in {seconds:.0f} s ({self._done}/{self._asked}).")

    async def _fill(self, package: Package, folder: Path) -> None:
        client = _CLIENTS[package.registry]()
        partial = folder.with_name(f".{folder.name}.partial")
        _remove(partial)  # left by a run that was killed
        partial.mkdir()
        try:
            lock = await client.install(await self._workshop(partial), package)
            if not isinstance(client, Images):
                await asyncio.to_thread(vet, partial, client.interpreter)
                with open(partial / LOCK, "x") as file:  # a script may have left a link there
                    file.write(package.lock or lock)
            partial.rename(folder)
        finally:
            _remove(partial)

    async def _workshop(self, folder: Path) -> Workshop:
        async with self._starting:
            if not self._launcher.in_force:
                await self._launcher.start()
        return Workshop(self._launcher, folder)

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Workshop]:
        servers_folder().mkdir(parents=True, exist_ok=True)
        async with self._turns:
            with tempfile.TemporaryDirectory(prefix=".resolving-", dir=servers_folder()) as folder:
                yield await self._workshop(Path(folder))

    async def _remind(self) -> None:
        while True:
            await asyncio.sleep(_REMINDER_SECONDS)
            if names := ", ".join(package.name for package in self._under_way):
                self._progress(f"Still installing {names} ...")


@asynccontextmanager
async def _turn(folder: Path, package: Package, progress: Progress) -> AsyncIterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    path = folder.with_name(f".{folder.name}.lock")
    with open(path, "a") as lock:
        if not _take(lock.fileno()):
            progress(f"Waiting for another installation of {package} ...")
            while not _take(lock.fileno()):
                await asyncio.sleep(_PAUSE_SECONDS)
        yield
        # Whoever still waits on this file, or makes a new one, then finds the folder.
        path.unlink(missing_ok=True)


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (InstallError, SandboxError) as error:
        raise InstallError(f"{what}: {error}") from None
    except OSError as error:
        raise InstallError(
            f"{what}: {error.filename or servers_folder()}: {error.strerror}. Free or open that "
            "place, or name another folder in FLOWSEAL_SERVERS"
        ) from None


def _remove(folder: Path) -> None:
    if not folder.exists():
        return
    # A script may have closed its folders to their owner.
    folder.chmod(0o700)
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink():
                inner.chmod(0o700)
    shutil.rmtree(folder)
