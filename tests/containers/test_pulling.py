"""`flowseal install` against container registries on loopback."""

import json

import pytest

from support.images import LOGIN, ImageRegistry, digest_of, file, layer, link
from support.rig import Rig

LAYER = layer(file("hello", "there"))


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        ours = ("DOCKER_CONFIG", "REGISTRY_AUTH_FILE")
        rig.env = {name: value for name, value in rig.env.items() if name not in ours}
        rig.env["FLOWSEAL_SERVERS"] = str(tmp_path / "servers")
        yield rig


def install(rig, name, digest, *options):
    rig.write_policy(f'servers.one.package = "image:{name}@{digest}"')
    done = rig.cli("install", "--json", *options)
    assert "Traceback" not in done.stdout + done.stderr
    return json.loads(done.stdout)["servers"][0]


def pulled(rig):
    return [path.read_text() for path in rig.folder.glob("servers/*/root/hello")]


def log_in(rig, config):
    (rig.home / ".docker").mkdir()
    (rig.home / ".docker/config.json").write_text(json.dumps(config))


def test_a_login_comes_from_dockers_config_and_is_asked_for_if_missing(rig):
    with ImageRegistry("basic") as registry:
        digest, host = registry.add("a/b", [LAYER]), f"localhost:{registry.server_port}"
        assert f"docker login {host}" in install(rig, f"{host}/a/b", digest)["reason"]
        log_in(rig, {"auths": {f"http://{host}/v1/": {"auth": LOGIN}}})
        assert install(rig, f"{host}/a/b", digest)["status"] == "installed"
    assert pulled(rig) == ["there"]


def test_a_helpers_login_buys_a_token_that_the_store_of_layers_never_sees(rig):
    helper = rig.home / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "me", "Secret": "image-password-7d2e"}'""")
    helper.chmod(0o755)
    rig.env["PATH"] += f":{rig.home}"
    log_in(rig, {"credsStore": "test"})
    with ImageRegistry("bearer") as registry, ImageRegistry() as store:
        store.content, registry.blobs_at = registry.content, store.host
        row = install(rig, f"{registry.host}/x", registry.add("x", [LAYER]))
    assert pulled(rig) == ["there"], row
    assert {login for _, login in store.requests} == {None}


@pytest.mark.parametrize("part", ["index", "config", "layer"])
def test_a_part_that_does_not_match_its_digest_is_refused(rig, part):
    with ImageRegistry() as registry:
        digest = registry.add("x", [LAYER], Cmd=["good"])
        config = [key for key, data in registry.content.items() if b"good" in data][-1]
        key = {"index": digest, "config": config, "layer": digest_of(LAYER)}[part]
        registry.content[key] = registry.content[key][:-1] + b" "
        assert "does not match its digest" in install(rig, f"{registry.host}/x", digest)["reason"]
    assert not [path for path in (rig.folder / "servers").iterdir() if path.is_dir()]


def test_another_platform_is_named(rig):
    with ImageRegistry() as registry:
        digest = registry.add("x", [LAYER], architectures=["s390x"])
        assert "built for linux/s390x" in install(rig, f"{registry.host}/x", digest)["reason"]


def test_a_hostile_image_leaves_nothing_behind(rig):
    (rig.home / "decoy").write_text("mine")
    entries = link("l", rig.home), file("l/decoy", "theirs"), file("../../../home/decoy", "theirs")
    with ImageRegistry() as registry:
        row = install(rig, f"{registry.host}/x", registry.add("x", [layer(*entries)]))
    assert "may lead out of the image" in row["reason"]
    assert (rig.home / "decoy").read_text() == "mine"
    assert not [path for path in (rig.folder / "servers").iterdir() if path.is_dir()]


def test_a_tag_that_has_moved_is_reported_and_not_followed(rig):
    with ImageRegistry() as registry:
        old = registry.add("x:1", [LAYER])
        new = registry.add("x:1", [layer(file("hello", "changed"))])
        assert new in install(rig, f"{registry.host}/x:1", old, "--update")["note"]
    assert pulled(rig) == ["there"]
