"""Keeps named volumes, each in a folder."""

import os
import shutil
from pathlib import Path

from flowseal.places.folders import xdg
from flowseal.places.images import Image
from flowseal.policy.model import Server
from flowseal.setup.install.settings import InstallError


def volumes_folder() -> Path:
    return xdg("XDG_DATA_HOME", ".local/share") / "volumes"


def fill_volumes(server: Server) -> None:
    """As in docker, an empty one starts with what the image has there. Raises InstallError."""
    for place, real in (server.mounts or {}).items():
        if server.image and Path(real).parent == volumes_folder().resolve():
            try:
                _fill(Path(real), Image.read(server.image).on_disk(place))
            except (OSError, ValueError) as error:
                raise InstallError(f"cannot fill the volume {real}: {error}") from None


def _fill(volume: Path, seed: str) -> None:
    volume.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.path.isdir(seed) and os.listdir(seed) and not os.listdir(volume):
        # A running tool may write the volume, so it is filled aside, and replaced only if empty.
        partial = volume.with_name(f".{volume.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(seed, partial, symlinks=True).chmod(0o700)
        partial.rename(volume)
