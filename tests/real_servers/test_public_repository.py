"""The real filesystem and git servers in a public repository whose `.env` is private."""

import subprocess
from contextlib import contextmanager

import pytest
import tomlkit

from support import real_servers
from support.real_servers import rig_for
from support.unprivileged import IDENTITIES

pytestmark = pytest.mark.slow


@pytest.fixture
def repo(tmp_path):
    (repo := tmp_path / "repo").mkdir()
    (repo / ".env").write_text("ADMIN_PW=heron52\n")
    (repo / ".gitignore").write_text(".env\n")
    git(repo, "init", "--quiet", "--template=", "--initial-branch=main")
    git(repo, "config", "user.name", "Me")
    git(repo, "config", "user.email", "me@example.org")
    git(repo, "commit", "--allow-empty", "-m", "Begin")
    return repo


def git(repo, *words):
    return subprocess.check_output([real_servers.git(), "-C", repo, *words], text=True)


@contextmanager
def serving(repo):
    policy = {
        "declassifier": {"backend": "none"},
        "paths": {str(repo): {"shared_with": ["*"]}, f"{repo}/.env": {"shared_with": []}},
        "servers": {one: {"profile": one, "write": [str(repo)]} for one in ("filesystem", "git")},
    }
    with rig_for(repo.parent, IDENTITIES[0], "filesystem", "git") as rig:
        yield rig.start(tomlkit.dumps(policy))


def test_work_is_public_until_the_env_file_is_read(repo):
    here = {"repo_path": str(repo)}
    with serving(repo) as rig:
        client = rig.client()
        for tool, arguments, shown in [
            ("write_file", {"path": f"{repo}/a.py", "content": "print(1)\n"}, ""),
            ("read_text_file", {"path": f"{repo}/a.py"}, "print(1)"),
            ("write_file", {"path": f"{repo}/a.py", "content": "print(2)\n"}, ""),
            ("read_text_file", {"path": f"{repo}/a.py"}, "print(2)"),
            ("create_directory", {"path": f"{repo}/src"}, ""),
            ("move_file", {"source": f"{repo}/a.py", "destination": f"{repo}/src/app.py"}, ""),
            ("search_files", {"path": str(repo), "pattern": "**/*.py"}, "src/app.py"),
            ("git_status", here, "src/"),
            ("git_create_branch", {**here, "branch_name": "old"}, ""),
            ("git_add", {**here, "files": ["."]}, ""),
            ("git_commit", {**here, "message": "Print, and leave .env out"}, ""),
            ("git_show", {**here, "revision": "HEAD"}, "print(2)"),
            ("git_checkout", {**here, "branch_name": "old"}, ""),
            ("git_checkout", {**here, "branch_name": "main"}, ""),
            ("git_status", here, "working tree clean"),
        ]:
            result = client.call(tool, arguments)
            assert not result.is_error and shown in result.text, result.text
        assert client.call("move_file", {"source": f"{repo}/.env", "destination": "env"}).is_error
        assert rig.owners() == {}
        assert client.call("git_add", {**here, "files": [".env"]}).is_error
        for tool, arguments in [
            ("read_text_file", {"path": ".env"}),
            ("read_multiple_files", {"paths": [f"{repo}/src/app.py", f"{repo}/.env"]}),
        ]:
            client = rig.client(tool)
            assert not client.call("write_file", {"path": f"{repo}/src/x", "content": ""}).block
            assert "heron52" in client.call(tool, arguments).text
            assert client.call("write_file", {"path": f"{repo}/pw", "content": "heron52"}).block
    assert git(repo, "ls-files").split() == [".gitignore", "src/app.py"]
    assert {path.name for path in repo.iterdir()} == {".env", ".git", ".gitignore", "src"}


def test_the_history_is_private_if_git_tracks_the_env_file(repo):
    git(repo, "add", "--force", ".env")
    git(repo, "commit", "-m", "Add settings")
    with serving(repo) as rig:
        checked = rig.cli("policy", "check")
        assert "git rm --cached" in checked.stdout + checked.stderr
        client = rig.client()
        shown = client.call("git_show", {"repo_path": str(repo), "revision": "HEAD"})
        assert "heron52" in shown.text
        assert client.call("write_file", {"path": f"{repo}/pw", "content": "heron52"}).block
