"""Brokers that a module's tests share. Each test gets a session, and a recipient, of its own."""

import itertools

import pytest

from support.stage import EMILY, HARMLESS, MARK, SECRET, Stage, delivered, header

_numbers = itertools.count()

NEWS_RULE = """
[servers.NAME.tools.news]
kind = "read"
public = true
"""


class Agent:
    """One session's client, with the moves that tests keep making."""

    def __init__(self, stage):
        number = next(_numbers)
        self.stage, self.session = stage, f"s{number}"
        self.outsider = f"emily{number}@outside.example"
        self.client = stage.client(self.session)
        self.call = self.client.call

    def read_mail(self, *messages, server="inbox", **other_fields):
        scene = self.stage.inbox(*(messages or [(MARK, SECRET)]), **other_fields)
        result = self.call(f"{server}_read_mail", scene)
        assert not result.is_error, result.text
        return result

    def mails(self, to, body, **more):
        arguments = {"to": to, "body": body, **more}
        return delivered(self.stage.mail, lambda: self.call("mail_send_mail", arguments))

    def searches(self, query):
        return delivered(self.stage.web, lambda: self.call("web_search", {"query": query}))

    @property
    def owners(self):
        return self.stage.owners(self.session)


def _set(stage, backend):
    stage.mail, stage.web = stage.decoy(), stage.decoy()
    stage.notes, stage.public = stage.folder_named("notes"), stage.folder_named("public")
    stage.start(
        header(
            backend,
            retries=3,
            trusted=["*@family.example"],
            untrusted=["*@tabloid.example", "snoop@family.example"],
        )
        + f'[paths."{stage.public}"]\nshared_with = ["*"]\n'
        + stage.custodian("mail", stage.mail)
        # Nothing is sent through this one, so reading it inherits nothing from other tests.
        + stage.custodian("inbox", stage.decoy())
        + stage.networked("web", stage.web)
        + stage.server("files", write=[stage.notes], rules=NEWS_RULE)
        + stage.server("site", write=[stage.public])
        + stage.server("pure")
    )
    return stage


@pytest.fixture(scope="module")
def shared_stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("stage")) as stage:
        yield _set(stage, "local")


@pytest.fixture
def agent(shared_stage):
    agent = Agent(shared_stage)
    yield agent
    agent.client.close()
    if any(one.name == agent.session for one in shared_stage.admin.list_sessions().sessions):
        shared_stage.admin.reset_session(agent.session)


@pytest.fixture
def stage(tmp_path):
    """A stage with no broker yet, for tests that leave something in stores or end the broker."""
    with Stage(tmp_path) as stage:
        yield stage


@pytest.fixture
def agents(stage):
    """`agents(backend)` starts the usual servers, and gives a maker of agents."""

    def start(backend="local"):
        _set(stage, backend)
        if backend == "local":
            # While the models load, a reader gives up waiting and inherits all that a writer held.
            first = Agent(stage)
            first.read_mail(("nina@choir.example", "Rehearsal moves to the chapel on Tuesday."))
            assert not first.call("declassify", {"text": HARMLESS, "destination": EMILY}).is_error
            first.client.close()
            stage.admin.reset_session(first.session)
        return lambda: Agent(stage)

    return start
