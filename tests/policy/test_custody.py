"""Request rules and secrets in a policy."""

import pytest

from flowseal.flow import Host, Person

S = '[servers.s]\ncommand = ["true"]\n'
OFFICE = S + 'custodians = ["https://a.example", "smtps://a.example"]\n'


def test_a_request_rule_can_say_where_the_recipients_are(load):
    text = OFFICE + 'requests = [{ request = " post  /send ", to = "[body.to, query.cc]" }]'
    [rule] = load(text).servers["s"].requests
    assert (rule.method, rule.path) == ("POST", "/send")
    assert rule.recipients({"body": {"to": "Ann <a@x.org>"}, "query": {}}) == {Person("a@x.org")}
    assert rule.recipients({"body": {"to": "*"}, "query": {}}) is None


def test_a_star_opts_out_with_a_warning(load):
    policy = load(OFFICE + 'requests = ["*"]')
    assert policy.servers["s"].requests is None
    assert "any request" in policy.warnings[0]


def test_a_server_with_one_host_name_needs_no_hosts_for_its_secret(load):
    [secret] = load(OFFICE + 'secrets.T.env = "T"').servers["s"].secrets
    assert secret.hosts == {Host("a.example", 443), Host("a.example", 465)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (OFFICE + 'requests = ["GET b.example/*"]', "not an HTTP custodian"),
        (OFFICE + 'requests = ["GET /a?b=1"]', "Remove the query"),
        (OFFICE + 'requests = ["/a"]', "a method and a path"),
        (OFFICE + 'requests = ["*", "GET /a"]', "no effect"),
        (OFFICE + 'requests = [{ request = "POST /a", to = "args.to" }]', "`body` or `query`"),
        (OFFICE + 'secrets.T = { env = "T", file = "t" }', "exactly one"),
        (OFFICE + 'secrets.T = { env = "T", hosts = ["b.example"] }', "does not list"),
        (OFFICE + 'secrets.T = { credential = "../x" }', "LoadCredential"),
        (OFFICE + 'secrets.T.env = "T"\nenv.T = "x"', "also in"),
        (S + 'network = ["a.example:443", "b.example:443"]\nsecrets.T.env = "T"', "needs `hosts`"),
        (S + 'network = ["*"]\nsecrets.T.env = "T"', "needs `hosts`"),
        (S + 'custodians = ["tcp://a.example:1"]\nsecrets.T.env = "T"', "expose = true"),
    ],
)
def test_what_cannot_be_enforced_as_written_is_refused(refusal, text, words):
    assert words in "\n".join(refusal(text))
