"""Short runs of scripts/endurance."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("trial", ["kills --kills 6", "full-disk", "soak --calls 3000 --starts 40"])
def test_nothing_is_lost_or_left_behind(trial):
    command = [sys.executable, "-m", "scripts.endurance", *trial.split()]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
