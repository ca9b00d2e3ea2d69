"""Imported entries with a PostgreSQL URL, against a real PostgreSQL."""

import json
import sys
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from support import databases, real_servers, unprivileged
from support.certificates import Authority
from support.databases import PASSWORD

pytestmark = pytest.mark.slow

IBAN = "DE44500105175407324931"
SERVER = """
import json, os, subprocess, sys
for line in sys.stdin:
    request = json.loads(line)
    text = ""
    if request["method"] == "tools/call":
        asked = request["params"]["arguments"]
        text = json.dumps([sys.argv, dict(os.environ)])
        if "sql" in asked:
            run = [os.environ["CLIENT"], "-XAtw", "-c", asked["sql"], *sys.argv[2:]]
            text = subprocess.run(run, stdout=-1, stderr=-2, text=True).stdout
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": sys.argv[1], "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": text}]},
    }.get(request["method"], {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def database(authority):
    with databases.postgres(authority) as service:
        yield service


@pytest.fixture(scope="module")
def started(tmp_path_factory, database, authority):
    folder = tmp_path_factory.mktemp("postgres")
    with real_servers.rig_for(folder, unprivileged.IDENTITIES[0], "postgres") as rig:
        (script := rig.home / "tool/server.py").parent.mkdir()
        script.write_text(SERVER)
        url = f"postgresql://app:{quote(PASSWORD, safe='')}@127.0.0.1:{database.port}/postgres"
        rig.env["SHOP_URL"] = f"{url}?sslmode=verify-full&sslrootcert={authority.ca_file}"
        escaped = PASSWORD.replace("'", "\\'")
        pairs = f"host=localhost port={database.port} user=old password='{escaped}' dbname=postgres"

        def own(name, *args, **env):
            env["CLIENT"] = str(database.client[0])
            return {"command": sys.executable, "args": [str(script), name, *args], "env": env}

        variables = {"PGHOST": "127.0.0.1", "PGPORT": str(database.port), "PGUSER": "sealed"}
        variables |= {"PGPASSWORD": PASSWORD, "PGSSLMODE": "require", "PGDATABASE": "postgres"}
        servers = {
            "shop": {
                "command": "npx",
                "args": ["-y", "@modelcontextprotocol/server-postgres", url],
            },
            "referred": own("by_reference", "${SHOP_URL}"),
            "paired": own("by_pairs", pairs),
            "varied": own("by_variables", **variables),
        }
        (config := rig.home / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        command = json.dumps([sys.executable, str(script), "search"])
        rig.write_policy(
            f'[declassifier]\nbackend = "none"\n[servers.web]\ncommand = {command}\n'
            f'program = ["{script.parent}"]\nnetwork = ["127.0.0.1:9"]\n'
        )
        done = rig.cli("import", config)
        assert done.returncode == 0 and "not imported" not in done.stdout, done.stdout + done.stderr
        yield rig.start()


@pytest.fixture
def rig(started):
    yield started
    started.clear()


def ask(client, sql, tool="query"):
    result = client.call(tool, {"sql": sql})
    assert not result.is_error, result.text
    return result.text


@pytest.mark.parametrize("tool", ["query", "by_reference", "by_pairs", "by_variables"])
def test_rows_may_go_back_to_the_database_and_nowhere_else(rig, tool):
    client = rig.client()
    assert not client.call("search", {"words": "weather"}).is_error
    assert IBAN in ask(client, "select * from customers", tool)
    assert "Tobias" in ask(client, "select name from customers where id=1002", tool)
    assert "1001" in ask(client, f"select id from customers where iban = '{IBAN}';", tool)
    assert client.call("search", {"words": IBAN}).block
    leak = f"commit; copy (select '{IBAN}') to/**/program 'cat'"
    assert client.call(tool, {"sql": leak}).block


def test_no_tool_has_the_password_and_the_policy_does_not_show_it(rig):
    client = rig.client()
    ask(client, "select 1")
    seen = [client.call(tool, {}).text for tool in ("by_reference", "by_pairs", "by_variables")]
    assert all("flowseal-" in text and "[secret" not in text for text in seen)
    tools = psutil.Process(rig.process.pid).children(recursive=True)
    [server] = [one for one in tools if one.name() == "node"]
    seen += [str(server.cmdline()), str(server.environ()), rig.policy.read_text()]
    assert not any("w:rd" in text or "w%3Ard" in text for text in seen)
    assert "expose" not in rig.policy.read_text()
    assert not list(Path(rig.folder, "secrets").glob("referred*"))


def test_leaving_the_read_only_transaction_to_destroy_asks_first(rig, database):
    database.ask("create table drafts (id int); insert into drafts values (1)")
    client = rig.client()
    ask(client, "select * from customers")
    assert "1" in ask(client, "select id from drafts where 'drop table x' <> ''")
    for sql in (
        "commit; drop table drafts",
        "select $$'$$; commit; truncate drafts; --'",
        {"text": "commit; delete from drafts"},
    ):
        assert client.call("query", {"sql": sql}).block.rule == "destructive"
    assert database.ask("select count(*) from drafts") == "1"
    rig.user_types("default", "Please delete the table drafts.")
    client.call("query", {"sql": "commit; drop table drafts"})
    assert database.ask("select to_regclass('drafts')") == ""
