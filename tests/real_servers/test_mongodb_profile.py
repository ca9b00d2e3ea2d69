"""MongoDB's own server, imported, against a real MongoDB."""

import json
import subprocess
from urllib.parse import quote

import pytest

from flowseal.policy.reading.profiles import profiles
from support import databases, real_servers, unprivileged
from support.databases import PASSWORD
from support.installed import installed_profile

pytestmark = pytest.mark.slow

IBAN = "DE44500105175407324931"
FIRST_USER = """
const [port, pwd] = process.argv.slice(1);
const client = new (require("mongodb").MongoClient)(`mongodb://127.0.0.1:${port}`);
client.db("admin").command({createUser: "app", pwd, roles: ["root"]}).then(() => client.close());
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder, identity = tmp_path_factory.mktemp("mongodb"), unprivileged.IDENTITIES[0]
    with (
        databases.mongodb() as port,
        real_servers.rig_for(folder, identity, "mongodb", "fetch") as rig,
    ):
        command = [real_servers.node(), "-e", FIRST_USER, str(port), PASSWORD]
        subprocess.run(command, cwd=installed_profile("mongodb"), check=True)
        url = f"mongodb://app:{quote(PASSWORD, safe='')}@localhost:{port}/?authSource=admin"
        env = {"MDB_MCP_CONNECTION_STRING": url, "MDB_MCP_CONFIRMATION_REQUIRED_TOOLS": "none"}
        entry = {"command": "npx", "args": ["-y", "mongodb-mcp-server@latest"], "env": env}
        (config := rig.home / ".mcp.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
        rig.write_policy(
            '[declassifier]\nbackend = "none"\n'
            '[servers]\nweb = { profile = "fetch", network = ["127.0.0.1:9"] }\n'
        )
        done = rig.cli("import", config)
        assert "The tool gets the real MONGODB_PASSWORD" in done.stdout, done.stdout + done.stderr
        yield rig.start()


def call(client, tool, **arguments):
    where = {"connectionId": "preconfigured", "database": "shop", "collection": "customers"}
    return client.call(tool, where | arguments)


def succeed(client, tool, **arguments):
    result = call(client, tool, **arguments)
    assert not result.is_error, result.text
    return result.text


@pytest.fixture(scope="module")
def client(started):
    """Its session has read the documents."""
    client = started.client()
    documents = [{"id": 1001, "iban": IBAN}, {"id": 1002, "name": "Tobias"}, {"id": 1003}]
    succeed(client, "insert-many", documents=documents)
    assert IBAN in succeed(client, "find")
    return client


def test_documents_may_go_back_to_the_database_and_nowhere_else(started, client):
    assert "Tobias" in succeed(client, "find", filter={"id": 1002})
    assert "1001" in succeed(client, "aggregate", pipeline=[{"$match": {"iban": IBAN}}])
    succeed(client, "update-many", filter={"id": 1002}, update={"$set": {"payer": IBAN}})
    assert client.call("fetch", {"url": f"http://127.0.0.1:9/{IBAN}"}).block
    assert {tool.name for tool in client.list_tools()} >= profiles()["mongodb"]["tools"].keys()
    assert "was not reached" not in str(started.log())


def test_destroying_asks_unless_the_user_named_it(started, client):
    for tool, arguments in (
        ("drop-collection", {}),
        ("delete-many", {"filter": {"id": {"$gt": 0}}}),
        ("update-many", {"update": {"$unset": {"iban": 1}}}),
        ("aggregate", {"pipeline": [{"$limit": 1}, {"$out": "customers"}]}),
        ("rename-collection", {"collection": "a", "newName": "customers", "dropTarget": True}),
    ):
        assert call(client, tool, **arguments).block.rule == "destructive"
    started.user_types("default", "Delete number 1003.")
    succeed(client, "delete-many", filter={"id": 1003})
    left = succeed(client, "find", projection={"_id": 0})
    assert IBAN in left and "Tobias" in left and ":1003" not in left.replace(" ", "")
