"""Checks an installation before it is kept.

A sandbox is shown whatever its command's links, #! lines and .pth files lead to. So a package that
pointed one at the user's files would be given them at every start.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.places.runtimes import find_runtime
from flowseal.setup.install.settings import InstallError, text_of


def vet(folder: Path, interpreter: str) -> None:
    folder = folder.resolve()
    for file, target in _pointers(folder, os.path.realpath(interpreter)):
        # The folder is about to be renamed, so a path must stay inside it under any name.
        steps = os.path.normpath(os.path.join(file.parent.relative_to(folder), target))
        leads_to = Path(os.path.realpath(file.parent / target))
        if steps.split("/")[0] in ("", "..") or not leads_to.is_relative_to(folder):
            raise _refusal(file.relative_to(folder), target)
    usual = [folder, Path(interpreter), *map(Path, find_runtime([interpreter], {}).paths)]
    if shutil.which("git"):  # GitPython's sandbox is shown it
        usual += map(Path, find_runtime(["git"], {}).paths)
    usual += [above / "node_modules" for above in folder.parents]
    usual = [path.resolve() for path in usual]
    for command in (folder / "bin").iterdir():
        if not os.access(command, os.X_OK):
            continue
        try:
            paths = find_runtime([str(command)], {}).paths
        except SandboxError:
            command.unlink()  # it cannot run now, and must not come to mean something later
            continue
        for path in paths:
            if not any(Path(path).resolve().is_relative_to(known) for known in usual):
                raise _refusal(command.relative_to(folder), path)


def _pointers(folder: Path, interpreter: str) -> Iterator[tuple[Path, str]]:
    for parent, folders, files in os.walk(folder):
        for file in (Path(parent, name) for name in folders + files):
            if file.is_symlink():
                if os.path.realpath(file) != interpreter:
                    yield file, os.readlink(file)
            elif file.parent.name == "site-packages" and file.is_file():
                if file.name.endswith(".pth"):
                    for line in text_of(file).splitlines():
                        if line.strip() and not line.startswith(("#", "import ", "import\t")):
                            yield file, line.rstrip()
                elif file.name.startswith("__editable__"):
                    yield file, "/"


def _refusal(file: Path, target: str) -> InstallError:
    return InstallError(
        f"its file {file} leads outside the installation, to {target}, which its sandbox would "
        "then be shown. If you trust it, install it yourself and give its `command`"
    )
