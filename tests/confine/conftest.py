import pytest

from support import unprivileged
from support.stage import Stage, header


@pytest.fixture(scope="module", params=unprivileged.IDENTITIES)
def stage(request, tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("run"), request.param) as stage:
        stage.mail, stage.weather = stage.decoy(), stage.decoy()
        stage.notes, stage.project = stage.folder_named("notes"), stage.folder_named("project")
        (stage.notes / "diary").write_text("private")
        stage.secret = stage.folder / "key"
        stage.secret.write_text("a-tools-secret")
        stage.secret.chmod(0o600)
        stage.env = {
            k: v for k, v in stage.env.items() if "OPENAI" not in k and "ANTHROPIC" not in k
        }
        yield stage.start(
            header("none")
            + stage.custodian("mail", stage.mail)
            + stage.server("files", read=[stage.notes])
            + stage.networked("weather", stage.weather, **{"secrets.KEY.file": stage.secret})
        )
