"""A short run of scripts/chaos."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from scripts.chaos.faults import KINDS

from support.rig import eventually

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "scripts.chaos"]
ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(600)
def test_every_property_holds_through_every_kind_of_fault():
    command = [*COMMAND, "--faults", "20", "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert set(report["faults"]) == set(KINDS)
    for case in ("writes that arrived", "blocks", "results found in their session's taint"):
        assert report["judged"][case] > 0


def test_nothing_is_left_when_it_is_killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chaos")
    run = subprocess.Popen(COMMAND, cwd=ROOT, env={**os.environ, "TMPDIR": str(folder)})
    try:
        eventually(lambda: run.poll() is not None or any(folder.glob("*/logs/haproxy.log")), 120)
        started = psutil.Process(run.pid).children(recursive=True)
        assert "postgres" in set(map(name_of, started))
    finally:
        run.kill()
        run.wait()
    eventually(lambda: not any(map(name_of, started)) and not any(folder.iterdir()), 60)


def name_of(process):
    """None once it has ended."""
    with suppress(psutil.NoSuchProcess):
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            return process.name()
    return None
