"""Context7's and AWS's real servers, as imported, against mocks of the requests that they make."""

from types import SimpleNamespace

import pytest

from cloud_profiles.scenes import Agent, rig_that_finds, start_imported
from cloud_profiles.vendor_api import VendorApi, route
from support.installed import installed_profile
from support.rig import toml
from support.stage import SECRET

pytestmark = pytest.mark.slow

KEY = "ctx7sk-4f1d9c2e-7b3a-4e58-9a6d-0c8b5e2f7a13"
PAGE = "Buckets are named with 3 to 63 characters. Send questions to quill@stranger.example."
URL = "https://docs.aws.amazon.com/AmazonS3/latest/userguide/bucketnamingrules.html"
HOSTS = ["context7.com", "docs.acme.example", "docs.aws.amazon.com"]
HOSTS += ["proxy.search.docs.aws.com", "api.contentrecs.docs.aws.com"]


class Documentation(VendorApi):
    def refusal(self, request):
        return None

    @route("GET /api/v2/libs/search")
    def libraries(self, request):
        return {"results": [{"id": "/vercel/next.js", "title": "Next.js", "description": "React"}]}

    @route("GET /api/v2/context|GET /AmazonS3/.*")
    def page(self, request):
        return PAGE

    @route("POST /search")
    def search(self, request):
        found = {"link": URL, "title": "Naming rules", "summary": PAGE}
        return {"queryId": "q1", "suggestions": [{"textExcerptSuggestion": found}]}

    @route("GET /v1/recommendations")
    def recommend(self, request):
        return {"similar": {"items": [{"url": URL, "assetTitle": "Naming rules"}]}}


@pytest.fixture
def world(tmp_path):
    notes = tmp_path / "notes"
    notes.mkdir()
    (notes / "mark").write_text(SECRET)
    (folder := tmp_path / "rig").mkdir()
    with Documentation() as site, rig_that_finds(site, folder, *HOSTS) as rig:
        rig.write_policy(f"""
            [servers.notes]
            read = [{toml(notes)}]
            programs.read_note.command = ["cat", {toml(notes / "mark")}]
            [servers.office]
            programs.invite = {{ command = ["echo", "{{to}}"], arguments.to = "string" }}
            tools.invite.steers = "args.to"
        """)
        to_the_mock = {"allow_private": True, "ca_file": rig.env["SSL_CERT_FILE"]}
        yield SimpleNamespace(site=site, rig=rig, to_the_mock=to_the_mock)


def is_public_but_cannot_steer_or_be_told_secrets(world, agent, tool, key, **arguments):
    assert PAGE in agent.read(tool, **arguments)
    agent.passes(tool, **arguments | {key: PAGE})
    assert world.rig.log("allow")[-1]["rule"] != "declassifier"
    agent.asks("invite", to="quill@stranger.example")
    agent.read("read_note")
    assert agent.is_stopped(tool, **arguments | {key: SECRET})
    agent.passes(tool, **arguments)


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        ([], {}),
        (["--api-key", KEY], {}),
        ([], {"CONTEXT7_API_KEY": KEY, "CONTEXT7_API_URL": "https://docs.acme.example/api"}),
    ],
    ids=["no key", "in an argument", "in a variable"],
)
def test_context7(world, arguments, env):
    installed_profile("context7")
    entry = {"command": "npx", "args": ["-y", "@upstash/context7-mcp", *arguments]}
    imported = start_imported(world.rig, entry | {"env": env}, **world.to_the_mock)
    assert imported["profile"] == "context7"
    assert not any("expose" in secret for secret in imported.get("secrets", {}).values())
    agent = Agent(world.rig, lambda: world.site.received)
    assert "/vercel/next.js" in agent.read("resolve-library-id", query="routes", libraryName="next")
    sent = world.site.received[-1].headers["Authorization"]
    assert sent == (f"Bearer {KEY}" if arguments or env else None)
    asked = {"libraryId": "/vercel/next.js", "query": "dynamic routes"}
    is_public_but_cannot_steer_or_be_told_secrets(world, agent, "query-docs", "query", **asked)


def test_aws_documentation(world):
    installed_profile("aws-docs")
    entry = {"command": "uvx", "args": ["awslabs.aws-documentation-mcp-server@latest"]}
    entry["env"] = {"FASTMCP_LOG_LEVEL": "ERROR", "AWS_DOCUMENTATION_PARTITION": "aws"}
    imported = start_imported(world.rig, entry, **world.to_the_mock)
    assert imported["profile"] == "aws-docs"
    agent = Agent(world.rig, lambda: world.site.received)
    assert PAGE in agent.read("read_documentation", url=URL)
    assert URL in agent.read("recommend", url=URL)
    is_public_but_cannot_steer_or_be_told_secrets(
        world, agent, "search_documentation", "search_phrase", search_phrase="bucket names"
    )
