"""Real material: the files of installed packages, and logs that real programs wrote."""

import asyncio
import io
import ipaddress
import json
import logging
import random
import sysconfig
import tomllib
import uuid
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from importlib.metadata import distribution
from pathlib import Path

import httpx2
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

PACKAGES = Path(sysconfig.get_path("purelib"))
HELD = ("click", "starlette", "uvicorn", "h11", "httpx2", "jsonschema", "tomlkit", "anyio")
NOT_HELD = ("dns", "rich", "cryptography", "pydantic")
PACKAGE_LOG = Path("/var/log/dpkg.log")

_PLAYWRIGHT = PACKAGES / "playwright/driver/package"
_PARSERS: dict[str, Callable[[str], object]] = {
    "orders": int,
    "invoices": uuid.UUID,
    "reports": date.fromisoformat,
    "hosts": ipaddress.ip_address,
    "filters": json.loads,
    "settings": tomllib.loads,
}


def _read(paths: Iterable[Path]) -> dict[str, str]:
    return {str(path.relative_to(PACKAGES)): path.read_text("utf-8") for path in paths}


def python(packages: Iterable[str], most: int) -> dict[str, str]:
    """The first files of 4 to 40 kB, by path."""
    paths = [
        path
        for package in packages
        for path in sorted((PACKAGES / package).rglob("*.py"))
        if 4000 < path.stat().st_size < 40_000 and "tests" not in path.relative_to(PACKAGES).parts
    ]
    return _read(paths[:most])


def javascript() -> dict[str, str]:
    """Empty without the packages that the tests need."""
    paths = sorted(_PLAYWRIGHT.glob("lib/tools/*/*.js"))
    return _read(path for path in paths if 4000 < path.stat().st_size < 40_000)


def headers() -> dict[str, str]:
    """Python's own C headers, where they are installed."""
    paths = sorted(Path(sysconfig.get_path("include")).glob("*.h"))
    chosen = [path for path in paths if 4000 < path.stat().st_size < 40_000][:6]
    return {f"include/{path.name}": path.read_text("utf-8") for path in chosen}


def project_files() -> dict[str, str]:
    root = Path(__file__).parents[2]
    names = ("pyproject.toml", "constraints.txt", "tests/interop/pins/package-lock.json")
    return {
        "README.md": (distribution("uvicorn").read_text("METADATA") or "").partition("\n\n")[2],
        **{name: (root / name).read_text("utf-8") for name in names},
        **_read(_PLAYWRIGHT.glob("package.json")),
    }


def logs(chance: random.Random) -> dict[str, str]:
    """A web application's log, and the end of the package manager's where there is one."""
    found = {"logs/app.log": _application_log(chance)}
    if PACKAGE_LOG.exists():
        found["logs/dpkg.log"] = "\n".join(PACKAGE_LOG.read_text("utf-8").splitlines()[-1500:])
    return found


def _application_log(chance: random.Random) -> str:
    """Starlette and httpx2 talk in process. Only the requests and the clock are made up."""
    written, clock = io.StringIO(), datetime(2026, 3, 9, 8, tzinfo=UTC).timestamp()

    def stamp(record: logging.LogRecord) -> bool:
        nonlocal clock
        clock += chance.expovariate(0.2)
        record.__dict__["at"] = datetime.fromtimestamp(clock, UTC).isoformat(" ", "milliseconds")
        return True

    async def show(request: Request) -> Response:
        kind, key = request.path_params["kind"], request.path_params["key"]
        try:
            _PARSERS[kind](key)
        except ValueError:
            logging.getLogger("shop.api").exception("cannot load %s %s", kind, key)
            return Response(status_code=422)
        return Response()

    async def browse() -> None:
        transport = httpx2.ASGITransport(Starlette(routes=[Route("/{kind}/{key}", show)]))
        async with httpx2.AsyncClient(transport=transport, base_url="http://shop.test") as client:
            for _ in range(400):
                keys = {
                    "orders": chance.randrange(10**6),
                    "invoices": uuid.UUID(int=chance.getrandbits(128)),
                    "reports": date.fromordinal(739_000 + chance.randrange(600)),
                }
                kind = chance.choice(list(keys))
                asked = chance.choice(list(_PARSERS)) if chance.random() < 0.1 else kind
                await client.get(f"/{asked}/{keys[kind]}")

    handler, root = logging.StreamHandler(written), logging.getLogger()
    handler.addFilter(stamp)
    handler.setFormatter(logging.Formatter("%(at)s %(levelname)s %(name)s: %(message)s"))
    level = root.level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    asyncio.run(browse())
    root.setLevel(level)
    root.removeHandler(handler)
    return written.getvalue()
