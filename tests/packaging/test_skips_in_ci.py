"""In CI, a test may be skipped only for a kernel feature that it names."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

IN_THE_TEST = "def test_it():\n    pytest.skip({!r})"
BY_A_MARK = "@pytest.mark.skipif(True, reason={!r})\ndef test_it():\n    pass"
IN_A_FIXTURE = "@pytest.fixture\ndef it():\n    pytest.skip({!r})\ndef test_it(it):\n    pass"
AT_IMPORT = "pytest.skip({!r}, allow_module_level=True)"
WAYS = {"test": IN_THE_TEST, "mark": BY_A_MARK, "fixture": IN_A_FIXTURE, "module": AT_IMPORT}


def run_pytest(folder, ways, reason, ci):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", folder)
    (folder / "test_other.py").write_text("def test_other():\n    pass\n")
    for way in ways:
        (folder / f"test_{way}.py").write_text(f"import pytest\n{WAYS[way].format(reason)}\n")
    env = {
        "CI": ci,
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    command = [sys.executable, "-m", "pytest", "-q"]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


@pytest.mark.parametrize("way", WAYS)
def test_an_unexplained_skip_fails_ci(tmp_path, way):
    done = run_pytest(tmp_path, [way], "not today", ci="true")
    assert done.returncode != 0, done.stdout
    assert "without naming a missing kernel feature" in done.stdout


@pytest.mark.parametrize(
    ("reason", "ci"), [("missing kernel feature: Landlock", "true"), ("not today", "")]
)
def test_a_skip_passes_if_it_names_a_kernel_feature_or_is_outside_ci(tmp_path, reason, ci):
    done = run_pytest(tmp_path, WAYS, reason, ci)
    assert done.returncode == 0, done.stdout
    assert f"1 passed, {len(WAYS)} skipped" in done.stdout
