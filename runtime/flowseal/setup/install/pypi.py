"""Installs PyPI packages with uv: wheels with the credentials, and any build without them."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from flowseal.places.locks import spelled
from flowseal.places.packages import Package
from flowseal.places.runtimes import find_runtime
from flowseal.setup.install.pypi_settings import PypiSettings, read_pypi_settings
from flowseal.setup.install.settings import InstallError, Settings, hosts_of, text_of
from flowseal.setup.install.workshop import StepFailed, Workshop

_OPTIONS = ("--no-python-downloads", "--no-progress", "--color=never", "--quiet")
_LOCKED = re.compile(r"\w[\w.-]*==[\w.!+-]+( --hash=\w+:[0-9a-f]+)+", re.ASCII)
_NEEDS_A_BUILD = re.compile(r"(?i)no usable wheels|building .* is disabled|--no-build|no wheels")
# A file that does not compile is no fault: packages ship templates and test data named *.py.
_COMPILE = "import compileall; compileall.compile_dir('lib', quiet=2, workers=0)"


class Pypi:
    def __init__(self) -> None:
        self._uv = _find_uv()
        self.interpreter = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        self._runtime = find_runtime([self.interpreter], {}).paths
        self._settings = read_pypi_settings()
        self._default = frozenset() if self._settings.default else hosts_of(self._default_index())

    async def resolve(self, shop: Workshop, name: str, wanted: str) -> str:
        text = await self._compile(shop, [f"{name}{wanted}"], "--no-deps")
        if pinned := re.search(r"==(\S+)", text):
            return pinned[1]
        raise InstallError("the index names no version of it. Check the package's name")

    async def lock(self, shop: Workshop, package: Package) -> str:
        """Each exact requirement, with the hashes of its files for every platform."""
        text = await self._compile(shop, package.requirements, "--generate-hashes")
        lines = filter(None, map(str.split, text.replace("\\\n", " ").splitlines()))
        lock = spelled({name: [h.removeprefix("--hash=") for h in rest] for name, *rest in lines})
        _requirements(lock)
        return lock

    async def _compile(self, shop: Workshop, wanted: Sequence[str], option: str) -> str:
        (shop.folder / "wanted.in").write_text("\n".join(wanted))
        arguments = ["pip", "compile", "--no-header", "--no-annotate", option, "wanted.in"]
        arguments += ["--python", self.interpreter, "-o", "pinned.txt"]
        await self._fetch(shop, arguments, self._settings)
        answer = shop.folder / "pinned.txt"  # which a build may have replaced
        return text_of(answer) if answer.is_file() and not answer.is_symlink() else ""

    async def install(self, shop: Workshop, package: Package) -> str:
        """Gives its lock."""
        if not (lock := package.lock):
            # Elsewhere, since a build may run, and must leave nothing for a step with credentials.
            with TemporaryDirectory(prefix=".resolving-", dir=shop.folder.parent) as aside:
                lock = await self.lock(replace(shop, folder=Path(aside)), package)
        venv = ["venv", "--relocatable", "--no-project", "--allow-existing", "--no-config"]
        await self._run(shop, [*venv, "--python", self.interpreter, "."], None)
        arguments = ["pip", "install", "--link-mode=copy", "--python", "bin/python"]
        (shop.folder / "locked.txt").write_text(_requirements(lock))
        # The lock has met the user's constraints, and uv would want a hash for each of them.
        settings = replace(self._settings, constraints="")
        await self._fetch(shop, [*arguments, "--require-hashes", "-r", "locked.txt"], settings)
        (shop.folder / "locked.txt").unlink(missing_ok=True)
        # A read-only copy caches no bytecode. With -S, no package's .pth file runs.
        await shop.run([self.interpreter, "-I", "-S", "-c", _COMPILE], None)
        return lock

    async def _fetch(self, shop: Workshop, arguments: list[str], settings: PypiSettings) -> None:
        private, plain = (settings.for_step(logins=logins) for logins in (True, False))
        if private != plain:
            try:
                return await self._run(shop, [*arguments, "--no-build"], private)
            except StepFailed as error:
                if not _NEEDS_A_BUILD.search(" ".join(str(error).split())):
                    raise
        try:
            return await self._run(shop, arguments, settings.for_build())
        except StepFailed as error:
            if private == plain:
                raise
            raise InstallError(
                "part of it has no wheel, and a build is never given your credentials. If they "
                f"are what it lacks, publish a wheel to your index. In the build, {error}"
            ) from None

    async def _run(self, shop: Workshop, arguments: list[str], settings: Settings | None) -> None:
        settings = settings and replace(settings, hosts=settings.hosts | self._default)
        await shop.run([self._uv, *_OPTIONS, *arguments], settings, self._runtime)

    def _default_index(self) -> list[str]:
        """uv has no command that prints its settings, but its help names the default index."""
        ask = [self._uv, "pip", "install", "--help"]
        text = subprocess.run(ask, capture_output=True, text=True, check=False).stdout
        return re.findall(r"--default-index\b[^-]*?<(https://[^>\s]+)>", text)[:1]


def _requirements(lock: str) -> str:
    """Nothing but names, versions and hashes passes, since an option could name another index."""
    lines = [
        " --hash=".join([pin, *map(str, hashes)]) if isinstance(hashes, list) else ""
        for pin, hashes in json.loads(lock).items()
    ]
    if not (lines and all(map(_LOCKED.fullmatch, lines))):
        raise InstallError("its lock holds something other than exact versions with hashes")
    return "\n".join(lines)


def _find_uv() -> str:
    try:
        from uv import find_uv_bin

        found: str | None = find_uv_bin()
    except (ImportError, FileNotFoundError):
        found = shutil.which("uv")
    if not found:
        raise InstallError(f"it needs uv. Install that with `{sys.executable} -m pip install uv`")
    return os.path.realpath(find_runtime([found], {}).executable)
