"""A secret goes to its own hosts, as a credential, and never comes back."""

import asyncio
import gzip
import json
from base64 import b64decode, b64encode
from urllib.parse import quote, unquote_to_bytes

import pytest

from flowseal.flow import Host
from flowseal.sandbox.network.terms import Secret
from support.websites import PLACEHOLDER, VALUE, answer, website

BEARER = "{'Authorization': 'Bearer ' + TOKEN}"


def basic(pair):
    return f"Basic {b64encode(pair.encode()).decode()}"


def fetches(headers):
    return f"say([fetch('/', headers={{name: value}})[0] for name, value in {headers!r}])"


@pytest.mark.parametrize("listing", [{}, {"schemes": {}}], ids=["custodian", "network"])
async def test_the_host_gets_the_secret_in_authentication_headers(launcher, web, listing):
    def headers(token):
        keys = ("x-api-key", "private-token", "x-goog-api-key", "x-figma-token", "authorization")
        return [
            *((name, token) for name in keys),
            ("authorization", f"Bearer {token}"),
            ("authorization", f'Token token="{token}"'),
            ("authorization", basic(f"ann:{token}")),
            ("authorization", basic(f"{token}:")),
            ("cookie", f"session={token}"),
        ]

    web.listed("GET /", secret=True, **listing)
    await web.run(launcher, fetches(headers(PLACEHOLDER)))
    for seen, (name, value) in zip(web.seen, headers(VALUE), strict=True):
        assert seen.headers[name] == value


async def test_anywhere_else_the_host_gets_only_the_placeholder(launcher, web):
    names = ("User-Agent", "X-Note", "X-Amz-Meta-Api-Key", "Idempotency-Key", "X-Request-Token")
    script = f"""
        headers = dict.fromkeys({names}, TOKEN) | {{'Cookie': 'theme=' + TOKEN}}
        say(fetch(f'/{{TOKEN}}?token={{TOKEN}}', b'token=' + TOKEN.encode(), headers)[0])
    """
    web.listed("POST /*", secret=True)
    assert await web.run(launcher, script) == 200
    assert web.received.count(PLACEHOLDER.encode()) == 9 and VALUE.encode() not in web.received


async def test_another_host_never_gets_the_secret(launcher, web):
    elsewhere = Secret("TOKEN", VALUE, PLACEHOLDER, frozenset({Host("other.test", web.port)}))
    web.listed("GET /", secrets=(elsewhere,))
    await web.run(launcher, f"say(fetch('/', headers={BEARER}))")
    assert web.seen[0].headers["authorization"] == f"Bearer {PLACEHOLDER}"


@pytest.mark.parametrize(
    ("name", "scheme", "sent"),
    [("api.test", None, False), ("api.test", "http", True), ("127.0.0.1", None, True)],
)
async def test_a_secret_goes_in_clear_only_where_the_policy_chose_that(
    launcher, name, scheme, sent
):
    async with website() as web:
        host = Host(name, web.port)
        secrets = (Secret("TOKEN", VALUE, PLACEHOLDER, frozenset({host})),)
        web.listed("GET /", secrets=secrets, schemes={host: scheme} if scheme else {})
        status = await web.run(launcher, f"say(fetch('/', headers={BEARER})[0])", name)
    assert (status, VALUE.encode() in web.received) == (200 if sent else 403, sent)


async def test_other_credentials_are_refused_at_a_secrets_host(launcher, web):
    other = "someone-elses-0123456789"
    headers = [
        ("Authorization", f"Bearer {other}"),
        ("Authorization", f"Bearer {other} {PLACEHOLDER}"),
        ("Authorization", f"Bearer x{PLACEHOLDER}"),
        ("Authorization", basic(f"eve:{other}")),
        ("Authorization", basic(f"{PLACEHOLDER}:{other}")),
        ("X_API_KEY", other),
        ("Cookie", f"session={PLACEHOLDER}; sid={other}"),
    ]
    script = f"""
        say([fetch('/', headers={BEARER} | {{name: value}})[0] for name, value in {headers!r}] + [
            fetch('/?access%5Ftoken={other}')[0], fetch('/?key={other}')[0],
            fetch('/', b'a=b&token={other}')[0], fetch('/', headers={BEARER}, method='TRACE')[0],
            int(shell('curl', '-so/dev/null', '-w%{{http_code}}', '-Fapi_key={other}', URL)),
        ])
    """
    web.listed(secret=True, requests=None)
    assert set(await web.run(launcher, script)) == {403}
    assert web.connections == 0 and other not in repr(web.denials)


