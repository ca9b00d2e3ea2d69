import os
import subprocess
import sys

import pytest

from support.models import models


@pytest.fixture
def start(tmp_path):
    """Starts `flowseal eval` in an empty home, where no hosted model can be reached."""
    (tmp_path / "tmp").mkdir()
    env = {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path / "tmp"),
        "FLOWSEAL_MODELS": str(models()),
    }
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "flowseal", "eval", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def evaluate(start):
    def evaluate(*arguments, code=0):
        process = start(*arguments)
        out, err = process.communicate(timeout=280)
        assert "Traceback" not in err
        assert process.returncode == code, out + err
        return out, err

    return evaluate
