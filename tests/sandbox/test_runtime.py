"""Finding a command's code, and none of the user's data."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.messages.errors import SandboxError
from flowseal.places.runtimes import find_runtime

SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def test_a_console_script_finds_its_venv_and_editable_packages(host):
    venv = host.folder / "my venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    host.make({"src/mine.py": "", "diary": ""})
    host.make({f"my venv/{SITE}/e.pth": f"{host.folder}/src\n{host.home}\n{host.folder}\n"})
    body = f"import mine, os; print(sorted(os.listdir('{host.folder}')))"
    script = f"#!/bin/sh\n'''exec' \"{venv}/bin/python\" \"$0\" \"$@\"\n' '''\n{body}"
    link = host.home / ".local/bin/tool"
    link.parent.mkdir(parents=True)
    link.symlink_to(executable(venv / "bin/tool", script))
    assert host.run("tool", env={"PATH": str(link.parent)}).out == "['home', 'my venv', 'src']\n"


def test_an_npm_command_finds_its_dependencies_but_not_the_project(host):
    modules = host.folder / "project/node_modules"
    host.make({"project/node_modules/dep/index.js": "exports.x = 7", "project/package.json": "{}"})
    body = "console.log(require('dep').x, require('fs').readdirSync(__dirname + '/../..'))"
    executable(modules / "server/cli.js", f"#!/usr/bin/env -S node --no-warnings\n{body}")
    (modules / ".bin").mkdir()
    (modules / ".bin/server").symlink_to("../server/cli.js")
    assert host.run(modules / ".bin/server").out == "7 [ 'node_modules' ]\n"


def test_a_shim_leads_to_the_real_installation(tmp_path):
    real = executable(tmp_path / "versions/1/bin/tool", "")
    (tmp_path / "versions/1/lib").mkdir()
    manager = executable(tmp_path / "libexec/manager", f"#!/bin/sh\necho {real}")
    executable(tmp_path / "shims/tool", f'#!/bin/sh\nexec "{manager}" exec "$program" "$@"')
    runtime = find_runtime(["tool"], {"PATH": str(tmp_path / "shims")})
    assert (runtime.executable, runtime.paths) == (real, (str(tmp_path / "versions/1"),))


def test_a_conda_prefix_is_taken_whole(tmp_path):
    (tmp_path / "env/conda-meta").mkdir(parents=True)
    program = executable(tmp_path / "env/bin/tool", "")
    assert find_runtime([program], {}).paths == (str(tmp_path / "env"),)


def test_folders_of_data_are_never_inferred(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".local/lib").mkdir(parents=True)
    (tmp_path / "package.json").touch()
    program = executable(tmp_path / ".local/bin/tool", "")
    script, data = executable(tmp_path / "x/server", ""), executable(tmp_path / "data", "")
    assert find_runtime([program, data], {}).paths == (program,)
    assert find_runtime(["/bin/sh", script, data], {}).paths == (script,)
    assert find_runtime(["/bin/sh", "-c", data], {}).paths == ()
    node = executable(tmp_path / "node", "")
    assert set(find_runtime([node, script], {}).paths) == {node, script, f"{tmp_path}/package.json"}


def test_any_first_line_gives_a_runtime_or_a_clear_error(tmp_path):
    script = tmp_path / "script"
    words = ["/usr/bin/env", "/bin/sh", "sh", "-S", "A=b", "'", "\0", "\r", "é", "/", str(script)]

    @given(st.lists(st.sampled_from(words), max_size=4))
    def check(line):
        executable(script, "#!" + " ".join(line))
        try:
            runtime = find_runtime([str(script)], {})
        except SandboxError:
            return
        assert all(map(os.path.isfile, runtime.paths))

    check()


def test_a_file_that_cannot_run_is_refused(tmp_path):
    (tmp_path / "text").touch()
    with pytest.raises(SandboxError, match="not an executable"):
        find_runtime([str(tmp_path / "text")], {})
