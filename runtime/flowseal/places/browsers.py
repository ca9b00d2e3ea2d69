"""Finds the user's Chromium, Chrome or Edge, and the files that it needs. None of them is data."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from flowseal.places.paths import SYSTEM, is_within

_PACKAGED = {
    "chrome": ("/opt/google/chrome/chrome",),
    "chromium": (
        "/usr/lib/chromium/chromium",
        "/usr/lib64/chromium/chromium",
        "/usr/lib64/chromium-browser/chromium-browser",
        "/usr/lib/chromium-browser/chromium-browser",
    ),
    "msedge": ("/opt/microsoft/msedge/msedge",),
    "chrome-beta": ("/opt/google/chrome-beta/chrome",),
    "chrome-dev": ("/opt/google/chrome-unstable/chrome",),
    "chrome-canary": ("/opt/google/chrome-canary/chrome",),
    "msedge-beta": ("/opt/microsoft/msedge-beta/msedge",),
    "msedge-dev": ("/opt/microsoft/msedge-dev/msedge",),
}
_BINARIES = ("chrome", "msedge", "brave", "chrome-headless-shell", "headless_shell")
_COMMANDS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Its folder may be any, such as ~/Downloads, so only these are shown of it.
_PARTS = re.compile(
    r".+\.pak|lib.+\.so(\.\d+)*|icudtl\.dat|(v8_context_snapshot.*|snapshot_blob)\.bin|locales"
    r"|\w+_crashpad_handler|vk_swiftshader_icd\.json|MEIPreload|hyphen-data"
)
_SETTINGS = (
    *("/etc/fonts", "/var/cache/fontconfig"),
    *("/etc/chromium.d", "/etc/chromium/chromium.conf"),  # read by Debian's and Fedora's scripts
)


def find_browser(channel: str = "", downloads: str = "") -> str | None:
    """That channel if it is installed, else any. `downloads` is where Playwright keeps its own."""
    packaged = [path for paths in _PACKAGED.values() for path in paths]
    # A command outside the system's folders may be any tool's work.
    commands = map(os.path.realpath, filter(None, map(shutil.which, _COMMANDS)))
    installed = (one for one in commands if _is_the_systems(one))
    found = (*_PACKAGED.get(channel, ()), *packaged, *_downloaded(downloads), *installed)
    return next(filter(None, map(browser_at, found)), None)


def download_folders(downloads: str = "") -> tuple[Path, Path]:
    """Playwright's and Puppeteer's."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    given = downloads or os.environ.get("PLAYWRIGHT_BROWSERS_PATH", "")
    playwright = Path(given) if os.path.isabs(given) else cache / "ms-playwright"
    return playwright, cache / "puppeteer"


def _downloaded(downloads: str) -> Iterator[str]:
    playwright, puppeteer = download_folders(downloads)
    for folder, pattern in (playwright, "chromium*/*"), (puppeteer, "chrome*/*/*"):
        found = [str(path) for name in _BINARIES for path in folder.glob(f"{pattern}/{name}")]
        yield from sorted(found, key=lambda path: [*map(int, re.findall(r"\d+", path))])[::-1]


def browser_at(path: str) -> str | None:
    """The program to run. None for a snap, which starts only through a service of the host's."""
    real = Path(os.path.realpath(path))
    if real.name == "snap" or not (os.path.isfile(real) and os.access(real, os.X_OK | os.R_OK)):
        return None
    with real.open("rb") as file:
        head = file.read(4096)
    if not head.startswith(b"#!"):
        return str(real)
    beside = (str(real.with_name(name)) for name in _BINARIES)
    return None if b"/snap/" in head else next(filter(os.path.isfile, beside), str(real))


def parts_of(browser: str) -> list[str]:
    parts = list(filter(os.path.exists, _SETTINGS))
    if not _is_the_systems(browser):
        beside = (one for one in Path(browser).parent.glob("*") if not one.is_symlink())
        parts += [browser, *sorted(str(one) for one in beside if _PARTS.fullmatch(one.name))]
    return parts


def _is_the_systems(path: str) -> bool:
    return any(is_within(path, folder) for folder in SYSTEM)
