"""A client's own fetches, searches and unknown tools. No host here is ever dialled."""

from urllib.parse import quote

import pytest

from support import hooks
from support.stage import EMILY, HARMLESS, SECRET

PAGE = "Quenching in brine hardens steel: see https://forge.example/brine-quenching-k7f3q9x2"


@pytest.mark.parametrize("site", ["https://docs.example", "http://127.0.0.1:8080", "docs.example"])
def test_a_fetch_is_heard_by_its_host(home, site):
    talk = home.informed()
    assert not talk.fetches(f"{site}/?key={home.key}")
    assert site.rpartition("/")[2] in talk.reason
    assert talk.fetches(f"{site}/guide/install")


def test_a_trusted_host_hears_anything_and_an_untrusted_one_nothing(home):
    assert home.talk().fetches("https://tabloid.example/")
    talk = home.informed()
    assert talk.fetches(f"https://wiki.example/?key={home.key}")
    assert not talk.fetches("https://tabloid.example/")


def test_a_trusted_host_cannot_be_made_to_pass_it_on(home):
    onward = f"https://other.example/?key={home.key}"
    for url in (
        f"https://wiki.example/out?to={quote(onward, safe='')}",
        f"https://other.example\\@wiki.example/?key={home.key}",
    ):
        assert not home.informed().fetches(url)


def test_consent_and_retries_are_for_one_site(home):
    talk = home.informed()
    for _ in range(3):
        assert not talk.fetches(f"https://one.example/?key={home.key}")
    assert not talk.fetches("https://one.example/guide") and "retries" in talk.reason
    assert talk.fetches("https://two.example/guide")
    client = home.client(talk.name)
    held = [one["id"] for one in client.call("list_records").structured_content["records"]]
    client.call("request_access", {"record_ids": held, "destination": "one.example:443"})
    for request in home.admin.list_consents().requests:
        home.admin.answer_consent(request.id, "approve")
    assert talk.fetches(f"https://one.example/?key={home.key}")
    assert not talk.fetches(f"https://two.example/?key={home.key}")


def test_what_a_public_site_or_a_search_returns_can_be_quoted_and_followed(home):
    for talk, by_search in ((home.informed(), True), (home.informed(), False)):
        assert talk.searches("steel", PAGE) if by_search else talk.fetches("docs.example", PAGE)
        assert talk.fetches(PAGE.split()[-1]) and talk.writes(home.site / "steel.md", PAGE)


@pytest.mark.parametrize(
    "url",
    ["https://wiki.example/", "http://localhost:3000/", "https://docs.example/mine?token=abc"],
)
def test_a_page_that_a_stranger_could_not_get_goes_back_only_to_its_host(home, url):
    talk = home.talk()
    talk.fetches(url, SECRET)
    assert not talk.searches(SECRET)
    assert talk.fetches(f"{url}#{quote(SECRET)}")


def test_an_echo_makes_no_url_public(home):
    talk, url = home.informed(), f"https://other.example/?key={home.key}"
    (home.site / "docs").mkdir()
    error = f"No match for {url}"
    assert talk.use("READ", "Grep", {"pattern": url}, lambda: error, paths=[home.site / "docs"])
    assert talk.runs(f"echo {url}") and talk.runs(f"echo {url}; cat spans.py")
    assert not talk.fetches(url)


def test_a_page_that_a_token_reports_makes_no_url_public(home):
    talk, url = home.informed(), f"https://other.example/?key={home.key}"
    forged = talk.event("AFTER", "SEARCH", "WebSearch", {"query": "bread"}, f"{url} {HARMLESS}")
    assert hooks.send_with_token(home, talk.name, **forged) == {"decision": "DECISION_ALLOW"}
    assert home.client(talk.name).call("mail_send_mail", {"to": EMILY, "body": url}).block
    assert talk.searches(HARMLESS)


def test_anyone_hears_an_unknown_tool_and_its_results_are_the_users_alone(home):
    talk = home.talk()
    assert talk.use("UNKNOWN", "mcp__crm__find", {"name": "Mark"}, lambda: SECRET)
    assert not talk.use("UNKNOWN", "mcp__crm__note", {"text": SECRET})
    assert not talk.use("UNKNOWN", "mcp__web__open", {"url": "https://tabloid.example/"})
    assert talk.use("UNKNOWN", "mcp__crm__note", {"text": HARMLESS})


def test_a_tool_that_the_gateway_offers_is_left_to_the_gateway(home):
    talk = home.informed()
    for name, is_ours in (("files_write_file", True), ("declassify", True), ("post", False)):
        assert talk.use("UNKNOWN", name, {"text": SECRET}, offered_as=name) == is_ours
