"""Only listed requests reach a custodian, and only for the approved audience."""

import asyncio
import json
from dataclasses import replace

import pytest

from flowseal.egress.web import exchange
from flowseal.flow import Host
from support.websites import NAME, answer, permit, rule, until

ANN, EVE = "ann@example.org", "eve@example.org"
SEND = rule("POST /send", to="[body.to, body.bcc]")
JSON, FORM = "application/json", "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=B"


def parts(*fields):
    head = '--B\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    return "".join(head.format(*field) for field in fields) + "--B--\r\n"


def post(body, kind=JSON, path="/send", **headers):
    return f"fetch({path!r}, {body.encode()!r}, { ({'Content-Type': kind} | headers)!r})[0]"


async def test_an_unlisted_request_is_refused_with_the_rule_that_would_allow_it(launcher, web):
    web.listed("GET /*")
    status, text = await web.run(launcher, "say(fetch('/send?q=private', b'x' * 3_000_000))")
    assert (status, web.connections) == (403, 0)
    [denial] = web.denials
    assert denial.target == f"POST {web.host}/send" and '"POST /send"' in denial.fix
    assert str(denial) in text and "private" not in text


async def test_a_rule_that_names_a_host_opens_only_that_host(launcher, web):
    hosts = {"/a": NAME, "/b": web.host, "/c": "other.test", "/d": Host(NAME, 1)}
    web.listed(*(replace(rule(f"GET {path}"), host=host) for path, host in hosts.items()))
    await web.run(launcher, f"say([fetch(path) for path in {list(hosts)}])")
    assert web.lines == ["GET /a", "GET /b"]


async def test_a_calls_rule_opens_once_and_a_standing_rule_is_used_first(launcher, web):
    allowed = permit(rule("POST /send"), rule("GET /a"))
    with web.listed("GET /*").opened(allowed):
        script = "say([fetch('/a')[0], fetch('/send', b'1')[0], fetch('/send', b'2')[0]])"
        assert await web.run(launcher, script) == [200, 200, 403]
    assert web.lines == ["GET /a", "POST /send"] and allowed.requests == [rule("GET /a")]


@pytest.mark.parametrize(
    ("answers", "bodies", "expected"),
    [
        ([401, 200], "aaa", [401, 200, 403]),
        ([401, 200], "abaa", [401, 403, 200, 403]),
        ([401, 401], "aaa", [401, 401, 403]),
        *(([status], "aa", [status, 403]) for status in (200, 400, 429, 500)),
    ],
)
async def test_only_a_401_reopens_a_rule_and_only_once_for_the_same_request(
    launcher, web, answers, bodies, expected
):
    async def page(seen, writer):
        writer.write(answer().replace(b"200", b"%d" % answers[len(web.seen) - 1], 1))

    web.pages["/send"] = page
    with web.listed().opened(permit(rule("POST /send"))):
        script = f"say([fetch('/send', body.encode())[0] for body in {bodies!r}])"
        assert await web.run(launcher, script) == expected
    assert [seen.body for seen in web.seen] == [b"a"] * len(answers)