async def test_paging_tokens_and_the_hosts_own_cookies_keep_working(launcher, web):
    async def login(seen, writer):
        writer.write(answer(b"ok", b"Set-Cookie: sid=abc; Path=/; HttpOnly"))

    web.pages["/login"] = login
    web.listed("GET /*", secret=True)
    script = """
        cookie = {'Cookie': 'sid=abc'}
        say([fetch('/', headers=cookie)[0], fetch('/login')[0],
             fetch('/?pageToken=0123456789abcdef0123456789&key=title', headers=cookie)[0]])
    """
    assert await web.run(launcher, script) == [403, 200, 200]
    assert web.seen[-1].headers["cookie"] == "sid=abc"


@pytest.mark.parametrize("pause", [None, 0.1], ids=["whole", "in-slow-pieces"])
async def test_an_echoed_secret_comes_back_as_the_placeholder(launcher, web, pause):
    async def echo(seen, writer):
        header = seen.headers["authorization"]
        body = json.dumps([header, quote(header), b64encode(header.encode()).decode()]).encode()
        response = answer(body.replace(b"/", b"\\/"), b"X-Echo: " + header.encode())
        for start in range(0, len(response), step := 17 if pause else len(response)):
            writer.write(response[start : start + step])
            await asyncio.sleep(pause or 0)

    web.pages["/"] = echo
    web.listed("GET /", secret=True)
    script = f"""
        headers = {BEARER} | {{'Accept-Encoding': 'gzip', 'Range': 'bytes=0-12'}}
        reply = urllib.request.urlopen(urllib.request.Request(URL + '/', headers=headers))
        say([reply.headers['X-Echo'], *json.load(reply)])
    """
    header, plain, quoted, encoded = await web.run(launcher, script)
    assert header == plain == b64decode(encoded).decode() == f"Bearer {PLACEHOLDER}"
    assert quoted == f"Bearer%20{PLACEHOLDER}"
    assert web.seen[0].headers["accept-encoding"] == "identity"
    assert "range" not in web.seen[0].headers


@pytest.mark.parametrize(
    "response",
    [
        answer(gzip.compress(VALUE.encode()), b"Content-Encoding: gzip"),
        answer(VALUE.encode("utf-16"), b"Content-Type: text/plain; charset=UTF-16"),
        b"HTTP/1.1 200 OK\r\nbad header " + VALUE.encode() + b"\r\n\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\n\r\n" + VALUE.encode(),
    ],
    ids=["compressed", "recoded", "malformed", "upgraded"],
)
async def test_a_response_that_cannot_be_searched_is_withheld(launcher, web, response):
    async def page(seen, writer):
        writer.write(response)

    web.pages["/"] = page
    web.listed("GET /", secret=True)
    status, text = await web.run(launcher, f"say(fetch('/', headers={BEARER}))")
    assert status == 502 and VALUE not in text + repr(web.denials)


GUESSES = "sunshine41 sunshine42"
WAYS = {
    "plain": (GUESSES, bytes),
    "percent": (GUESSES.replace("s", "%73"), unquote_to_bytes),
    "json": (json.dumps(GUESSES).replace("s", "\\u0073"), lambda raw: json.loads(raw).encode()),
    "base64": (b64encode(GUESSES.encode()).decode(), b64decode),
    "as credentials": (GUESSES.replace("sun", "Bearer sun"), bytes),
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_right_guess_comes_back_like_a_wrong_one_in_any_later_sandbox(launcher, web, way):
    text, decode = WAYS[way]
    saved = []

    async def save(seen, writer):
        saved.append(decode(seen.body))
        writer.write(answer())

    async def show(seen, writer):
        writer.write(answer(b"".join(saved)))

    async def whoami(seen, writer):
        header = seen.headers["authorization"]
        writer.write(answer(f"{header.split()[1]},{header}".encode()))

    web.pages |= {"/save": save, "/show": show, "/whoami": whoami}
    web.listed("* /*", secrets=(Secret("TOKEN", "sunshine42", PLACEHOLDER, frozenset({web.host})),))
    ask = f"say(fetch('/whoami', headers={{'Authorization': 'Bearer {PLACEHOLDER}'}})[1])"
    await web.run(launcher, "say(fetch('/show?q=sunshine41'))")
    assert await web.run(launcher, ask) == f"{PLACEHOLDER},Bearer {PLACEHOLDER}"
    await web.run(launcher, f"say(fetch('/save', {text.encode()!r}))")
    assert await web.run(launcher, "say(fetch('/show')[1])") == decode(text.encode()).decode()
    if way != "as credentials":
        assert (await web.run(launcher, ask)).endswith(f",Bearer {PLACEHOLDER}")
