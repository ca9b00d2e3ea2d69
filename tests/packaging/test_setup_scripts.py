import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]
PIN_FILES = [ROOT / "constraints.txt", *sorted((ROOT / "scripts/pins").glob("*.*"))]


@pytest.fixture
def scripts(tmp_path):
    """A copy of the scripts, so that nothing here can touch the real .venv."""
    checkout = tmp_path / "my checkout"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, checkout)
    return checkout / "scripts"


def run(*command, **env):
    env = os.environ | {"PYTHON": sys.executable} | env
    return subprocess.run(command, cwd="/", env=env, capture_output=True, text=True)


def python_of_version(path, *version):
    """This Python, giving another version when it is asked."""
    code = f"import sys; sys.version_info = {version}"
    path.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo Python {".".join(map(str, version))} && exit\n'
        f'[ "$1" = -c ] && exec "{sys.executable}" -c "{code}; $2"\n'
        f'echo "$0 was chosen"\n'
    )
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("script", ["setup", "demo", "test"])
@pytest.mark.parametrize("minor", [10, 15])
def test_a_python_that_cannot_serve_is_named_with_the_way_out(scripts, tmp_path, script, minor):
    done = run(scripts / script, PYTHON=str(python_of_version(tmp_path / "python", 3, minor, 2)))
    assert done.returncode == 2
    assert f"needs Python 3.11 to 3.14, and {tmp_path}/python is Python 3.{minor}.2" in done.stderr
    assert not (scripts.parent / ".venv").exists()


def test_a_python_that_can_serve_is_chosen_over_a_default_that_cannot(scripts, tmp_path):
    python_of_version(tmp_path / "python3", 3, 15, 1)
    usable = python_of_version(tmp_path / "python3.14", 3, 14, 8)
    done = run(scripts / "setup", PYTHON="", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert (done.returncode, done.stdout) == (0, f"{usable} was chosen\n")


def test_a_folder_that_is_not_an_environment_is_left_alone(scripts):
    mine = scripts.parent / ".venv/notes.txt"
    mine.parent.mkdir()
    mine.write_text("mine")
    done = run(scripts / "setup")
    assert done.returncode == 1
    assert "is not a virtual environment" in done.stderr
    assert mine.read_text() == "mine"


def test_a_program_that_cannot_be_installed_is_named_with_its_package(scripts, tmp_path):
    bare = tmp_path / "bin"
    bare.mkdir()
    for name in ("dirname", "readlink", "uname"):
        (bare / name).symlink_to(shutil.which(name))
    done = run(scripts / "setup", "--only", "git", PATH=str(bare))
    assert done.returncode == 1
    assert "the tests need git" in done.stderr
    assert "apt-get install git" in done.stderr


@pytest.mark.parametrize("file", PIN_FILES, ids=lambda file: file.name)
def test_pins_hold_no_address(file):
    assert not re.search(r"://|--(extra-)?index-url|--find-links", file.read_text())


def test_every_dependency_is_pinned_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", PIN_FILES[0].read_text(), re.MULTILINE))
    for wanted in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]
    ):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin is not None and pin in wanted.specifier, f"{wanted}: run scripts/pin"
