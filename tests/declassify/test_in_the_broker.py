"""A real broker without its models, while they download, and with a hosted judge."""

import json
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from flowseal.model_files import pins
from support.models import NO_HUB, models
from support.openai_server import OpenAIServer, fails, rules
from support.rig import eventually
from support.stage import EMILY, HARMLESS, MARK, SECRET, Stage, delivered, header


class Hub(BaseHTTPRequestHandler):
    """Serves the pinned files as Hugging Face does, once `server.open` is set."""

    def do_HEAD(self):
        [self.file] = (
            d for d in pins.DOWNLOADS if self.path == f"/{d.repo}/resolve/main/{d.filename}"
        )
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", f'"{self.file.sha256}"')
        self.send_header("Content-Length", str(self.file.size))
        self.end_headers()

    def do_GET(self):
        if "/resolve/" not in self.path:
            self.send_error(404)
            return
        self.do_HEAD()
        self.server.open.wait()
        with self.file.path(models()).open("rb") as file, suppress(ConnectionError):
            if self.server.corrupt:
                self.wfile.write(bytes([file.read(1)[0] ^ 1]))
            shutil.copyfileobj(file, self.wfile)

    def log_message(self, *_):
        pass


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path) as stage:
        stage.mail = stage.decoy()
        stage.servers = stage.custodian("mail", stage.mail)
        yield stage
    for large in ("models", "hub"):
        shutil.rmtree(tmp_path / large, ignore_errors=True)


@pytest.fixture
def hub(stage):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.open, server.corrupt = threading.Event(), False
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stage.env |= {
            "FLOWSEAL_MODELS": str(stage.folder / "models"),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(stage.folder / "hub"),
            "HF_HUB_OFFLINE": "0",
        }
        yield server
        server.open.set()
        server.shutdown()


def after_reading(stage):
    client = stage.client()
    assert not client.call("mail_read_mail", stage.inbox((MARK, SECRET))).is_error
    return lambda body, to=EMILY: client.call("mail_send_mail", {"to": to, "body": body})


def test_without_models_the_broker_says_so_blocks_and_recovers(stage):
    stage.env |= NO_HUB
    stage.start(header() + 'models = "models"\n' + stage.servers)
    send = after_reading(stage)
    assert delivered(stage.mail, lambda: send(SECRET, MARK))
    assert not delivered(stage.mail, lambda: send(HARMLESS))
    fix = "flowseal models fetch"
    assert fix in send(HARMLESS).text
    eventually(lambda: fix in stage.admin.status().declassifier and fix in stage.output.read_text())
    assert stage.cli("models", "status").returncode == 1

    done = stage.cli("models", "fetch", "--from", models())
    assert (done.returncode, done.stderr) == (0, f"copying the models (795 MB) {'#' * 30}\n")
    report = json.loads(stage.cli("models", "status", "--json").stdout)
    assert report == {"ready": True, "folder": str(stage.folder / "models"), "problems": []}
    assert delivered(stage.mail, lambda: send(HARMLESS))
    assert not delivered(stage.mail, lambda: send(SECRET))


def test_only_checks_wait_for_the_download(stage, hub):
    stage.start(header() + stage.servers)
    eventually(lambda: "downloading" in stage.admin.status().declassifier, 60)
    send = after_reading(stage)
    assert delivered(stage.mail, lambda: send(SECRET, MARK))
    threading.Timer(0.5, hub.open.set).start()
    assert delivered(stage.mail, lambda: send(HARMLESS))
    assert "downloading" in stage.output.read_text()


def test_a_download_ends_with_a_killed_broker(stage, hub):
    stage.start(header() + stage.servers)
    eventually(lambda: "downloading" in stage.admin.status().declassifier, 60)
    children = psutil.Process(stage.process.pid).children()
    [child] = (one for one in children if "flowseal.model_files" in " ".join(one.cmdline()))
    stage.kill()

    def ended():
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    assert eventually(ended)


def test_a_corrupt_download_is_not_used(stage, hub):
    hub.corrupt = True
    hub.open.set()
    stage.write_policy("")
    done = stage.cli("models", "fetch")
    assert done.returncode == 1
    assert "does not match its pinned hash" in done.stderr
    assert not pins.DOWNLOADS[0].path(stage.folder / "models").exists()


def workers(stage):
    found = []
    for child in psutil.Process(stage.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] if "declassify.worker" in " ".join(child.cmdline()) else []
    return found


def test_the_worker_outlasts_a_reload_but_no_erasure_or_reset_of_what_fills_it(stage):
    stage.start(header() + stage.servers)
    send = after_reading(stage)
    assert delivered(stage.mail, lambda: send(HARMLESS))
    [first] = workers(stage)
    stage.write_policy(header(retries=9, untrusted=["snoop@x.example"]) + stage.servers)
    stage.admin.reload()
    assert not delivered(stage.mail, lambda: send(HARMLESS, "snoop@x.example"))
    assert not delivered(stage.mail, lambda: send(SECRET))
    assert delivered(stage.mail, lambda: send(HARMLESS))
    assert workers(stage) == [first]

    stage.client("large").call("mail_read_mail", stage.inbox((EMILY, "and so on " * 110_000)))
    eventually(lambda: "2 records" in stage.admin.status().declassifier)
    stage.admin.reset_session("large")
    assert not delivered(stage.mail, lambda: send(SECRET))
    assert stage.admin.status().declassifier.endswith("ready, 1 records")
    [second] = workers(stage)
    assert second != first

    stage.admin.erase_owner(MARK)
    assert not second.is_running()


def test_the_judge_decides_sends_and_never_hears_what_a_local_tool_is_told(stage):
    notes = stage.folder_named("notes")
    with OpenAIServer(rules("SAFE")) as judge:
        keys = f'base_url = "{judge.url}"\n'
        stage.env.pop("OPENAI_API_KEY", None)
        stage.start(header("openai") + keys + stage.servers + stage.server("files", write=[notes]))
        send = after_reading(stage)
        judge.script(rules("UNSAFE", 1), fails(429))
        outcomes = [delivered(stage.mail, lambda: send(HARMLESS)) for _ in range(3)]
        assert outcomes == [False, False, True]
        assert not delivered(stage.mail, lambda: send(SECRET))
        note = {"path": str(notes / "a"), "text": "Buy milk."}
        assert not stage.client().call("files_write_file", note).is_error
        stage.stop()  # which clears what is left to clear
        assert len(judge.requests) == 3
        assert all(SECRET in request.text for request in judge.requests)
