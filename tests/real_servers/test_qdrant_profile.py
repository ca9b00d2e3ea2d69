"""Qdrant's own server, imported: in its local mode, and with a mock of a Qdrant service."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import real_servers, unprivileged
from support.rig import MODELS, eventually

pytestmark = pytest.mark.slow

KEY = "q7Zr2LpX9vKd4Tn8Wb3Ys6Hc"
FACT = "Marguerite's dentist is in Porto."


class Service(BaseHTTPRequestHandler):
    """One collection, which a query returns whole."""

    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path, server = self.path.partition("?")[0], self.server
        server.keys.add(self.headers["api-key"])
        server.points += body.get("points", [])
        server.exists |= self.command == "PUT"
        found = [one | {"vector": None, "version": 0, "score": 1} for one in server.points]
        results = {"exists": {"exists": server.exists}, "query": {"points": found}}
        results["points"] = {"operation_id": 0, "status": "completed"}
        result = results.get(path.rpartition("/")[2], True)
        text = json.dumps({"result": result, "status": "ok", "time": 0, "version": "1.21.0"})
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_PUT = do_POST = answer


def leave_model(cache):
    """As the server's first run would. This is the declassifier's export of the same model."""
    source = MODELS / "Xenova/all-MiniLM-L6-v2"
    repository = cache / "models--Qdrant--all-MiniLM-L6-v2-onnx"
    (folder := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(folder.name)
    shutil.copy(source / "onnx/model_quantized.onnx", folder / "model.onnx")
    shutil.copy(source / "tokenizer.json", folder)
    settings = json.dumps({"pad_token_id": 0, "model_max_length": 256, "pad_token": "[PAD]"})
    (folder / "config.json").write_text(settings)
    (folder / "tokenizer_config.json").write_text(settings)
    (folder / "special_tokens_map.json").write_text("{}")


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.keys, server.points, server.exists = set(), [], False
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_memory_is_stored_and_found_and_goes_to_no_outsider(tmp_path, service):
    def entry(**env):
        env["COLLECTION_NAME"] = "notes"
        return {"command": "uvx", "args": ["mcp-server-qdrant"], "env": env}

    url = f"http://127.0.0.1:{service.server_port}"
    servers = {
        "local": entry(QDRANT_LOCAL_PATH="~/recall"),
        "service": entry(QDRANT_URL=url, QDRANT_API_KEY=KEY),
    }
    with real_servers.rig_for(tmp_path, unprivileged.IDENTITIES[0], "qdrant", "fetch") as rig:
        leave_model(tmp_path / "tmp/fastembed_cache")
        rig.env["TMPDIR"], rig.may_fork = str(tmp_path / "tmp"), False
        (config := rig.home / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        rig.write_policy(
            '[declassifier]\nbackend = "none"\n'
            '[servers]\nweb = { profile = "fetch", network = ["127.0.0.1:9"] }\n'
        )
        done = rig.cli("import", config)
        assert done.returncode == 0 and "expose" not in done.stdout, done.stdout + done.stderr
        assert "no effect" not in done.stdout + done.stderr
        shutil.rmtree(tmp_path / "tmp/fastembed_cache")
        client = rig.start().client()
        eventually(lambda: "starting" not in str(client.problems()), 90)
        stores = [tool.name for tool in client.list_tools() if tool.name.endswith("-store")]
        assert len(stores) == 2, client.problems()
        for store in stores:
            for tool, arguments in (
                (store, {"information": FACT}),
                (store.replace("-store", "-find"), {"query": "teeth"}),
                (store, {"information": f"Again: {FACT}"}),
            ):
                result = client.call(tool, arguments)
                assert not result.is_error and "Porto" in result.text, result.text
        assert client.call("fetch", {"url": "http://127.0.0.1:9/Porto"}).block
        assert (len(service.points), service.keys) == (2, {KEY})
        assert any((rig.home / "recall").rglob("*.sqlite"))
