"""A broker that several people sign in to."""

from contextlib import closing, contextmanager
from queue import SimpleQueue

from flowseal import FlowsealError, SessionRevoked
from flowseal.frontends.client.access import Access
from flowseal.frontends.client.link import Link
from flowseal.v1 import agent_pb2 as pb
from network.issuing import Issuer
from support.afar import Afar
from support.stage import EMILY, HARMLESS, MARK, ME, SECRET, Stage, delivered, header

HELLO = {"to": EMILY, "body": HARMLESS}
LEAK = {"to": EMILY, "body": SECRET}


class Office:
    """A broker with a mail server, at which each person has an account of their own."""

    def __init__(self, stage, afar, issuer):
        self.stage, self.afar, self.issuer, self.mail = stage, afar, issuer, stage.decoy()
        self._secrets, self._count = stage.folder_named("secrets"), 0
        self._account(ME)

    def policy(self, people='allowed = ["*@example.org"]\n', more=""):
        key = f'secrets.KEY = {{ file = "{self._secrets}/{{user}}/key", expose = true }}\n'
        server = self.stage.custodian("mail", self.mail).replace("prefix", f"{key}prefix", 1)
        return f"{header('none')}{more}[people]\n{people}{self.issuer.settings()}{server}"

    def _account(self, address):
        (self._secrets / address).mkdir()
        (self._secrets / address / "key").write_text(f"key-of-{address}")
        (self._secrets / address / "key").chmod(0o600)

    def newcomer(self):
        self._count += 1
        self._account(address := f"person{self._count}@example.org")
        return Member(self, address)


class Member:
    """`token` is for the person's agent, and `own` is the one that may approve."""

    def __init__(self, office, address):
        self._office, self.address = office, address
        self.token, self.own = self.issue(), self.issue(approves=True)
        self.agent, self.admin = office.afar.client(self.token, "work"), office.afar.admin(self.own)

    def issue(self, seconds=3600, **rights):
        admin = self._office.stage.admin
        return admin.issue_person_token(self.address, seconds=seconds, **rights).token

    def reads(self):
        result = self.agent.call("mail_read_mail", self._office.stage.inbox((MARK, SECRET)))
        assert SECRET in result.text
        return [one.id for one in self.agent.list_records()]

    def sends(self, letter=LEAK):
        return delivered(self._office.mail, lambda: self.agent.call("mail_send_mail", letter))

    def cli(self, *words):
        return self._office.afar.cli(self.own, *words)


@contextmanager
def running(folder, url, **settings):
    with Stage(folder) as stage, Afar(folder) as afar, Issuer(afar.authority) as issuer:
        stage.env |= {"FLOWSEAL_DATABASE": url, "FLOWSEAL_LEASE_SECONDS": "60"} if url else {}
        office = Office(stage, afar, issuer)
        stage.start(office.policy(**settings), *afar.options)
        yield office


def in_conversation(office, token, conversation, tool, arguments, question=""):
    outcomes, origin = SimpleQueue(), pb.Origin(client="codex", conversation=conversation)
    with closing(Link(Access("", remote=office.afar.remote(token)))) as link:
        link.start(pb.METHOD_CALL_TOOL, tool, arguments, outcomes.put, None, origin, question)
        return outcomes.get(timeout=120)


def outcome_of(client):
    try:
        return client.call("mail_send_mail", HELLO).text
    except FlowsealError as error:
        return error


def refusal_of(client):
    outcome = outcome_of(client)
    return isinstance(outcome, SessionRevoked) and str(outcome)
