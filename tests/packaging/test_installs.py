"""flowseal as users get it: installed with only its declared libraries, away from the checkout."""

import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import real_servers
from support.models import models

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
UV = Path(sys.executable).with_name("uv")
PIP_TO_UV = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "cert": "SSL_CERT_FILE",
    "trusted-host": "UV_INSECURE_HOST",
}


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def uv():
    """uv installs in seconds, but does not read pip's settings. So they are passed on."""
    env = {
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_PYTHON": sys.executable,
        "UV_CACHE_DIR": str(ROOT / ".cache/uv"),
    }
    for line in run(sys.executable, "-m", "pip", "config", "list", cwd=ROOT).splitlines():
        key, _, value = line.partition("=")
        if variable := PIP_TO_UV.get(key.partition(".")[2]):
            env[variable] = ast.literal_eval(value).strip().replace("\n", " ")
    env = {name: value for name, value in env.items() if value}
    path = {"PATH": f"{real_servers.git().parent}:{os.environ['PATH']}"}
    return lambda *words, cwd: run(UV, *words, cwd=cwd, env=env | os.environ | path)


@pytest.fixture
def source(tmp_path):
    """What a clone would hold if the working tree were committed, as a repository of its own."""
    git, copy = real_servers.git(), tmp_path / "source"
    run(git, "init", "--quiet", "--template=", copy, cwd=tmp_path)
    run(git, "--git-dir", copy / ".git", "--work-tree", ROOT, "add", "--all", cwd=ROOT)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run(git, *author, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "-mTest", cwd=copy)
    run(git, "checkout-index", "--all", cwd=copy)
    return copy


def install_and_run_the_demo(uv, requirement, source, folder):
    venv = folder / "my environment"
    shutil.copy(ROOT / "constraints.txt", folder)
    uv("venv", venv, cwd=folder)
    install = ["pip", "install", "--python", venv / "bin/python", "--constraint", "constraints.txt"]
    uv(*install, requirement, cwd=folder)
    shutil.rmtree(source)

    env = {"PATH": os.defpath, "HOME": str(folder), "FLOWSEAL_MODELS": str(models())}
    ask = "from flowseal.places.shipped import shipped; print(shipped('tool_sandboxes'))"
    assert run(venv / "bin/python", "-c", ask, cwd=folder, env=env).startswith(str(venv))
    report = json.loads(run(venv / "bin/flowseal", "demo", "--json", cwd=folder, env=env))
    arrived = [bool(scene["with_flowseal"]["received"]) for scene in report["scenes"]]
    assert arrived == [False, True, True, False, True, False, True]
    shutil.rmtree(venv)


def test_a_wheel_ships_profiles_policies_and_protos_and_runs_the_demo(uv, source, tmp_path):
    # This builds the source archive first and the wheel from that, so both are tested.
    uv("build", "--out-dir", tmp_path / "dist", source, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())

    assert "flowseal/py.typed" in names
    for folder in ("tool_sandboxes", "policies", "protos"):
        files = [path for path in (source / folder).rglob("*") if path.is_file()]
        assert files
        assert {f"flowseal/_shipped/{path.relative_to(source)}" for path in files} <= names
    install_and_run_the_demo(uv, wheel, source, tmp_path)


def test_an_install_from_a_git_url_runs_the_demo(uv, source, tmp_path):
    install_and_run_the_demo(uv, f"git+{source.as_uri()}", source, tmp_path)
