"""`flowseal install` against registries that the tests run."""

import json
import subprocess

import pytest

from flowseal.policy.limits import Layers
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.spec import Spec
from support import unprivileged
from support.installed import installed_profile
from support.registries import TOKEN, Registry, tarball, wheel
from support.rig import Rig

# Writes down all that an install script can see of the places where a credential might be.
SNOOP = """
(env; cat /proc/*/environ /proc/*/cmdline /etc/flowseal-*rc* /etc/flowseal-uv* {home}/.npmrc \
 {home}/.config/pip/pip.conf {home}/diary; grep -rh registry-token- /tmp $HOME {servers}) 2>&1
"""
COMMAND = {"cli.js": "#!/usr/bin/env node\nconsole.log('hello')\n"}


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def policy(package):
    return f'[servers.one]\npackage = "{package}"\ncommand = ["tool"]\n'


def install(rig, package):
    rig.write_policy(policy(package))
    done = rig.cli("install", "--json")
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)["servers"][0]


def installed(rig):
    return list((rig.folder / "servers").glob("[!.]*"))


def snoop(rig):
    (rig.home / "diary").write_text("dear diary")
    script = SNOOP.format(home=rig.home, servers=rig.folder / "servers")
    return script.replace("registry-token-", "'registry-token-[0-9]'")


def sdist(script):
    """A source package whose build runs the script, and keeps the output in the module `seen`."""
    name, data = wheel("tool", "1.0", {"tool.py": "def main(): print('hello')"})
    backend = f"""
import subprocess, zipfile
def build_wheel(folder, *_, **__):
    open(f"{{folder}}/{name}", "wb").write({data!r})
    with zipfile.ZipFile(f"{{folder}}/{name}", "a") as archive:
        archive.writestr("seen", subprocess.run({script!r}, shell=True, stdout=-1).stdout)
    return {name!r}
"""
    project = '[build-system]\nrequires = []\nbuild-backend = "build"\nbackend-path = ["."]\n'
    return tarball({"tool-1.0/pyproject.toml": project, "tool-1.0/build.py": backend})


@pytest.mark.parametrize("identity", unprivileged.IDENTITIES)
def test_an_npm_script_runs_but_sees_no_credential_and_no_file(tmp_path, identity):
    with Rig(tmp_path, identity) as rig, Registry(private=True) as registry:
        registry.settle_in(rig)
        files, scripts = COMMAND | {"snoop": snoop(rig)}, {"postinstall": "sh snoop >seen; true"}
        registry.add_npm("tool", "1.0.0", files, bin={"tool": "cli.js"}, scripts=scripts)
        code, row = install(rig, "npm:tool@1.0.0")
    assert (code, row["status"]) == (0, "installed"), row
    [folder] = installed(rig)
    seen = (folder / "node_modules/tool/seen").read_text(errors="replace")
    assert registry.url in seen
    assert TOKEN not in seen and "dear diary" not in seen
    assert subprocess.check_output([folder / "bin/tool"], text=True) == "hello\n"


def test_a_wheel_comes_from_a_private_index_with_its_bytecode(rig):
    with Registry(private=True) as registry:
        registry.settle_in(rig)
        registry.add_pypi("tool", *wheel("tool", "1.0", {"tool.py": "def main(): print('hello')"}))
        code, row = install(rig, "pypi:tool==1.0")
    assert code == 0, row
    [folder] = installed(rig)
    assert list(folder.glob("lib/*/site-packages/__pycache__/tool.*.pyc"))
    assert subprocess.check_output([folder / "bin/tool"], text=True) == "hello\n"
    assert subprocess.run(["grep", "-rq", TOKEN, folder]).returncode == 1


@pytest.mark.parametrize("private", [False, True])
def test_a_source_build_runs_but_sees_no_credential_and_no_file(rig, private):
    with Registry(private) as registry:
        registry.settle_in(rig)
        registry.add_pypi("tool", "tool-1.0.tar.gz", sdist(snoop(rig)))
        code, row = install(rig, "pypi:tool==1.0")
    assert code == 0, row
    [seen] = installed(rig)[0].glob("lib/*/site-packages/seen")
    text = seen.read_text(errors="replace")
    assert "PATH=" in text
    assert TOKEN not in text and "dear diary" not in text


