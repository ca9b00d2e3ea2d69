"""Egress logs in to real databases for real clients, and to impostors only as far as is safe."""

import asyncio
import hashlib
import os
import struct
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pymysql
import pytest

from flowseal.egress.databases.postgres import message
from flowseal.egress.databases.redis import command
from flowseal.egress.databases.serve import serve_database
from flowseal.egress.link import Link
from flowseal.policy.values import custodian
from flowseal.sandbox.network.terms import Secret, Terms
from support import databases
from support.certificates import Authority
from support.databases import PASSWORD
from support.mail_servers import front, trusting_the_broker
from support.networked import Held, site

slow = pytest.mark.slow
STARTUP = message(b"", b"\0\3\0\0user\0app\0\0")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def postgres(authority):
    with databases.postgres(authority) as service:
        yield service


@pytest.fixture(scope="module")
def redis(authority):
    with databases.redis(authority) as ports:
        yield ports


@pytest.fixture(scope="module")
def mysql(authority):
    with databases.mysql(authority) as port:
        yield port


def before(scheme, user, port, query="", ca=None, password=PASSWORD, name="127.0.0.1"):
    listed = custodian(f"{scheme}://{user}:{{secret:PW}}@{name}:{port}?{query}")
    terms = Terms(
        {listed.host: scheme},
        secrets=(Secret("PW", password, "placeholder", frozenset({listed.host})),),
        ca_file=ca and ca.ca_file,
        logins={listed.host: (listed.login,)},
    )
    return front(SimpleNamespace(port=port), Held(terms), serve_database)


async def psql(postgres, way, user, sql, sslmode="disable"):
    where = f"host=127.0.0.1 port={way.port} user={user} dbname=postgres sslmode={sslmode}"
    words = (postgres.client[0], "-XAtw", where, "-c", sql)
    return await asyncio.create_subprocess_exec(*words, stdout=-1, stderr=-2, env={})


async def answer(*arguments):
    return (await (await psql(*arguments)).communicate())[0].decode().strip()


@slow
@pytest.mark.parametrize(
    ("user", "query", "tools_mode", "encrypted"),
    [
        ("app", "", "disable", "t"),
        ("app", "sslmode=disable", "require", "f"),
        ("app", "sslmode=verify-full&channel_binding=require", "disable", "t"),
        ("sealed", "sslmode=verify-ca", "prefer", "t"),
        ("unsealed", "", "require", "f"),
        ("old", "sslmode=require", "disable", "t"),
        ("bare", "", "disable", "t"),
        ("trusted", "", "disable", "t"),
    ],
)
async def test_postgres_is_reached_as_the_policy_says(
    postgres, authority, user, query, tools_mode, encrypted
):
    sql = (
        "select current_user, ssl, repeat('x', 300000) from pg_stat_ssl where pid=pg_backend_pid()"
    )
    async with before("postgres", user, postgres.port, query, authority) as way:
        said = await answer(postgres, way, user, sql, tools_mode)
    assert said == f"{user}|{encrypted}|{'x' * 300000}" and not way.denials


@slow
@pytest.mark.parametrize(
    ("listed", "asked", "query", "terms", "cause"),
    [
        ("app", "trusted", "", {}, "another user than app"),
        ("app", "app", "", {"password": "wrong"}, "password authentication failed"),
        ("app", "app", "sslmode=verify-full", {"ca": None}, "certificate is not trusted"),
        ("app", "app", "sslmode=verify-ca", {"ca": None}, "certificate is not trusted"),
        ("app", "app", "sslmode=verify-full", {"name": "db.example"}, "certificate is not trusted"),
        ("old", "old", "require_auth=scram-sha-256", {}, "kind of login (md5)"),
        ("app", "app", "sslmode=disable&channel_binding=require", {}, "no channel binding"),
        ("trusted", "trusted", "channel_binding=require", {}, "kind of login (none)"),
    ],
)
async def test_a_refused_login_tells_the_tool_why(
    postgres, authority, listed, asked, query, terms, cause
):
    async with before("postgres", listed, postgres.port, query, **{"ca": authority} | terms) as way:
        assert cause in await answer(postgres, way, asked, "select 1")


