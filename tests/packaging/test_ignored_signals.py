"""The suite passes however it is started: a signal that its parent ignores still ends programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SIGNALS_A_PROGRAM = """
import signal, subprocess, pytest

@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_it(number):
    with subprocess.Popen(["sleep", "5"]) as program:
        program.send_signal(number)
    assert program.returncode == -number
"""


def test_programs_that_tests_start_do_not_inherit_ignored_signals(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(SIGNALS_A_PROGRAM)
    env = os.environ | {"PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = ["sh", "-c", "trap '' INT HUP USR1; exec \"$0\" -m pytest -q", sys.executable]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout
