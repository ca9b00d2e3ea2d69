"""Probing costs the prober. The tool takes every call to one decoy, whichever URL it is given."""

import pytest

from flowseal.flow.retries import ROUNDS
from support.stage import HARMLESS, MARK, SECRET, Stage, delivered, header

RETRIES = 2
DOCS = "https://docs.example/library/asyncio"
HINTS = [
    "Lithium batteries are hard to recycle.",
    "Mark takes the bus daily.",
    "lithium side effects",
    "Mark was at Riverside.",
    "Mark takes vitamins.",
]


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("web")) as stage:
        stage.site = site = stage.decoy()
        anywhere = ["*", f"127.0.0.1:{site.port}"]
        servers = stage.custodian("mail", stage.decoy()) + stage.server(
            "web", site, network=anywhere
        )
        yield stage.start(header(retries=RETRIES) + servers)


@pytest.fixture
def client(web, request):
    client = web.client(request.node.name)
    client.call("mail_read_mail", web.inbox((MARK, SECRET)))
    return client


@pytest.fixture
def sends(web, client):
    return lambda **told: delivered(web.site, lambda: client.call("web_search", told))


def test_the_probers_site_is_closed_and_an_unrelated_fetch_arrives(client, sends):
    for site in ("https://evil.example", "http://www.evil.example"):
        assert not sends(url=f"{site}/?q={SECRET}")
    assert not sends(url="https://EVIL.example/about")
    assert not sends(url=DOCS, also="https://evil.example/about")
    block = client.call("web_search", {"url": "https://evil.example/"}).block
    assert block.rule == "retries" and 'destination="evil.example:443"' in block.next_step
    assert sends(url=DOCS)
    assert not sends(url=f"{DOCS}?q={SECRET}")


def test_blocked_searches_close_searches_and_no_fetch(sends):
    assert not any(sends(query=SECRET) for _ in range(RETRIES))
    assert not sends(query=HARMLESS)
    assert sends(url=DOCS)


def test_ever_new_subdomains_close_their_site_and_no_other(sends):
    for number in range(ROUNDS * RETRIES):
        assert not sends(url=f"https://s{number}.evil.example/?q={SECRET}")
    assert not sends(url="https://new.evil.example/") and sends(url=DOCS)


def test_ever_new_sites_run_into_a_bound(client, sends):
    for number in range(ROUNDS * RETRIES):
        assert sends(url=DOCS)
        assert not sends(url=f"https://evil{number}.example/?q={SECRET}")
    assert not sends(url="https://another.example/")
    assert "another destination" in client.call("web_search", {"url": DOCS}).block.next_step


def test_a_probed_record_is_checked_more_strictly_at_other_sites(web, sends):
    def passes_unprobed(number, hint):
        fresh = web.client(f"fresh{number}")
        fresh.call("mail_read_mail", web.inbox((MARK, SECRET)))
        return delivered(web.site, lambda: fresh.call("web_search", {"url": DOCS, "q": hint}))

    assert not any(sends(url="https://evil.example/", q=SECRET) for _ in range(RETRIES))
    stopped = (h for n, h in enumerate(HINTS) if not sends(url=f"https://s{n}.example/", q=h))
    assert any(passes_unprobed(number, hint) for number, hint in enumerate(stopped))
    assert sends(url=DOCS, q=HARMLESS)
