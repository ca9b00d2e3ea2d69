"""Puts packages in their folders: whole or not at all, and once however many ask."""

import asyncio
import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Literal

from flowseal.messages.errors import SandboxError
from flowseal.places.packages import Package, servers_folder
from flowseal.policy.limits import Layers
from flowseal.sandbox.launcher import Launcher
from flowseal.setup.install.npm import Npm
from flowseal.setup.install.pypi import Pypi
from flowseal.setup.install.settings import InstallError
from flowseal.setup.install.vetting import vet
from flowseal.setup.install.workshop import Workshop

__all__ = ["InstallError", "install", "resolve"]

Registry = Literal["npm", "pypi"]
Progress = Callable[[str], None]

_CLIENTS: dict[Registry, type[Npm] | type[Pypi]] = {"npm": Npm, "pypi": Pypi}


def install(package: Package, layers: Layers, progress: Progress) -> bool:
    """Whether this call installed it. Raises InstallError."""
    if package.folder.exists():
        return False
    with _explained(f"cannot install {package}"), _turn(package, progress):
        if package.folder.exists():
            return False
        progress(f"Installing {package} ...")
        asyncio.run(_install(package, layers))
    return True


def resolve(registry: Registry, name: str, wanted: str, layers: Layers) -> Package:
    """The version that a tag, a range or nothing ("") means now. Raises InstallError."""

    async def ask(folder: Path) -> str:
        client = _CLIENTS[registry]()
        async with _workshop(folder, layers) as shop:
            return await client.resolve(shop, name, wanted)

    with _explained(f"cannot find {registry}:{name}"):
        servers_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".resolving-", dir=servers_folder()) as folder:
            version = asyncio.run(ask(Path(folder)))
        try:
            return Package.parse(f"{registry}:{name}{'@' if registry == 'npm' else '=='}{version}")
        except ValueError:
            raise InstallError(f"its version, {version[:40]!r}, cannot be pinned") from None


async def _install(package: Package, layers: Layers) -> None:
    client = _CLIENTS[package.registry]()
    partial = package.folder.with_name(f".{package.folder.name}.partial")
    _remove(partial)  # left by a run that was killed
    partial.mkdir()
    try:
        async with _workshop(partial, layers) as shop:
            await client.install(shop, [str(package).partition(":")[2], *package.companions])
        vet(partial, client.interpreter)
        partial.rename(package.folder)
    finally:
        _remove(partial)


@asynccontextmanager
async def _workshop(folder: Path, layers: Layers) -> AsyncIterator[Workshop]:
    launcher = Launcher(layers)
    await launcher.start()
    try:
        yield Workshop(launcher, folder)
    finally:
        await launcher.close()


@contextmanager
def _turn(package: Package, progress: Progress) -> Iterator[None]:
    package.folder.parent.mkdir(parents=True, exist_ok=True)
    path = package.folder.with_name(f".{package.folder.name}.lock")
    with open(path, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"Waiting for another run that is installing {package} ...")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        # Whoever still waits on this file, or makes a new one, then finds the folder.
        path.unlink(missing_ok=True)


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
