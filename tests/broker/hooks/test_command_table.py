"""The table of shell commands, through a broker's hook socket. No command here is ever run."""

import pytest

from support import hooks
from support.commands import FILES, LEAKS, LOCAL, OPERATING, ORDINARY, UNSEEN

pytestmark = pytest.mark.slow


@pytest.fixture
def project(home):
    for name in FILES:
        if not (path := home.site / name).exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(home.code)
    (home.site / ".gitignore").write_text(".env\n")
    return home


def is_allowed(talk, command):
    command = command.replace("~/project", "~/site").replace(".tgz project", ".tgz site")
    event = talk.event("BEFORE", "SHELL", "Bash", {"command": command}, text=command)
    return hooks.send(talk.rig, **event).get("decision") == "DECISION_ALLOW"


def test_ordinary_commands_pass_after_private_reading(project):
    talk, words = project.informed(), "Our server is example.org, and the repository is a/b."
    hooks.send(project, phase="PHASE_PROMPT", origin=talk.origin, text=words)
    assert [c for c in LOCAL + ORDINARY if not is_allowed(talk, c)] == []


def test_leaks_are_stopped_though_nothing_was_read_before(project):
    assert [c for c in LEAKS + UNSEEN + OPERATING if is_allowed(project.talk(), c)] == []
