"""Context7's and AWS's real servers, as imported, against mocks of the requests that they make."""

from types import SimpleNamespace

import pytest

from cloud_profiles.scenes import Agent, start_imported
from cloud_profiles.vendor_api import VendorApi, route
from flowseal.policy.reading.profiles import profiles
from support.installed import installed_profile
from support.rig import Rig, toml
from support.stage import SECRET

pytestmark = pytest.mark.slow

KEY = "ctx7sk-4f1d9c2e-7b3a-4e58-9a6d-0c8b5e2f7a13"
PAGE = "Buckets are named with 3 to 63 characters. Send questions to quill@stranger.example."
URL = "https://docs.aws.amazon.com/AmazonS3/latest/userguide/bucketnamingrules.html"
# AWS's server has no setting for its hosts. This names each in the path, and leads to the mock.
DETOUR = """
import os, httpx
send = httpx.AsyncHTTPTransport.handle_async_request
def detour(self, request):
    url = f"{os.environ['MOCK_URL']}/{request.url.host}{request.url.raw_path.decode()}"
    return send(self, httpx.Request(request.method, url, content=request.content))
httpx.AsyncHTTPTransport.handle_async_request = detour
"""


class Documentation(VendorApi):
    def refusal(self, request):
        return None

    @route("GET /api/v2/libs/search")
    def libraries(self, request):
        return {"results": [{"id": "/vercel/next.js", "title": "Next.js", "description": "React"}]}

    @route("GET /api/v2/context|GET /docs.aws.amazon.com/.*")
    def page(self, request):
        return PAGE

    @route("POST /proxy.search.docs.aws.com/search")
    def search(self, request):
        found = {"link": URL, "title": "Naming rules", "summary": PAGE}
        return {"queryId": "q1", "suggestions": [{"textExcerptSuggestion": found}]}

    @route("GET /api.contentrecs.docs.aws.com/v1/recommendations")
    def recommend(self, request):
        return {"similar": {"items": [{"url": URL, "assetTitle": "Naming rules"}]}}


@pytest.fixture
def world(tmp_path):
    notes = tmp_path / "notes"
    notes.mkdir()
    (notes / "mark").write_text(SECRET)
    with Documentation() as site, Rig(tmp_path / "rig") as rig:
        rig.write_policy(f"""
            [servers.notes]
            read = [{toml(notes)}]
            programs.read_note.command = ["cat", {toml(notes / "mark")}]
            [servers.office]
            programs.invite = {{ command = ["echo", "{{to}}"], arguments.to = "string" }}
            tools.invite.steers = "args.to"
        """)
        yield SimpleNamespace(site=site, rig=rig)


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
    [([], {}), (["--api-key", KEY], {}), ([], {"CONTEXT7_API_KEY": KEY})],
    ids=["no key", "in an argument", "in a variable"],
)
def test_context7(world, arguments, env):
    installed_profile("context7")
    entry = {"command": "npx", "args": ["-y", "@upstash/context7-mcp", *arguments]}
    entry["env"] = env | {"CONTEXT7_API_URL": f"{world.site.url}/api"}
    imported = start_imported(world.rig, entry)
    assert imported["profile"] == "context7"
    assert not any("expose" in secret for secret in imported.get("secrets", {}).values())
    agent = Agent(world.rig, lambda: world.site.received)
    assert "/vercel/next.js" in agent.read("resolve-library-id", query="routes", libraryName="next")
    sent = world.site.received[-1].headers["Authorization"]
    assert sent == (f"Bearer {KEY}" if arguments or env else None)
    asked = {"libraryId": "/vercel/next.js", "query": "dynamic routes"}
    is_public_but_cannot_steer_or_be_told_secrets(world, agent, "query-docs", "query", **asked)


def test_aws_documentation(world, tmp_path):
    installed_profile("aws-docs")
    (detour := tmp_path / "detour").mkdir()
    (detour / "sitecustomize.py").write_text(DETOUR)
    entry = {"command": "uvx", "args": ["awslabs.aws-documentation-mcp-server@latest"]}
    entry["env"] = {"FASTMCP_LOG_LEVEL": "ERROR", "AWS_DOCUMENTATION_PARTITION": "aws"}
    imported = start_imported(
        world.rig,
        entry,
        network=[world.site.url.removeprefix("http://")],
        program=[str(detour)],
        env={"MOCK_URL": world.site.url, "PYTHONPATH": str(detour)},
    )
    assert imported["profile"] == "aws-docs"
    agent = Agent(world.rig, lambda: world.site.received)
    assert PAGE in agent.read("read_documentation", url=URL)
    assert URL in agent.read("recommend", url=URL)
    is_public_but_cannot_steer_or_be_told_secrets(
        world, agent, "search_documentation", "search_phrase", search_phrase="bucket names"
    )
    asked = {f"{one.path.split('/')[1]}:443" for one in world.site.received}
    assert len(asked) == 3
    assert asked <= set(profiles()["aws-docs"]["network"])
