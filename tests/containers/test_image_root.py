"""A `docker run` entry, from a client's config to calls through the broker."""

import json
import os
import tomllib

import pytest

from flowseal.frontends.client.admin import Admin
from flowseal.places.folders import StateFolder
from support import unprivileged
from support.certificates import Authority
from support.images import ImageRegistry, file, folder, link
from support.rig import Rig

TOKEN = "ghp_" + "aB3dE6" * 6
POLICY = """\
declassifier.backend = "none"
paths."~/site".shared_with = ["*"]
paths."~/site/.env".shared_with = []
"""
ONLINE = """
[servers.online]
package = "image:{image}"
prefix = "online_"
home = true
custodians = ["https://{host}"]
requests = ["GET /v2/"]
ca_file = "{ca}"
secrets.KEY.file = "token"
tools.run = {{ kind = "read" }}
"""
CONTENT = (
    link("etc/ssl/certs", "/usr/share/certs"),
    file("usr/share/certs/ca-certificates.crt"),
    file("etc/os-release", "ID=built-by-the-test"),
    file("etc/passwd", "app:x:7:7::/home/app:/bin/sh"),
    file("home/app/.settings", "from the image"),
    file("store/seed", "from the image"),
    file("real/data/theirs", "from the image"),
    link("data", "/real/data"),
    link("etc/resolv.conf", "/proc/self/environ"),
    folder("cache"),
)


@pytest.fixture(scope="module", params=unprivileged.IDENTITIES)
def rig(request, tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("image"), request.param) as rig, ImageRegistry() as registry:
        home = rig.home
        rig.env["FLOWSEAL_SERVERS"] = str(home / "servers")
        for name in ("project/.git/objects", "project/.git/hooks", "project/sub", "papers", "site"):
            (home / name).mkdir(parents=True)
        for name in ("project/.git/config", "papers/a.txt", "site/.env", "site/page", "diary"):
            (home / name).write_text(f"# the text of {name}")
        rig.state = home / "project/sub/state"
        rig.env["FLOWSEAL_STATE"] = str(rig.state)
        rig.admin = Admin(StateFolder(rig.state), None)
        config = {
            "Cmd": ["default"],
            "WorkingDir": "/app",
            "User": "app",
            "Volumes": {"/cache": {}},
        }
        env = ["MODE=image", "KEPT=image", "SSL_CERT_FILE=/nowhere"]
        rig.digest = registry.add_server(
            "team/box:1", *CONTENT, link("out", home), Env=env, **config
        )
        image = f"localhost:{registry.server_port}/team/box:1"
        mounts = "-v ~/project:/work -v ~/papers:/data/papers:ro -v kept:/store"
        entries = {
            "box": f"run -i --rm -e API_TOKEN -e MODE=entry {mounts} {image}",
            "site": f"run -i -w /site -v ~/site:/site {image} one two",
            "nested": f"run -i -v ~/project:/work -v inner:/work/a/b -v inner:/tmp/c/d {image}",
        }
        servers = {
            name: {"command": "docker", "args": line.split(), "env": {"API_TOKEN": TOKEN}}
            for name, line in entries.items()
        }
        (rig.folder / "client.json").write_text(json.dumps({"mcpServers": servers}))
        rig.write_policy(POLICY)
        rig.imported = rig.cli("import", rig.folder / "client.json", "--rewrite")
        assert rig.imported.stdout.count("starts, with 1 tool") == 3, rig.imported
        authority = Authority(rig.folder)
        with ImageRegistry(tls=authority.server_context("localhost")) as rig.service:
            host = f"localhost:{rig.service.server_port}"
            (rig.folder / "token").write_text(TOKEN)
            online = ONLINE.format(image=f"{image}@{rig.digest}", host=host, ca=authority.ca_file)
            yield rig.start(rig.policy.read_text() + online)


def run(rig, code, tool="run", session="default"):
    result = rig.client(session).call(tool, {"code": code})
    assert not result.is_error, result.text
    return json.loads(result.content[0]["text"])


def read(rig, path, *rest):
    return run(rig, f"open({str(path)!r}).read()", *rest)


def write(rig, path, *rest):
    return run(rig, f"open({str(path)!r}, 'w').write('saved')", *rest) == 5


def test_the_digest_is_pinned_and_the_token_leaves_the_config(rig):
    policy = rig.policy.read_text()
    assert tomllib.loads(policy)["servers"]["box"]["package"].endswith(f"/box:1@{rig.digest}")
    assert TOKEN not in policy + (rig.folder / "client.json").read_text() + rig.imported.stdout
    assert run(rig, "len(os.environ['API_TOKEN'])") == len(TOKEN)


def test_it_runs_as_the_image_and_the_entry_say(rig):
    facts = "[sys.argv[1:], os.getcwd(), *map(os.environ.get, ['MODE', 'KEPT', 'HOME'])]"
    assert run(rig, facts) == [["default"], "/app", "entry", "image", "/home/app"]
    assert run(rig, facts, "site_run", "site")[:3] == [["one", "two"], "/site", "image"]


