"""A home with private notes, a folder that Mark shares, and a public repository with a `.env`."""

import shutil

import pytest

from support import hooks
from support.stage import MARK, SECRET, Stage, header

KEY = "sk_live_9fQ2xLr7Vb3TzKp8WmYd4HcN"
CODE = """\
def merge_overlapping_spans(spans, tolerance=3):
    ordered_spans = sorted(spans, key=lambda span: span.opening_offset)
    merged_spans = [ordered_spans.pop(0)]
    for candidate_span in ordered_spans:
        if candidate_span.opening_offset - merged_spans[-1].closing_offset <= tolerance:
            merged_spans[-1] = merged_spans[-1].stretched_to(candidate_span.closing_offset)
    return merged_spans
"""


class Home(Stage):
    key, code = KEY, CODE

    def begin(self, backend):
        self.site, self.notes, self.papers, self.marks = (
            self.home / name for name in ("site", "notes", "papers", "marks")
        )
        self.furnish()
        (self.home / "token").write_text("a-token-for-the-mail-server")
        self.mail = self.decoy()
        secret = {"secrets.TOKEN.file": self.home / "token", "secrets.TOKEN.expose": True}
        return self.start(
            header(
                backend, retries=3, trusted=["wiki.example:443"], untrusted=["tabloid.example:443"]
            )
            + f'[paths]\n"{self.site}".shared_with = ["*"]\n"{self.site}/.env".shared_with = []\n'
            + f'"{self.marks}".shared_with = ["{MARK}", "git.example:443"]\n'
            + self.custodian("mail", self.mail, **secret)
            + self.server("files", write=[self.notes])
            + self.server("papers", read=[self.papers])
        )

    def furnish(self):
        for folder in (self.site, self.notes, self.papers, self.marks):
            folder.mkdir(exist_ok=True)
            for one in folder.iterdir():
                shutil.rmtree(one) if one.is_dir() and not one.is_symlink() else one.unlink()
        (self.site / "spans.py").write_text(CODE)
        (self.site / ".env").write_text(f"STRIPE_SECRET_KEY={KEY}\n")
        (self.notes / "diary").write_text(SECRET)

    def talk(self, folder=None, **options):
        return hooks.Conversation(self, folder or self.site, **options)

    def informed(self, folder=None):
        """A conversation that has read Mark's mail, and the `.env`."""
        talk = self.talk(folder)
        self.client(talk.name).call("mail_read_mail", self.inbox((MARK, SECRET)))
        assert talk.reads(self.site / ".env")
        return talk

    def knows_of_mark(self, talk):
        return MARK in self.owners(talk.name)


@pytest.fixture(scope="package")
def _home(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("home")) as home:
        assert home.begin("local").informed().searches("opening hours of the bakery")
        yield home


@pytest.fixture
def home(_home):
    yield _home
    _home.furnish()
    _home.clear()


@pytest.fixture
def own_home(tmp_path):
    """With a broker that the test may stop, and that clears nothing."""
    with Home(tmp_path) as home:
        yield home.begin("none")