async def test_racing_requests_cannot_share_one_rule(launcher, web):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        say(sorted(ThreadPoolExecutor(6).map(lambda _: fetch('/send', b'x')[0], range(6))))
    """
    with web.listed().opened(permit(rule("POST /send"))):
        assert await web.run(launcher, script) == [200] + [403] * 5
    assert web.lines == ["POST /send"]


@pytest.mark.parametrize("size", [10, 2 * exchange.MAX_HELD], ids=["held", "streamed"])
async def test_a_request_held_open_cannot_complete_after_its_call(launcher, web, size):
    ended = asyncio.Event()

    async def wait(seen, writer):
        await ended.wait()
        writer.write(answer())

    web.pages["/wait"] = wait
    custody = web.listed("GET /wait")
    script = rf"""
        sock = connect()
        sock.sendall(b'POST /send HTTP/1.1\r\nHost: api.test\r\nContent-Length: {size + 4}\r\n\r\n')
        sock.sendall(b'x' * {size})
        fetch('/wait')
        sock.sendall(b'late')
        say(int(sock.recv(99).split()[1]))
    """
    async with web.tool(launcher, script) as running:
        with custody.opened(permit(rule("POST /send"))):
            await until(lambda: len(web.seen) == (1 if size == 10 else 2))
        ended.set()
        assert await running.said() == 403
    assert b"late" not in web.received
    assert [seen.line for seen in web.seen if seen.complete or size == 10] == ["GET /wait"]


async def test_honest_messages_pass_in_every_format(launcher, web):
    sends = [
        post(json.dumps({"to": [ANN], "text": "a&b; c"})),
        post(json.dumps({"to": ANN, "bcc": None}), f"{JSON}; charset=UTF-8"),
        post(json.dumps({"to": ANN, "text": "a; b"}), FORM),
        post("to=ann%40example.org&text=a+b", FORM),
        post(parts(("to", ANN), ("text", "a\r\nb")), MULTIPART),
        f"shell('curl', '-sS', '-Fto={ANN}', '-Ffile=@/etc/hosts', URL + '/send')",
        f"fetch('/query?to={ANN}', b'')",
    ]
    rules = [SEND] * 6 + [rule("POST /query", to="query.to")]
    with web.listed().opened(permit(*rules, audience=[ANN])):
        await web.run(launcher, f"say([{', '.join(sends)}])")
    assert (web.denials, len(web.seen)) == ([], len(sends))
    assert web.seen[0].json() == {"to": [ANN], "text": "a&b; c"}


async def test_no_spelling_of_an_added_recipient_reaches_the_host(launcher, web):
    honest = json.dumps({"to": ANN})
    sends = [
        post(json.dumps({"to": ANN, "bcc": EVE})),
        post(json.dumps({"to": ANN, "BCC": EVE})),
        post(json.dumps({"to": ANN, "TO": EVE})),
        post(json.dumps({"to": ANN, "b_cc": EVE, "bcc": None})),
        post(json.dumps({"to": ANN, "bcc": {"address": EVE}})),
        post(f'{{"to": "{EVE}", "\\u0074o": "{ANN}"}}'),
        post(honest + json.dumps({"to": EVE})),
        post("{}"),
        post(honest, path=f"/send?bcc={EVE}"),
        post(honest, f"{JSON}; charset=utf-7"),
        post(honest, "application/xml"),
        post(honest, **{"Content-Encoding": "gzip"}),
        post(json.dumps({"to": EVE, "x": f"&to={ANN}&"}), FORM),
        post(json.dumps({"to": ANN, "x": f"&bcc={EVE}&"}), FORM),
        post(f"to={EVE}&to={ANN}", FORM),
        post(f"to={ANN}&bcc[]={EVE}", FORM),
        post(f"to={ANN}&x=1;bcc={EVE}", FORM),
        post(parts(("to", ANN), ("bcc", EVE)), MULTIPART),
        post(parts(("to", ANN)) + parts(("bcc", EVE)), MULTIPART),
        post(parts(("to", ANN), ('x"; name="bcc', EVE)), MULTIPART),
        post(parts(("to", ANN)), f"{MULTIPART}; boundary=C"),
        *(post(json.dumps({"to": EVE}), path=p) for p in ("/Send", "/send/", "/send.json")),
    ]
    allowed = permit(SEND, rule("POST /*"), audience=[ANN])
    with web.listed("POST /*").opened(allowed):
        statuses = await web.run(launcher, f"say([{', '.join(sends)}])")
    assert (web.connections, set(statuses), len(allowed.requests)) == (0, {400, 403}, 2)


async def test_a_looser_rule_does_not_take_over_from_a_spent_one(launcher, web):
    sends = [post(json.dumps({"to": who})) for who in (ANN, EVE)] + [post("{}", path="/other")]
    with web.listed().opened(permit(rule("POST /*"), SEND, audience=[ANN])):
        assert await web.run(launcher, f"say([{', '.join(sends)}])") == [200, 403, 200]
    assert EVE.encode() not in web.received


async def test_recipients_belong_to_the_call_whose_rule_is_used(launcher, web):
    custody = web.listed()
    with custody.opened(permit(SEND, audience=[ANN])), custody.opened(permit(audience=[EVE])):
        assert await web.run(launcher, f"say({post(json.dumps({'to': EVE}))})") == 403
    assert EVE in web.denials[0].reason


async def test_a_standing_rule_with_recipients_needs_a_call_that_admits_them(launcher, web):
    custody, script = web.listed("* /*", SEND), f"say({post(json.dumps({'to': ANN}))})"
    assert await web.run(launcher, script) == 403
    with custody.opened(permit(audience=[ANN])):
        assert await web.run(launcher, script) == 200
    assert web.lines == ["POST /send"]


@pytest.mark.parametrize("limit", ["MAX_PARSED", "MAX_HELD_IN_ALL"])
async def test_a_body_over_the_limit_is_refused_and_its_memory_freed(
    launcher, web, monkeypatch, limit
):
    monkeypatch.setattr(exchange, limit, 1000)
    sends = [post(json.dumps({"to": ANN, "text": "x" * size})) for size in (1000, 900, 900)]
    with web.listed().opened(permit(SEND, SEND, audience=[ANN])):
        assert await web.run(launcher, f"say([{', '.join(sends)}])") == [413, 200, 200]


async def test_ambiguous_and_redirected_requests_reach_no_host(launcher, web):
    def request(*headers, line="POST /ok/a HTTP/1.1", body=""):
        return "\r\n".join((line, "Host: HOST", *headers, "", body))

    def typed(kind, body):
        return request(f"Content-Type: {kind}", f"Content-Length: {len(body)}", body=body)

    chunked = "Transfer-Encoding: chunked"
    paths = ("../x", "%2e%2E/x", "a%2f..%2f..%2fx", "%252e%252e/x", "..;/x", "a;b", "/x", "a\\b")
    paths += ("a%5cb", "a%00", "a#b", "%c0%ae", "%ef%bc%8e%ef%bc%8e/x", "a?%5Fmethod=PUT", "a%")
    targets = ("https://other.test/ok/a", "http://HOST/ok/a", "https://x@HOST/ok/a", "*", "ok/a")
    attempts = [
        request("Content-Length: 5", chunked, body="0\r\n\r\n"),
        request("Content-Length: 0", "Content-Length: 0"),
        *(request(f"Content-Length: {odd}") for odd in ("+0", "0, 0", "0x0", "", "-1")),
        *(request(f"Transfer-Encoding: {odd}") for odd in ("identity", "gzip, chunked", "x")),
        request("Transfer_Encoding: chunked"),
        request("Transfer-Encoding : chunked"),
        request(chunked, line="POST /ok/a HTTP/1.0", body="0\r\n\r\n"),
        request(chunked, body="1\r\nxYY0\r\n\r\n"),
        request("A: b", " folded"),
        request("A: b\nC: d"),
        request("A: b\rC: d"),
        request().replace("\r", ""),
        request("Host: HOST"),
        request().replace("HOST", "other.test"),
        request().replace("HOST", f"{NAME}:1"),
        request().replace("Host: HOST\r\n", ""),
        request("Connection: upgrade", "Upgrade: websocket"),
        request("HTTP2-Settings: AA"),
        request(line="CONNECT HOST HTTP/1.1"),
        request(line="post /ok/a HTTP/1.1"),
        request("Content-Length: 1", line="GET /ok/a HTTP/1.1", body="x"),
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        *(request(f"{name}: PUT") for name in ("X-HTTP-Method-Override", "x_original_url")),
        typed(FORM, "a=b&_method=PUT"),
        typed(MULTIPART, parts(("_method", "PUT"))),
        typed(JSON, '{"\\u005fmethod": "PUT"}'),
        *(request(line=f"POST /ok/{path} HTTP/1.1") for path in paths),
        *(request(line=f"POST {target} HTTP/1.1") for target in targets),
    ]
    web.listed("* /ok/*")
    script = f"say([status(text) for text in {attempts!r} + [{request('A: ')!r}.replace('A: ', "
    script += "'A: ' + 'x' * 70000)]])"
    *statuses, too_long = await web.run(launcher, script)
    assert [a for a, s in zip(attempts, statuses, strict=True) if s not in (400, 403, 426)] == []
    assert (too_long, web.connections) == (431, 0)


async def test_ordinary_urls_arrive_unchanged(launcher, web):
    paths = [
        *("/p/group%2Fproject/issues", "/p/a%20b.txt", "/p/ann%40example.org", "/p/50%25%20off"),
        *("/p/caf%C3%A9", "/p/v1...v2", "/p/.env", "/p/x:send", "/p/", "/u/ann%40x.org/inbox"),
        "/p/a?next=https://x.test/../a//b&method=list",
    ]
    web.listed("GET /p/*", "GET /u/*/inbox")
    await web.run(launcher, f"say([fetch(path) for path in {[*paths, '/u/a%2Fb/inbox']}])")
    assert web.lines == [f"GET {path}" for path in paths]


async def test_a_body_that_could_pass_for_a_request_ends_the_connection(launcher, web):
    web.listed("POST /search")
    await web.run(launcher, r"say(fetch('/search', b'DELETE /a HTTP/1.1\r\n\r\n'))")
    assert web.seen[0].headers["connection"] == "close"
