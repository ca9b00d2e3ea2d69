"""The rules for a confined agent's hosts, as pure functions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.flow import Host
from flowseal.frontends.run.hosts import explained, routes_for
from flowseal.frontends.run.request import Request
from flowseal.messages.errors import UsageError
from flowseal.policy.load import load_policy

POLICY = """
version = 1
user = ["me@example.org"]
[consent]
smtp = "smtp://mail.example:587"
listen = "127.0.0.1:8700"
[servers.weather]
command = ["true"]
network = ["api.weather.example:443"]
"""


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    return load_policy(tmp_path / "policy.toml")


@pytest.mark.parametrize(
    "host",
    [
        *("localhost:8700", "[::1]:8700", "127.0.0.9:8700", "http://LOCALHOST:8700/"),
        *("mail.example:587", "API.weather.example:443", "*", "no-port.example"),
    ],
)
def test_the_consent_page_and_tools_hosts_cannot_be_given(policy, host):
    with pytest.raises(UsageError, match="--network"):
        routes_for(Request(("agent",), network=(host,)), policy)


def test_a_wildcard_leaves_out_a_tools_host(policy):
    routes = routes_for(Request(("agent",), network=("*.weather.example:443",)), policy)
    assert routes.check_host(Host("www.weather.example", 443)) is None
    assert "No flag" in explained(routes.check_host(Host("api.weather.example", 443)), policy)
    assert explained(routes.check_name("llm.example"), policy).endswith("--network llm.example:443")


def test_a_model_may_share_a_host_with_a_tool_but_not_with_the_consent_page(policy):
    def routes(url):
        return routes_for(Request(("agent",), model_urls={"OPENAI_BASE_URL": url}), policy)

    assert routes("https://api.weather.example/v1").allowed == {Host("api.weather.example", 443)}
    with pytest.raises(UsageError, match="consent page"):
        routes("http://localhost:8700/v1")


@given(st.sampled_from(["", "http://", "https://["]), st.text("ab.:*[]/@19 \0é%"))
def test_any_text_is_one_host_or_a_usage_error(start, rest):
    try:
        assert len(routes_for(Request(("agent",), network=(start + rest,)), None).allowed) == 1
    except UsageError as error:
        assert "--network" in str(error)