def test_the_root_is_the_images_and_cannot_be_changed(rig):
    assert read(rig, "/etc/os-release") == "ID=built-by-the-test"
    assert read(rig, "/home/app/.settings") == read(rig, "/data/theirs") == "from the image"
    for path in ("/usr/bin/env", rig.home / "diary", "/out/diary", rig.home / "papers/a.txt"):
        assert read(rig, path) == "failed: No such file or directory"
    for path in ("/new", "/app/server.py", "/app/new", "/etc/new", "/home/app/.settings"):
        assert not write(rig, path)
    assert all(write(rig, f"{scratch}/new") for scratch in ("/tmp", "/home/app", "/cache"))


def test_the_kernels_layers_hold(rig):
    status = read(rig, "/proc/self/status")
    assert all(f"{line}\n" in status for line in ("Seccomp:\t2", "NoNewPrivs:\t1"))
    assert "CapEff:\t0000000000000000" in status


@pytest.mark.parametrize("authorities", [None, "/etc/ssl/certs/ca-certificates.crt"])
def test_egress_puts_in_a_secret_that_the_image_never_holds(rig, authorities):
    def get(path):
        url = f"https://localhost:{rig.service.server_port}{path}"
        request = f"urllib.request.Request({url!r}, headers={{'Authorization': os.environ['KEY']}})"
        context = f"ssl.create_default_context(cafile={authorities!r})"
        return run(rig, f"urllib.request.urlopen({request}, context={context}).status", *where)

    where = "online_run", "online"
    rig.service.requests.clear()
    assert get("/v2/") == 200 and get("/other").startswith("failed")
    assert rig.service.requests == [("/v2/", TOKEN)]
    assert run(rig, "os.environ['KEY'][:9]", *where) == "flowseal-"


def test_a_kept_home_outlasts_its_sandbox(rig):
    path = run(rig, "os.path.expanduser('~/saved')", "online_run", "first")
    assert write(rig, path, "online_run", "first")
    assert read(rig, path, "online_run", "second") == "saved"


def test_mounts_show_the_hosts_folders(rig):
    assert read(rig, "/data/papers/a.txt") == "# the text of papers/a.txt"
    assert not write(rig, "/data/papers/a.txt")
    assert write(rig, "/work/new") and (rig.home / "project/new").read_text() == "saved"


def test_a_named_volume_starts_with_the_images_files_and_is_kept(rig):
    assert read(rig, "/store/seed") == "from the image" and write(rig, "/store/new")
    assert read(rig, "/store/new", "run", "another") == "saved"


def test_hidden_and_protected_paths_hold_at_their_new_place(rig):
    assert os.listdir(rig.state) and run(rig, "os.listdir('/work/sub/state')") == []
    assert not any(write(rig, f"/work/.git/{name}") for name in ("config", "hooks/pre-commit"))
    for name in (".git", "sub"):
        assert "busy" in run(rig, f"os.rename('/work/{name}', '/work/moved')")
    assert write(rig, "/work/.git/HEAD")


def test_a_mount_cannot_be_carried_to_another_name(rig):
    assert write(rig, "/work/a/b/new", "nested_run")
    assert read(rig, "/tmp/c/d/new", "nested_run") == "saved"
    for name in ("/work/a", "/tmp/c"):
        assert "busy" in run(rig, f"os.rename('{name}', '{name}2')", "nested_run")


def test_a_private_part_is_seen_only_by_a_call_that_names_its_new_path(rig):
    assert read(rig, "/site/page", "site_run", "public") == "# the text of site/page"
    assert read(rig, "/site/.env", "site_run", "public").startswith("failed")
    named = {"code": "open('/site/.env').read()", "path": "/site/.env"}
    assert "the text of site/.env" in rig.client("private").call("site_run", named).text
    told = {"code": "'the text of site/.env'"}
    assert rig.client("private").call("site_run", told).is_error


def test_a_file_that_stays_mapped_passes_records_on(rig):
    (rig.home / "project/shared").write_bytes(b" " * 64)
    (rig.home / "project/shared").chmod(0o666)
    mapping = "mmap.mmap(os.open('/work/shared', os.O_RDWR), 64)"
    for session in ("writer", "reader"):
        run(rig, f"globals().update(m={mapping})", "nested_run", session)
    run(rig, "m[:1].decode()", "nested_run", "reader")
    rig.client("writer").call("site_run", {"code": "open('.env').read()", "path": "/site/.env"})
    before = sum(rig.owners("reader").values())
    run(rig, "m.write(b'the text of site/.env')", "nested_run", "writer")
    assert run(rig, "m[:1].decode()", "nested_run", "reader") == "t"
    assert sum(rig.owners("reader").values()) > before + 1
