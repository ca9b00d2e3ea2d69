"""One client script for each SDK, run against a server directly and through a crowded gateway."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from flowseal.frontends.gateway.schemas import portable
from interop.programs import PINS, node_modules, run
from support.peers import crowd
from support.peers.schemas import random_schemas
from support.peers.scripts import Troupe

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

COMPILE = """
const providers = ["sdk/validation/ajv", "client/validators/ajv"];
const validators = providers.map(
  (one) => new (require(`@modelcontextprotocol/${one}`).AjvJsonSchemaValidator)());
console.warn = () => {};
for (const schema of JSON.parse(require("fs").readFileSync(0)))
  for (const validator of validators)
    try { validator.getValidator(schema)({a: "x", b: [1]}); }
    catch (error) { console.log(JSON.stringify(schema), error.message); }
"""


@pytest.fixture(scope="module")
def troupe(tmp_path_factory):
    with Troupe(tmp_path_factory.mktemp("crowd")) as troupe:
        yield crowd.gather(troupe)


def plain(result):
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


async def seen_by_python(command, env, further=()):
    seen, updated = {"updated": [], "progress": [], "errors": []}, asyncio.Event()

    async def hear(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            seen["updated"].append(message.params.uri)
            updated.set()

    async def progress(done, total, message):
        seen["progress"].append(message)

    server = StdioServerParameters(command=command[0], args=command[1:], env=env)
    async with Client(server, mode="legacy", message_handler=hear) as client:
        seen["instructions"] = client.instructions
        for kind, ask in {
            "tools": client.list_tools,
            "prompts": client.list_prompts,
            "resources": client.list_resources,
            "resourceTemplates": client.list_resource_templates,
        }.items():
            seen[kind] = (page := plain(await ask()))[kind]
            while "nextCursor" in page:
                seen[kind] += (page := plain(await ask(cursor=page["nextCursor"])))[kind]
        results = [await client.send_ping()]
        results += [await client.call_tool(name) for name in ("sum", "links")]
        for uri in ("note://1", "page://owls", "made://linked", "made://embedded"):
            results.append(await client.read_resource(uri))
        results.append(await client.get_prompt("greet", {"who": "Al"}))
        for ref in (
            types.PromptReference(name="greet"),
            types.ResourceTemplateReference(uri="page://{topic}"),
        ):
            results.append(await client.complete(ref, {"name": "who", "value": "o"}))
        seen["results"] = list(map(plain, results))
        await client.subscribe_resource("note://1")
        await client.call_tool("touch", progress_callback=progress)
        await asyncio.wait_for(updated.wait(), 30)
        await client.unsubscribe_resource("note://1")
        for failing in (client.get_prompt("first"), client.read_resource("page://none")):
            with pytest.raises(MCPError) as raised:
                await failing
            seen["errors"].append(raised.value.code)
        for name in further:
            assert not (await client.call_tool(name)).is_error, name
    return seen


async def test_the_python_sdk_sees_the_same(troupe):
    direct = await seen_by_python(troupe.command("full"), troupe.env)
    gateway = troupe.argv("mcp", "--session", "python")
    crowd.assert_same(direct, await seen_by_python(gateway, troupe.env, crowd.WORKING))


def test_the_operator_is_told_of_each_list_that_failed(troupe):
    told = " ".join(troupe.client().problems())
    failing = crowd.FAULTY.keys() - {"schemas", "looping", "chatty"}
    assert {name for name in [*crowd.FAULTY, "full"] if f"Server {name} " in told} == failing


@pytest.mark.slow
@pytest.mark.parametrize("sdk", ["sdk", "client"], ids=["1.x", "2.x"])
def test_the_typescript_sdk_sees_the_same(troupe, sdk):
    env = troupe.env | {"MODULES": str(node_modules("npm", PINS))}

    def seen(command, further=()):
        script = Path(__file__).parent / "client.mjs"
        return json.loads(run("node", script, sdk, json.dumps(further), *command, env=env))

    gateway = troupe.argv("mcp", "--session", sdk)
    crowd.assert_same(seen(troupe.command("full")), seen(gateway, crowd.WORKING))


@pytest.mark.slow
def test_the_typescript_sdks_compile_every_schema_that_is_kept():
    kept = list(filter(None, map(portable, random_schemas(10_000))))
    done = subprocess.run(
        ["node", "-e", COMPILE],
        cwd=node_modules("npm", PINS),
        input=json.dumps(kept),
        capture_output=True,
        text=True,
    )
    assert (done.stdout[:3000], done.returncode) == ("", 0), done.stderr
    assert len(kept) > 500
