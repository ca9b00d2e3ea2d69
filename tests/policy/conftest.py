import pytest
from typer.testing import CliRunner

from flowseal.cli.policy.commands import app
from flowseal.places.folders import StateFolder
from flowseal.policy.load import PolicyError, load_policy


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path.resolve() / "home"
    for folder in ("notes/out/drafts", "papers", "Public/mine", "code", "state/logs"):
        (home / folder).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def load(home):
    def load(text):
        path = home / "policy.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_policy(path, StateFolder(home / "state"), is_strict=True)

    return load


@pytest.fixture
def refusal(load):
    """Each error of a policy that must be refused, as `line: message`."""

    def refusal(text):
        with pytest.raises(PolicyError) as caught:
            load(text)
        return [f"{problem.line}: {problem.message}" for problem in caught.value.problems]

    return refusal


@pytest.fixture
def printed():
    """What a `flowseal policy` command prints, run in this process. It must succeed."""

    def printed(*arguments, policy, state):
        places = ["--policy", str(policy), "--state", str(state)]
        done = CliRunner().invoke(app, [*arguments, *places], catch_exceptions=False)
        assert done.exit_code == 0
        return done.stdout

    return printed
