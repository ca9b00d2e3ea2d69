"""Virtual environments. pip fills them, so the user's pip configuration applies."""

import shutil
import sys
from pathlib import Path

from scripts.provision import debian
from scripts.provision.steps import ROOT, SetupError, Stamp, announce, run, works

VENV = ROOT / ".venv"
PYTHON = VENV / "bin/python"
CONSTRAINTS = ROOT / "constraints.txt"


def install_flowseal(dev: bool) -> None:
    inputs = (ROOT / "pyproject.toml", CONSTRAINTS)
    basic, full = Stamp(VENV / "flowseal.stamp", *inputs), Stamp(VENV / "dev.stamp", *inputs)
    if not _is_usable():
        announce("making .venv")
        make_environment(VENV)
    elif full.is_current() or (basic.is_current() and not dev):
        return
    _add_pip()
    announce("installing flowseal and its libraries into .venv (a minute or two, once)")
    pip("install", "--constraint", CONSTRAINTS.name, "--editable", ".[dev]" if dev else ".")
    (full if dev else basic).write()


def compile_flowseal() -> None:
    """Sandboxes and other users cannot save bytecode here, so they would compile at each start."""
    # A file that does not compile is left for the tests to report.
    works(PYTHON, "-I", "-m", "compileall", "-q", ROOT / "runtime")


def make_environment(folder: Path) -> None:
    """An empty environment in place of whatever environment was there."""
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "pyvenv.cfg").exists():
        raise SetupError(f"{folder} is not a virtual environment. Move it away and try again.")
    # The Python that runs this may be the one in the folder.
    base = Path(sys.executable).resolve()
    run(base, "-m", "venv", "--clear", "--without-pip", folder)


def pip(*arguments: str | Path) -> None:
    run(PYTHON, "-I", "-m", "pip", "--disable-pip-version-check", *arguments, cwd=ROOT)


def _is_usable() -> bool:
    """False if .venv is missing, too old, has lost its Python or was made in another place."""
    command = VENV / "bin/flowseal"
    if command.exists() and bytes(VENV) not in command.read_bytes():
        return False
    return works(PYTHON, "-I", "-c", "import sys; sys.exit(sys.version_info < (3, 11))")


def _add_pip() -> None:
    if works(PYTHON, "-I", "-m", "pip", "--version") or works(PYTHON, "-I", "-m", "ensurepip"):
        return
    # Debian and Ubuntu leave ensurepip out of Python, and keep pip's wheel in another package.
    wheels = "usr/share/python-wheels/pip-*.whl"
    wheel = next(Path("/").glob(wheels), None)
    if wheel is None and debian.can_unpack():
        try:
            wheel = next(debian.unpack("python3-pip-whl").glob(wheels), None)
        except SetupError as error:
            announce(str(error))
    if wheel is not None:
        run(PYTHON, "-I", wheel / "pip", "install", "--no-index", wheel)
    elif works(PYTHON.resolve(), "-m", "pip", "--version"):
        run(PYTHON.resolve(), "-m", "pip", "--python", PYTHON, "install", "pip")
    elif shutil.which("uv"):
        run("uv", "pip", "install", "--python", PYTHON, "pip")
    else:
        raise SetupError(
            "this Python has neither pip nor ensurepip. Install python3-venv (Debian, Ubuntu) "
            "or python3-pip (others), and try again."
        )
