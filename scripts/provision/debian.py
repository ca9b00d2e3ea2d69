"""Debian's and Ubuntu's packages: installed by root, or unpacked into the cache by anyone."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from scripts.provision.steps import CACHE, announce, run


def can_unpack() -> bool:
    return bool(shutil.which("apt-get") and shutil.which("dpkg-deb"))


def can_install() -> bool:
    return os.geteuid() == 0 and can_unpack()


def install(*packages: str) -> None:
    announce(f"installing {', '.join(packages)} with apt")
    _update_system_lists()
    run(
        *("apt-get", "-o", "DPkg::Lock::Timeout=120", "install", "-y", "--no-install-recommends"),
        *packages,
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
    )


def unpack(package: str, *others: str, with_dependencies: bool = False) -> Path:
    """The folder holding the packages' files, and if asked those of what this machine lacks."""
    announce(f"unpacking the system package {package} into .cache")
    target = CACHE / "debian" / package
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        # The system's lists may be empty or stale, and only root can refresh them.
        Path(scratch, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        run(*apt, "update")
        wanted = [package, *others]
        if with_dependencies:
            dry_run = [*apt, "--simulate", "--no-install-recommends", "install", package]
            plan = subprocess.run(dry_run, capture_output=True, text=True, check=False).stdout
            wanted += re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
        run(*apt, "download", *dict.fromkeys(wanted), cwd=Path(scratch))
        for archive in Path(scratch).glob("*.deb"):
            run("dpkg-deb", "--extract", archive, target)
    return target


@functools.cache
def _update_system_lists() -> None:
    run("apt-get", "update")
