"""Two brokers on one machine and one database, with the same servers and decoys."""

from contextlib import contextmanager

import pytest

from support.stage import MARK, SECRET, Stage, delivered, header
from support.team import team


class Scene:
    def __init__(self, stage, backend, more=""):
        self.stage, self.mail, self.notes = stage, stage.decoy(), stage.folder_named("notes")
        self.policy = (
            header(backend)
            + stage.custodian("mail", self.mail)
            + stage.custodian("inbox", stage.decoy())
            + stage.server("files", write=[self.notes])
            + stage.server("pure")
            + more
        )

    def reads(self, client, sender=MARK, text=SECRET):
        result = client.call("inbox_read_mail", self.stage.inbox((sender, text)))
        assert not result.is_error, result.text
        return result

    def mails(self, client, to, body):
        return delivered(self.mail, lambda: client.call("mail_send_mail", {"to": to, "body": body}))


@contextmanager
def _pair(folder, backend="none", **options):
    with Stage(folder / "stage") as stage:
        scene = Scene(stage, backend)
        with team(folder, scene.policy, **options) as scene.brokers:
            scene.a, scene.b = scene.brokers
            yield scene


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path / "stage") as stage:
        yield stage


@pytest.fixture
def new_pair(tmp_path):
    return lambda *arguments, **options: _pair(tmp_path, *arguments, **options)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Its tests use sessions and recipients of their own."""
    with _pair(tmp_path_factory.mktemp("pair"), "local") as scene:
        for broker in scene.brokers:  # A reader does not wait for the models to load.
            scene.reads(first := broker.client("first"), "nina@choir.example", "We sing at six.")
            first.call("declassify", {"text": "Hello.", "destination": "a@outside.example"})
        yield scene