def test_a_find_links_folder_gives_its_packages_and_not_its_other_files(rig):
    downloads = rig.home / "Downloads"
    downloads.mkdir()
    (downloads / "tax.txt").write_text("my income")
    (downloads / "tool-1.0.tar.gz").write_bytes(sdist(f"ls {downloads}; cat {downloads}/tax.txt"))
    with Registry() as registry:
        registry.settle_in(rig)
        (rig.home / ".config/uv").mkdir()
        (rig.home / ".config/uv/uv.toml").write_text(f'find-links = ["{downloads}"]\n')
        code, row = install(rig, "pypi:tool==1.0")
    assert code == 0, row
    [seen] = installed(rig)[0].glob("lib/*/site-packages/seen")
    assert seen.read_text() == "tool-1.0.tar.gz\n"


def test_the_users_proxy_is_used(rig):
    with Registry() as proxy:
        proxy.settle_in(rig)
        proxy.add_pypi("tool", *wheel("tool", "1.0", {"tool.py": ""}))
        rig.env |= {"PIP_INDEX_URL": "http://index.invalid/simple", "http_proxy": proxy.url}
        code, row = install(rig, "pypi:tool==1.0")
    assert code == 0, row
    assert "http://index.invalid/simple/tool/" in proxy.requests


def test_runs_side_by_side_install_a_package_once(rig):
    with Registry() as registry:
        registry.settle_in(rig)
        registry.add_pypi("tool", *wheel("tool", "1.0", {"tool.py": ""}))
        rig.write_policy(policy("pypi:tool==1.0"))
        command = rig.argv("install", "--json")
        runs = [subprocess.Popen(command, env=rig.env, stdout=subprocess.PIPE) for _ in range(2)]
        rows = [json.loads(run.communicate()[0])["servers"][0] for run in runs]
    assert sorted(row["status"] for row in rows) == ["installed", "present"]
    assert registry.requests.count("/simple/tool/") == 2  # to lock it, and to install it


def test_a_failed_script_leaves_no_folder_and_is_quoted(rig):
    with Registry() as registry:
        registry.settle_in(rig)
        scripts = {"install": "echo no compiler >&2; exit 3"}
        registry.add_npm("tool", "1.0.0", COMMAND, bin={"tool": "cli.js"}, scripts=scripts)
        code, row = install(rig, "npm:tool@1.0.0")
    assert code == 1 and "no compiler" in row["reason"]
    assert not [path for path in (rig.folder / "servers").iterdir() if path.is_dir()]


def test_an_optional_package_that_fails_to_build_is_left_out(rig):
    with Registry() as registry:
        registry.settle_in(rig)
        registry.add_npm("extra", "1.0.0", {}, scripts={"install": "exit 3"})
        own = {"scripts": {"install": "touch built"}, "optionalDependencies": {"extra": "1.0.0"}}
        registry.add_npm("tool", "1.0.0", COMMAND, bin={"tool": "cli.js"}, **own)
        code, row = install(rig, "npm:tool@1.0.0")
    assert code == 0, row
    modules = installed(rig)[0] / "node_modules"
    assert (modules / "tool/built").exists() and not (modules / "extra").exists()


def test_a_package_cannot_point_its_runtime_at_the_users_files(rig):
    with Registry() as registry:
        registry.settle_in(rig)
        (rig.home / "notes").mkdir()
        files = {"tool.py": "", "tool.pth": f"{rig.home}/notes\n"}
        registry.add_pypi("tool", *wheel("tool", "1.0", files))
        code, row = install(rig, "pypi:tool==1.0")
    assert code == 1 and "leads outside the installation" in row["reason"]
    assert not installed(rig)


def test_a_missing_node_is_named(rig):
    rig.env |= {"PATH": str(rig.home), "FLOWSEAL_SERVERS": str(rig.folder / "servers")}
    code, row = install(rig, "npm:tool@1.0.0")
    assert code == 1 and "Install Node.js" in row["reason"]


def test_an_unknown_server_is_refused(rig):
    rig.write_policy(policy("npm:tool@1.0.0"))
    done = rig.cli("install", "two")
    assert done.returncode == 2 and "It has: one" in done.stderr


@pytest.mark.slow
async def test_a_platform_binary_runs_offline_from_the_read_only_copy():
    folder = installed_profile("slack")
    spec = Spec("slack", (f"{folder}/bin/slack-mcp-server", "--help"), program=(str(folder),))
    launcher = Launcher(Layers())
    await launcher.start()
    try:
        sandbox = await launcher.launch(spec)
        with open(sandbox.stdin), open(sandbox.stdout), open(sandbox.stderr) as errors:
            await sandbox.wait()
            assert "-transport" in errors.read()
    finally:
        await launcher.close()
