import json
import subprocess
import sys

import pytest

from flowseal.sandbox.diagnosis import namespace_fixes

DOCTOR = [sys.executable, "-m", "flowseal", "doctor"]
WITHOUT_CALL = """
import os, sys
from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import seccomp
seccomp.ALLOWED.update(kernel.NUMBERS, sethostname=(170, 161))
del seccomp.ALLOWED[sys.argv[1]]
kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
seccomp.install(seccomp.allow_list(kernel.MACHINE, ()))
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.fixture(autouse=True)
def no_clients(monkeypatch):
    monkeypatch.setenv("HOME", "/nonexistent")


def test_a_working_host_passes_with_no_policy(host):
    done = subprocess.run([*host.prefix, *DOCTOR, "--json"], capture_output=True, check=True)
    report = json.loads(done.stdout)
    assert report["ok"]
    assert {"namespaces", "seccomp", "landlock", "cgroups", "ebpf", "egress"} < {
        check["name"] for check in report["checks"]
    }


def test_a_host_without_user_namespaces_fails_with_the_fix(host):
    # The setting belongs to the user namespace made here, not to the host.
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
    command = [*host.prefix, "unshare", "-Ur", "sh", "-c", forbid, "sh", *DOCTOR]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "sysctl -w user.max_user_namespaces" in done.stdout


def test_a_fork_server_that_cannot_start_names_the_cause(host):
    command = [*host.prefix, sys.executable, "-c", WITHOUT_CALL, "pidfd_open", *DOCTOR, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "cannot watch the broker through a pidfd" in done.stdout


@pytest.mark.parametrize(
    ("layer", "call"), [("seccomp", "seccomp"), ("landlock", "landlock_create_ruleset")]
)
def test_a_missing_layer_stops_the_start_only_if_required(host, layer, call):
    host.prefix += [sys.executable, "-c", WITHOUT_CALL, call]
    assert f"sandbox.{layer} is required" in host.run("true", layers={layer: "required"}).error
    result = host.run("true", layers={layer: "auto"})
    assert result.code == 0
    assert getattr(result, layer).startswith("off: cannot apply")


@pytest.mark.parametrize(
    ("file", "advice"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "apparmor_parser -r"),
        (".dockerenv", "--security-opt seccomp=unconfined"),
    ],
)
def test_a_fix_is_given_only_where_it_applies(tmp_path, file, advice):
    assert advice not in "".join(namespace_fixes(tmp_path))
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("1\n")
    assert advice in "".join(namespace_fixes(tmp_path))
