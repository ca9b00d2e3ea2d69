"""The lock beside the policy, against registries that the tests run."""

import json
import shutil
import subprocess
import threading

import pytest

from support.registries import TOKEN, Registry, wheel
from support.rig import Rig

PACKAGES = {"npm": "npm:tool@1.0.0", "pypi": "pypi:tool==1.0.0"}


def publish_tool(registry, kind):
    if kind == "npm":
        files = {"cli.js": "#!/usr/bin/env node\nconsole.log(require('part'))\n"}
        registry.add_npm("tool", "1.0.0", files, bin={"tool": "cli.js"}, dependencies={"part": "1"})
    else:
        files = {"tool.py": "import part\ndef main(): print(part.TEXT)"}
        registry.add_pypi("tool", *wheel("tool", "1.0.0", files, requires=["part"]))


def publish_part(registry, kind, version, text):
    if kind == "npm":
        registry.add_npm("part", version, {"index.js": f"module.exports = {text!r}"})
    else:
        registry.add_pypi("part", *wheel("part", version, {"part.py": f"TEXT = {text!r}"}))


def install(rig, *options):
    """What the installed tool prints, or why it was not installed."""
    done = rig.cli("install", "--json", *options)
    [row] = json.loads(done.stdout)["servers"]
    return row.get("reason") or subprocess.check_output([f"{row['folder']}/bin/tool"], text=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", PACKAGES)
def test_a_lock_gives_the_same_files_from_another_registry_until_it_is_updated(tmp_path, kind):
    with Rig(tmp_path) as rig, Registry(private=True) as first, Registry() as second:
        rig.write_policy(f'servers.one = {{ package = "{PACKAGES[kind]}", command = ["tool"] }}')
        first.settle_in(rig)
        publish_tool(first, kind)
        publish_part(first, kind, "1.0.0", "old")
        assert install(rig) == "old\n"
        lock = (tmp_path / "policy.lock").read_text()
        assert "part" in lock and TOKEN not in lock and "127.0.0.1" not in lock

        shutil.rmtree(tmp_path / "servers")
        second.settle_in(rig)
        moved = first.url.encode(), second.url.encode()
        mirrored = {name: page.replace(*moved) for name, page in first.pages.items()}
        second.pages = dict(mirrored)
        publish_part(second, kind, "1.0.0", "tampered")
        assert {"npm": "EINTEGRITY", "pypi": "Hash mismatch"}[kind] in install(rig)
        second.pages = dict(mirrored)
        publish_part(second, kind, "1.2.0", "newest")
        assert install(rig) == "old\n"
        assert (tmp_path / "policy.lock").read_text() == lock

        assert install(rig, "--update") == install(rig) == "newest\n"
        (tmp_path / "policy.lock").write_text(lock)
        assert install(rig) == "old\n"


def test_the_users_constraints_shape_the_lock(tmp_path):
    with Rig(tmp_path) as rig, Registry() as registry:
        registry.settle_in(rig)
        (tmp_path / "constraints.txt").write_text("part<1.1\nunrelated>2\n")
        rig.env["PIP_CONSTRAINT"] = str(tmp_path / "constraints.txt")
        publish_tool(registry, "pypi")
        publish_part(registry, "pypi", "1.0.0", "old")
        publish_part(registry, "pypi", "1.1.0", "new")
        rig.write_policy('servers.one = { package = "pypi:tool==1.0.0", command = ["tool"] }')
        assert install(rig) == "old\n"


def test_a_lock_cannot_name_an_index_and_a_damaged_one_is_named(tmp_path):
    with Rig(tmp_path) as rig, Registry() as registry:
        registry.settle_in(rig)
        rig.write_policy('servers.one = { package = "pypi:tool==1.0", command = ["tool"] }')
        entry = {f"--index-url {registry.url}/other\ntool==1.0": ["sha256:00"]}
        lock = {"version": 1, "packages": {"pypi:tool==1.0": entry}}
        (tmp_path / "policy.lock").write_text(json.dumps(lock))
        assert "other than exact versions" in install(rig) and not registry.requests
        (tmp_path / "policy.lock").write_text("<<<<<<<")
        done = rig.cli("install")
        assert done.returncode == 2 and "policy.lock, which is not a lock" in done.stderr


def test_packages_are_installed_side_by_side(tmp_path):
    class Meeting(dict):
        """Hands out neither package until both are asked for."""

        def get(self, path, default=None):
            if path.startswith("/simple/"):
                both.wait()
            return super().get(path, default)

    both = threading.Barrier(2, timeout=60)
    with Rig(tmp_path) as rig, Registry() as registry:
        registry.settle_in(rig)
        for name in "ab":
            registry.add_pypi(name, *wheel(name, "1.0", {f"{name}.py": ""}))
        registry.pages = Meeting(registry.pages)
        tables = (f'servers.{n} = {{ package = "pypi:{n}==1.0", command = ["{n}"] }}' for n in "ab")
        rig.write_policy("\n".join(tables))
        done = rig.cli("install")
    assert done.returncode == 0 and "(2/2)" in done.stderr, done.stderr