@slow
async def test_a_query_can_be_cancelled(postgres):
    running = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
    async with before("postgres", "sealed", postgres.port) as way, asyncio.timeout(60):
        client = await psql(postgres, way, "sealed", "select pg_sleep(100)")
        while await asyncio.to_thread(postgres.ask, running) == "0":
            pass
        client.send_signal(2)
        assert b"canceling statement" in (await client.communicate())[0]


@slow
async def test_a_distant_host_gets_the_password_itself_once_it_is_verified(
    postgres, authority, monkeypatch
):
    monkeypatch.setattr(Link, "loopback", False)
    async with before("postgres", "bare", postgres.port, "sslmode=require", authority) as way:
        assert await answer(postgres, way, "bare", "select 1") == "1"
    async with before("postgres", "bare", postgres.port, "sslmode=require") as way:
        assert "asks for the password itself" in await answer(postgres, way, "bare", "select 1")


@asynccontextmanager
async def impostor(*replies):
    """It has no TLS, and answers each message with the next reply."""
    heard = []

    async def handle(reader, writer):
        left = list(replies)
        while data := await reader.read(1 << 16):
            heard.append(data)
            if data.endswith(struct.pack("!HH", 1234, 5679)):
                writer.write(b"N")
            elif left:
                writer.write(left.pop(0))
            else:
                return

    async with site(handle) as found:
        yield found.port, heard


@pytest.mark.parametrize(
    ("query", "is_given"),
    [
        ("", False),
        ("sslmode=require", False),
        ("sslmode=verify-full&require_auth=password", False),
        ("sslmode=disable&require_auth=md5", False),
        ("sslmode=disable", True),
        ("require_auth=password", True),
    ],
)
async def test_a_host_that_is_not_verified_gets_the_password_only_by_leave(
    monkeypatch, query, is_given
):
    monkeypatch.setattr(Link, "loopback", False)
    echo = message(b"E", b"M%s\0\0" % PASSWORD.encode())
    async with (
        impostor(message(b"R", b"\0\0\0\3"), echo) as (port, heard),
        before("postgres", "app", port, query) as way,
    ):
        said = await way.talk(STARTUP)
    assert (PASSWORD.encode() in b"".join(heard)) == is_given
    assert said.startswith(b"E") and PASSWORD.encode() not in said


async def test_a_host_that_skips_its_half_of_scram_is_told_nothing():
    offer, welcome = message(b"R", b"\0\0\0\x0aSCRAM-SHA-256\0\0"), message(b"R", bytes(4))
    async with impostor(offer, welcome) as (port, heard), before("postgres", "app", port) as way:
        assert (await way.talk(STARTUP + message(b"Q", b"private\0"))).startswith(b"E")
    assert b"private" not in b"".join(heard)


def commands(*lines):
    return b"".join(command(line.encode().split()) for line in lines)


@slow
@pytest.mark.parametrize("user", ["", "default"])
@pytest.mark.parametrize("opening", ["AUTH x", "AUTH default x", "HELLO 3 AUTH default x", "PING"])
async def test_redis_is_logged_in_to_however_the_tool_starts(redis, user, opening):
    value = os.urandom(100_000).hex()
    async with before("redis", user, redis[0]) as way:
        said = await way.talk(commands(opening, f"SET key {value}", "GET key", "QUIT"))
    assert said.endswith(f"+OK\r\n$200000\r\n{value}\r\n+OK\r\n".encode()) and not way.denials


@slow
async def test_redis_over_tls_is_verified(redis, authority):
    async with before("redis", "", redis[1], "sslmode=verify-full", authority) as way:
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", way.port, ssl=trusting_the_broker()
        )
        writer.write(b"PING\r\n")
        assert await reader.readline() == b"+PONG\r\n"
        writer.close()
    async with before("redis", "", redis[1], "sslmode=verify-full") as way:
        assert b"not trusted" in await way.talk(b"PING\r\n")


