"""Runs one of flowseal's own modules in a sandbox, wherever it and its libraries are installed."""

import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path


def package_folders(names: Iterable[str]) -> tuple[str, ...]:
    """Found without importing the packages, since the broker must not load most of them."""
    found = (find_spec(name) for name in names)
    return tuple(str(Path(one.origin).parent) for one in found if one and one.origin)


def import_roots(names: Iterable[str]) -> tuple[str, ...]:
    """The folders that hold these packages, and so whatever they import in turn."""
    return tuple(dict.fromkeys(str(Path(folder).parent) for folder in package_folders(names)))


def command_for(module: str, roots: Iterable[str], *, site: bool = False) -> tuple[str, ...]:
    """Calls the module's `main`. Without `site`, Python starts faster and reads no `.pth` file."""
    start = f"import sys; sys.path += sys.argv[1:]; from {module} import main; main()"
    return (sys.executable, "-I", *(() if site else ("-S",)), "-c", start, *roots)
