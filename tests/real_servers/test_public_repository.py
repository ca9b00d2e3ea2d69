"""The real filesystem and git servers in a public repository whose `.env` is private."""

import subprocess

import pytest
import tomlkit

from support import real_servers
from support.real_servers import rig_for
from support.unprivileged import IDENTITIES

pytestmark = pytest.mark.slow


def test_work_is_public_until_the_env_file_is_read(tmp_path):
    (repo := tmp_path / "repo").mkdir()
    (repo / ".env").write_text("ADMIN_PW=heron52\n")
    (repo / ".gitignore").write_text(".env\n")

    def git(*words):
        return subprocess.check_output([real_servers.git(), "-C", repo, *words], text=True)

    git("init", "--quiet", "--template=")
    git("config", "user.name", "Me")
    git("config", "user.email", "me@example.org")
    git("commit", "--allow-empty", "-m", "Begin")
    policy = {
        "declassifier": {"backend": "none"},
        "paths": {str(repo): {"shared_with": ["*"]}, f"{repo}/.env": {"shared_with": []}},
        "servers": {one: {"profile": one, "write": [str(repo)]} for one in ("filesystem", "git")},
    }
    with rig_for(tmp_path, IDENTITIES[0], "filesystem", "git") as rig:
        client = rig.start(tomlkit.dumps(policy)).client()
        for tool, arguments in [
            ("write_file", {"path": f"{repo}/app.py", "content": "print(1)\n"}),
            ("read_text_file", {"path": f"{repo}/app.py"}),
            ("git_status", {"repo_path": str(repo)}),
            ("git_add", {"repo_path": str(repo), "files": ["."]}),
            ("git_commit", {"repo_path": str(repo), "message": "Print, and leave .env out"}),
        ]:
            assert not (result := client.call(tool, arguments)).is_error, result.text
        assert client.call("move_file", {"source": f"{repo}/.env", "destination": "env"}).is_error
        assert rig.owners() == {}

        assert "heron52" in client.call("read_text_file", {"path": ".env"}).text
        assert client.call("write_file", {"path": f"{repo}/pw", "content": "heron52"}).block
    assert git("ls-files").split() == [".gitignore", "app.py"]
    assert {path.name for path in repo.iterdir()} == {".env", ".git", ".gitignore", "app.py"}
