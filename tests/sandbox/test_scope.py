"""A stand-in takes systemd's part here. `scripts/hosts` uses the real one."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from flowseal.sandbox.forkserver import cgroups
from flowseal.sandbox.scope import scope_command
from support.unprivileged import hand_over

LIMITS = {"memory": 96 << 20}
HOG = "held = b'x' * (160 << 20); time.sleep(3)"
WITH_WRAPPER = """
import runpy, sys
from flowseal.sandbox import connection
script = sys.argv[1]
connection.scope_command = lambda uid: ["/bin/sh", "-c", script, "sh"]
del sys.argv[:3]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can lend a cgroup")
as_a_user = pytest.mark.parametrize("host", ["unprivileged"], indirect=True)


@pytest.fixture
def lent():
    """Folders of a cgroup that the ordinary user may divide."""
    if not (parent := cgroups.find_parent(os.getpid())):
        pytest.skip("the tests have no cgroup to lend")
    with ExitStack() as stack:
        cgroup = parent.create(1 << 30, 1 << 30, 100)
        stack.callback(cgroup.remove)
        for folder in cgroup.folders:
            hand_over(folder)
        if cgroup.version == 2:
            pytest.skip("version 2 lets only root move a process between these cgroups")
        yield cgroup.folders


@as_a_user
def test_limits_are_a_cgroups_when_only_the_fork_server_is_given_one(lent, host):
    moves = "".join(f"echo $$ > '{folder}/cgroup.procs'; " for folder in lent)
    host.prefix += [sys.executable, "-c", WITH_WRAPPER, moves + 'exec "$@"']
    result = host.python(HOG, limits=LIMITS)
    assert result.limits.startswith("cgroup")
    assert "memory limit of 96 MiB" in result.cause


@as_a_user
@pytest.mark.parametrize("script", ["exit 1", 'exec "$@"'], ids=["refuses", "gives nothing"])
def test_limits_hold_when_systemd_does_not_help(host, script):
    host.prefix += [sys.executable, "-c", WITH_WRAPPER, script]
    result = host.python(HOG, limits=LIMITS)
    assert result.limits.startswith("rlimits")
    assert "memory limit of 96 MiB" in result.cause


@pytest.mark.parametrize(
    ("uid", "manager"), [(0, "run/systemd/private"), (1000, "run/user/1000/systemd/private")]
)
def test_only_ones_own_systemd_is_asked_and_not_through_the_path(
    tmp_path, monkeypatch, uid, manager
):
    def make(name):
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).touch(0o755)

    monkeypatch.setenv("PATH", str(tmp_path / "planted"))
    for name in ("planted/systemd-run", "usr/bin/systemd-run", "sys/fs/cgroup/cgroup.controllers"):
        make(name)
    assert scope_command(uid, tmp_path) == []
    make(manager)
    command = scope_command(uid, tmp_path)
    assert str(tmp_path / "usr/bin/systemd-run") in command
    assert ("--user" in command) == bool(uid)
    assert scope_command(1001, tmp_path) == []
