import pytest

from support.openai_server import OpenAIServer
from support.stage import Stage, header


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("agent")) as stage:
        stage.mail = stage.decoy()
        stage.offer("odd", **{"files.read": "One.", "files/read": "Two.", "x" * 100: "Three."})
        stage.odd = stage.decoy()
        yield stage.start(
            header(retries=50)
            + stage.custodian("mail", stage.mail)
            + stage.networked("odd", stage.odd)
            + stage.server("web", rules='[servers.NAME.tools.news]\nkind = "read"\npublic = true\n')
        )


@pytest.fixture
def server():
    with OpenAIServer() as server:
        yield server


@pytest.fixture
def sent(stage):
    """What reached the mail service during this test."""
    stage.mail.heard.clear()
    stage.mail.before_reply = lambda _: None
    return stage.mail.heard
