"""A short run of scripts/working_day."""

import re
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_reports_both_halves_and_quotes_no_held_out_call():
    options = ["--no-models", "--files", "5", "--part", "both", "--only", "mail"]
    command = [sys.executable, "-m", "scripts.working_day", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^  all +\d+ of (\d+)", done.stdout, re.MULTILINE) == ["12", "8"] * 2
    assert not re.search("BLOCKED|SENT", done.stdout.partition("held-out")[2])
