"""What becomes of a database that an entry names, in each way of writing one."""

import json
import random
import sys
from contextlib import suppress
from urllib.parse import quote

import dns.resolver
import pytest

from flowseal.broker.servers.secrets import MissingSecret, Secrets
from flowseal.flow import Host
from flowseal.policy import values
from flowseal.policy.connection_strings import addresses_in, read_connection
from flowseal.policy.databases import custodian_url
from flowseal.policy.load import PolicyError, load_policy
from flowseal.policy.model import SecretSource
from flowseal.setup.importing import seed_lists
from flowseal.setup.importing.configs import read_config
from flowseal.setup.importing.drafting import draft_server
from flowseal.setup.importing.invocation import read_invocation
from flowseal.setup.importing.saved import Saved

KEPT = ":{secret:PW}@"


@pytest.fixture
def draft(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    def draft(*args, package="some-server", **env):
        entry = {"command": "npx", "args": [package, *args], "env": env}
        saved = Saved(tmp_path / ".mcp.json", json.dumps({"mcpServers": {"one": entry}}))
        return draft_server("one", read_invocation(read_config(saved).entries[0]), [])

    return draft


def custodians(result):
    listed = result.table.get("custodians", [])
    for name in result.secrets:
        listed = [url.replace(f"{{secret:{name}}}", "{secret:PW}") for url in listed]
    return listed


@pytest.mark.parametrize(
    ("text", "custodian"),
    [
        ("postgres://app:s3%40t@db.example/shop", f"postgres://app{KEPT}db.example:5432"),
        ("postgresql+asyncpg://app:s3@t@[::1]:6000/a", f"postgres://app{KEPT}[::1]:6000"),
        ("jdbc:postgresql://db/a?user=a@b&password=s3%40t", f"postgres://a%40b{KEPT}db:5432"),
        ("postgres://app:s3%40t@/a?host=10.0.0.5&port=7", f"postgres://app{KEPT}10.0.0.5:7"),
        ("postgres://a:s3%40t@host.docker.internal/a", f"postgres://a{KEPT}localhost:5432"),
        ("host=db user = app password='s3@t' dbname=a", f"postgres://app{KEPT}db:5432"),
        ("Host=db;Port=5432;User ID=app;Password=s3@t;", f"postgres://app{KEPT}db:5432"),
        (
            "postgres://app:s3%40t@db/a?sslmode=require&channel_binding=require",
            f"postgres://app{KEPT}db:5432?sslmode=require&channel_binding=require",
        ),
        (
            "mysql+pymysql://app:s3%40t@db/a?ssl-mode=VERIFY_IDENTITY",
            f"mysql://app{KEPT}db:3306?sslmode=verify-full",
        ),
        ("app:s3@t@tcp(db:3307)/a?parseTime=true", f"mysql://app{KEPT}db:3307"),
        ("rediss://:s3%40t@db:6380/0", f"redis://{KEPT}db:6380?sslmode=verify-full"),
        ('{"main": "REDIS://app:s3%40t@db"}', f"redis://app{KEPT}db:6379"),
    ],
)
def test_the_host_is_a_custodian_and_the_tool_gets_no_password(draft, text, custodian):
    for result in draft(text), draft(f"--dsn={text}"), draft(DATABASE=text):
        assert custodians(result) == [custodian]
        assert list(result.tokens.values()) == ["s3@t"] and list(result.secrets.values()) == [{}]
        assert "s3" not in str(result.table)


@pytest.mark.parametrize(
    ("args", "env", "custodian"),
    [
        ("", "PGUSER=app PGPASSWORD=s3@t", f"postgres://app{KEPT}localhost:5432"),
        ("postgres://app@db/a", "PGPASSWORD=s3@t PGPORT=7", f"postgres://app{KEPT}db:7"),
        ("postgres://app:s3%40t@db --port 80", "PGPASSWORD=s3@t", f"postgres://app{KEPT}db:5432"),
        ("", "MYSQL_HOST=db MYSQL_USER=app MYSQL_PASS=s3@t", f"mysql://app{KEPT}db:3306"),
        ("", "DB_TYPE=mysql DB_HOST=db DB_USER=a DB_PASSWORD=s3@t", f"mysql://a{KEPT}db:3306"),
        (
            "postgres://a:s3%40t@db",
            "DB_HOST=db DB_PORT=5432 DB_USER=a DB_PASSWORD=s3@t",
            f"postgres://a{KEPT}db:5432",
        ),
        (
            "",
            "REDIS_HOST=db REDIS_PWD=s3@t REDIS_SSL=1",
            f"redis://{KEPT}db:6379?sslmode=verify-full",
        ),
        ("--host db --port=5432 --user a --password s3@t", "", f"postgres://a{KEPT}db:5432"),
    ],
)
def test_so_it_is_with_a_set_of_variables_or_options(draft, args, env, custodian):
    result = draft(*args.split(), **dict(pair.split("=") for pair in env.split()))
    assert custodians(result) == [custodian]
    assert list(result.tokens.values()) == ["s3@t"] and list(result.secrets.values()) == [{}]
    assert "s3" not in str(result.table)


@pytest.mark.parametrize(
    ("text", "listed"),
    [
        ("mongodb://app:s3%40t@a:1,b/shop?replicaSet=r", ["mongodb://a:1", "mongodb://b:27017"]),
        ("postgres://app:s3%40t@db/a?sslcert=own.pem", ["postgres://db:5432"]),
        ("sqlserver://db;user=app;password=s3%40t", ["database://db:1433"]),
    ],
)
def test_where_egress_cannot_log_in_the_password_is_exposed_aloud(draft, text, listed):
    result = draft(text)
    [(name, value)] = result.tokens.items()
    assert result.table["args"][0].replace(f"\0{name}\0", value) == text
    assert custodians(result) == listed and result.secrets[name] == {"expose": True}
    assert f"gets the real {name}" in " ".join(result.notes)


def test_other_hosts_and_ports_are_no_databases(draft):
    web = {"API_HOST": "a.example", "API_PASSWORD": "s3@t", "DOCS": "https://a.example/redis"}
    assert not custodians(draft("--host", "0.0.0.0", "--port", "80", package="pg-mcp", **web))
    local = draft("postgres://app@/shop?host=/run/postgresql")
    assert not custodians(local) and "no host and port" in " ".join(local.notes)


def test_a_url_in_the_environment_stays_there_and_its_password_goes_to_no_other_host(
    draft, monkeypatch
):
    monkeypatch.setenv("SHOP_URL", "postgres://app:s3%40t@db.example/shop")
    result = draft("${SHOP_URL}")
    assert list(result.secrets.values()) == [{"env": "SHOP_URL", "in_url": True}]
    assert not result.tokens and result.table["allow_private"] == ["db.example:5432"]
    hosts = frozenset({Host("db.example", 5432)})
    source = SecretSource("PW", "SHOP_URL", None, None, hosts, expose=False, in_url=True)
    assert Secrets().read(source) == "s3@t"
    monkeypatch.setenv("SHOP_URL", "postgres://app:other@live.example/shop")
    with pytest.raises(MissingSecret, match="another host"):
        Secrets().read(source)


def test_a_cluster_is_listed_by_its_members_if_they_are_its_own(draft, monkeypatch):
    zone = {
        "SRV": ["0 0 27017 a.x.example.", "0 0 27018 b.x.example."],
        "TXT": ['"authSource=admin"'],
    }
    monkeypatch.setattr(seed_lists, "_records", lambda name, kind: zone[kind])
    url = "mongodb+srv://app:s3%40t@shop.x.example/?w=1"
    result = draft(url)
    assert custodians(result) == ["mongodb://a.x.example:27017", "mongodb://b.x.example:27018"]
    assert result.table["args"][0].endswith("b.x.example:27018/?w=1&authSource=admin&tls=true")
    zone["SRV"].append("0 0 27017 stranger.example.")
    assert "stranger" not in str(draft(url).table)

    def unanswered(name, kind):
        raise dns.resolver.NXDOMAIN

    monkeypatch.setattr(seed_lists, "_records", unanswered)
    assert "could not be looked up" in " ".join(draft(url).notes)


@pytest.mark.parametrize(
    ("custodian", "secret", "cause"),
    [
        ("postgres://app:hunter2@db", "", "Make it a secret"),
        ("postgres://app:{secret:OTHER}@db", "", "names the secret OTHER"),
        ("postgres://app:{secret:PW}@db?sslmode=verify", "", "unknown sslmode"),
        ("postgres://app:{secret:PW}@db", ", expose = true", "Remove `expose`"),
        ("mongodb://db", "", "set expose = true"),
    ],
)
def test_a_login_that_cannot_work_is_refused_at_load(tmp_path, custodian, secret, cause):
    (file := tmp_path / "policy.toml").write_text(
        f'[servers.a]\ncommand = ["{sys.executable}"]\ncustodians = ["{custodian}"]\n'
        f'secrets.PW = {{ env = "PW"{secret} }}\n'
    )
    with pytest.raises(PolicyError, match=cause) as raised:
        load_policy(file, None)
    assert "hunter2" not in str(raised.value)


def test_any_login_is_read_back_from_any_form():
    chance = random.Random(15)
    for _ in range(1000):
        user, password = ("".join(chance.choices("aZ9 @:/?#&=;%'\"\\é(),", k=6)) for _ in "up")
        name = chance.choice(["db.example", "10.0.0.5", "::1"])
        host = f"[{name}]" if ":" in name else name
        u, p = quote(user, safe=""), quote(password, safe="")
        escaped = [text.replace("\\", "\\\\").replace("'", "\\'") for text in (user, password)]
        doubled = [text.replace('"', '""') for text in (user, password)]
        for text in (
            f"postgres://{u}:{p}@{host}:7/a?x=1",
            f"postgres://{host}:7/a?password={p}&user={u}",
            "host={} port=7 user='{}' password='{}'".format(name, *escaped),
            'Host={};Port=7;Username="{}";Password="{}"'.format(name, *doubled),
        ):
            found = read_connection(text)
            assert (found.settings["user"], found.settings["password"]) == (user, password)
            assert addresses_in(found.settings) == [(name, "7")]
            assert found.written(found.spelled_password) == text
            assert read_connection(found.written("new")).settings["password"] == "new"
        assert values.custodian(custodian_url("mysql", host, user, "PW", {})).login.user == user


def test_no_text_breaks_the_readers():
    chance = random.Random(15)
    pieces = ["postgres://", "host=", "user=", "password=", "tcp(", *"a1@:/?&=;,[]'\"\\ )%"]
    for _ in range(5000):
        text = chance.choice(pieces[:4]) + "".join(chance.choices(pieces, k=chance.randint(0, 12)))
        if found := read_connection(text):
            assert addresses_in(found.settings) and isinstance(found.written("new"), str)
        with suppress(ValueError):
            assert values.custodian(text).is_database


def test_a_container_gets_the_same(tmp_path):
    url = "postgresql://app:s3%40t@host.docker.internal:5432/shop"
    entry = {"command": "docker", "args": ["run", "-i", "--rm", "mcp/postgres", url]}
    saved = Saved(tmp_path / ".mcp.json", json.dumps({"mcpServers": {"one": entry}}))
    result = draft_server("one", read_invocation(read_config(saved).entries[0]), [])
    assert custodians(result) == [f"postgres://app{KEPT}localhost:5432"]
    assert result.table["profile"] == "postgres" and "s3" not in str(result.table)
