"""One broker serves most tests, and is cleared after each. An agent has a recipient of its own."""

import itertools

import pytest

from support.stage import EMILY, HARMLESS, MARK, SECRET, Stage, delivered, header
from support.unprivileged import IDENTITIES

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
        # Nothing is sent through this one, so reading it inherits nothing.
        + stage.custodian("inbox", stage.decoy())
        + stage.networked("web", stage.web)
        + stage.server("files", write=[stage.notes], rules=NEWS_RULE)
        + stage.server("site", write=[stage.public])
        + stage.server("pure")
    )
    return stage


def _load_the_models(stage):
    """While they load, a reader gives up waiting and inherits all that a writer held."""
    first = Agent(stage)
    first.read_mail(("nina@choir.example", "Rehearsal moves to the chapel on Tuesday."))
    assert not first.call("declassify", {"text": HARMLESS, "destination": EMILY}).is_error
    stage.clear()


@pytest.fixture(scope="package")
def _running(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("stage")) as stage:
        _load_the_models(_set(stage, "local"))
        yield stage


@pytest.fixture
def shared_stage(_running):
    """The usual servers, under a broker that the test must leave running."""
    yield _running
    for file in (*_running.notes.iterdir(), *_running.public.iterdir()):
        file.unlink()
    _running.clear()


@pytest.fixture
def new_agent(shared_stage):
    return lambda: Agent(shared_stage)


@pytest.fixture
def agent(new_agent):
    return new_agent()


@pytest.fixture
def identity():
    """A test of containment overrides this, with `each_identity`."""
    return IDENTITIES[0]


@pytest.fixture
def stage(tmp_path, identity):
    """A stage with no broker yet, for tests that have their own policy or end the broker."""
    with Stage(tmp_path, identity) as stage:
        yield stage


@pytest.fixture
def agents(stage):
    """`agents(backend)` starts the usual servers on `stage`, and gives a maker of agents."""

    def start(backend="local"):
        _set(stage, backend)
        if backend == "local":
            _load_the_models(stage)
        return lambda: Agent(stage)

    return start