@slow
async def test_redis_neither_shows_its_password_nor_changes_user(redis):
    tries = [
        *("CONFIG GET requirepass", "config get *", "CONFIG GET maxmemory REQU*", "ACL LIST"),
        *("CONFIG GET [r]equirepass", "AUTH other its-own", "HELLO 2 AUTH other its-own"),
    ]
    script = commands("PING", *tries, "CONFIG GET maxmemory", "ACL WHOAMI")
    async with before("redis", "", redis[0]) as way:
        said = await way.talk(script + b"config get *\r\nQUIT\r\n")
        assert b"another user" in await way.talk(commands("AUTH other its-own"))
        said += await way.talk(b'PING\r\n"config" get *\r\n')
    assert said.count(b"flowseal refused") == len(tries) + 1
    assert b"maxmemory" in said and b"default" in said
    assert PASSWORD.encode() not in said
    assert hashlib.sha256(PASSWORD.encode()).hexdigest().encode() not in said


@slow
async def test_redis_gets_no_name_that_it_would_read_as_another(redis):
    # Redis hashes a whole name and compares it up to a NUL, so about one in 500 of these is CONFIG.
    tries = [command([b"config\0%d" % n, b"get", b"requirepass"]) for n in range(5000)]
    async with before("redis", "", redis[0]) as way:
        for start in range(0, len(tries), 500):
            said = await way.talk(b"".join(tries[start : start + 500]) + commands("QUIT"))
            assert PASSWORD.encode() not in said and said.endswith(b"+OK\r\n")
        said = await way.talk(commands("REPLICAOF NO ONE", "slaveof no one", "PING", "QUIT"))
    assert said.count(b"flowseal refused") == 2 and b"+PONG" in said


def in_mysql(way, user="app", then=lambda _: None, **options):
    def ask():
        login = {"user": user, "password": "placeholder", "database": "shop"}
        with pymysql.connect(host="127.0.0.1", port=way.port, **login, **options) as connection:
            then(connection)
            cursor = connection.cursor()
            cursor.execute("select current_user(), database(), length(%s)", ["x" * 100_000])
            row = cursor.fetchone()
            cursor.execute("show session status like 'Ssl_version'")
            is_encrypted = bool(cursor.fetchone()[1])
            cursor.execute("flush privileges")  # so that the next login is in full too
            return (*row, is_encrypted)

    return asyncio.to_thread(ask)


@slow
@pytest.mark.parametrize("mode", ["disable", "prefer", "verify-full"])
async def test_mysql_is_reached_as_the_policy_says(mysql, authority, mode):
    expected = "app@%", "shop", 100_000, mode != "disable"
    async with before("mysql", "app", mysql, f"sslmode={mode}", authority) as way:
        assert await in_mysql(way, ssl_disabled=True) == expected
        held = await asyncio.to_thread(pymysql.connect, host="127.0.0.1", port=way.port, user="app")
        with held:  # MySQL now remembers the password, and takes a proof
            assert await in_mysql(way, ssl=trusting_the_broker()) == expected


@slow
async def test_mysql_is_reached_as_no_other_user_and_at_no_other_host(mysql):
    def change_user(connection):
        connection._execute_command(0x11, b"other\0\0\0")
        connection._read_packet()

    async with before("mysql", "app", mysql) as way:
        with pytest.raises(pymysql.OperationalError, match="another user than app"):
            await in_mysql(way, "other")
        with pytest.raises(pymysql.OperationalError):
            await in_mysql(way, then=change_user)
        assert "change its user" in way.denials[-1].reason
    async with before("mysql", "app", mysql, "sslmode=verify-full") as way:
        with pytest.raises(pymysql.OperationalError, match="not trusted"):
            await in_mysql(way)
    async with before("mysql", "app", mysql, password="wrong") as way:
        with pytest.raises(pymysql.OperationalError, match="refused the login"):
            await in_mysql(way)
