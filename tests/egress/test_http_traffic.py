"""Ordinary HTTP and TLS work through a custodian's connection."""

import asyncio
import json
import ssl

import pytest

from flowseal.flow import Host
from flowseal.sandbox.network import trust
from support.certificates import Authority
from support.networked import AUTHORITY
from support.websites import NAME, answer, until, website

MIB = 1 << 20
CHUNKED = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)

either = pytest.mark.parametrize("secret", [False, True], ids=["rules", "rules-and-secret"])


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@pytest.mark.parametrize(
    "client",
    [
        "fetch('/a')[1]",
        "shell('curl', '-sS', '--http2', URL + '/a')",
        "shell('env', '-i', '/usr/bin/curl', '-sS', URL + '/a')",
        "shell('node', '-e', f'fetch({URL!r}+\"/a\").then(r=>r.text()).then(t=>"
        "process.stdout.write(t))')",
    ],
    ids=["urllib", "curl", "curl-without-variables", "node"],
)
async def test_real_clients_trust_the_broker_and_reach_the_host(launcher, web, client):
    web.listed("GET /*")
    assert await web.run(launcher, f"say({client})") == "ok"
    assert web.lines == ["GET /a"]
    assert web.seen[0].headers["host"] == str(web.host)


@pytest.mark.parametrize("name", [NAME, "127.0.0.1"])
async def test_a_strict_verifier_accepts_names_and_addresses(launcher, web, name):
    web.listed("GET /*", schemes={Host(name, web.port): "https"})
    script = """
        context = ssl.create_default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(['h2', 'http/1.1'])
        sock = context.wrap_socket(dial(NAME, PORT), server_hostname=NAME)
        say([sock.selected_alpn_protocol(), fetch('/'), len(context.get_ca_certs()) > 1,
             'PRIVATE' in open(os.environ['SSL_CERT_FILE']).read()])
    """
    assert await web.run(launcher, script, name) == ["http/1.1", [200, "ok"], True, False]


@pytest.mark.parametrize("fault", ["unknown authority", "other name", "expired"])
async def test_a_host_with_a_bad_certificate_is_sent_nothing(launcher, tmp_path, fault):
    authority = Authority(tmp_path)
    context = authority.server_context(
        "other.test" if fault == "other name" else NAME, expired=fault == "expired"
    )
    async with website(context, None if fault == "unknown authority" else authority.ca_file) as web:
        web.listed("GET /*")
        status, text = await web.run(launcher, "say(fetch('/'))")
    assert (status, web.received) == (502, b"")
    assert "certificate was not accepted" in text and "`ca_file`" in web.denials[0].fix


def test_a_ca_file_adds_to_the_systems_authorities_and_a_bad_one_is_named(tmp_path):
    ours = trust.client_context(Authority(tmp_path).ca_file)
    assert ours.verify_mode == ssl.CERT_REQUIRED and ours.check_hostname
    assert len(ours.get_ca_certs()) == len(trust.client_context(None).get_ca_certs()) + 1
    (tmp_path / "empty.pem").touch()
    for name in ("empty.pem", "missing.pem"):
        with pytest.raises(trust.BadAuthorities, match=name):
            trust.client_context(str(tmp_path / name))


async def test_a_handshake_for_another_name_and_plain_text_are_refused(launcher, web):
    web.listed("GET /*")
    script = """
        try:
            ssl._create_unverified_context().wrap_socket(dial(NAME, PORT), server_hostname='b.test')
        except ssl.SSLError as error:
            URL = URL.replace('https', 'http')
            say([error.reason, fetch('/')[0]])
    """
    assert await web.run(launcher, script) == ["TLSV1_UNRECOGNIZED_NAME", 400]
    assert (web.connections, len(web.denials)) == (0, 2)


@pytest.mark.parametrize("scheme", ["tcp", "https"])
async def test_with_nothing_to_enforce_the_tool_sees_the_hosts_own_certificate(
    launcher, web, scheme
):
    web.listed(schemes={web.host: scheme}, requests=None, secret=scheme == "tcp")
    with open(web.ca_file) as file:
        script = f"""
            context = ssl.create_default_context(cadata={file.read()!r})
            say([urllib.request.urlopen(URL, b'x', context=context).status, fetch('/')[0]])
        """
    assert await web.run(launcher, script) == [200, 200]


def test_a_key_beside_the_certificates_in_a_ca_file_stays_outside(tmp_path):
    files = trust.files(AUTHORITY, Authority(tmp_path).issue(NAME))
    bundles = [content for path, content in files.items() if not path.endswith(".json")]
    assert min(content.count(b"BEGIN CERTIFICATE") for content in bundles) == 2
    policy = json.loads(files["/etc/chromium/policies/managed/flowseal.json"])
    assert len(policy["CACertificates"]) == 2
    assert not any(b"PRIVATE KEY" in content for content in files.values())


@either
async def test_one_connection_carries_many_requests_and_outlives_a_refusal(launcher, web, secret):
    web.listed("* /a", secret=secret)
    script = """
        connection, heard = http.client.HTTPSConnection(NAME, PORT), []
        connection.connect()
        connection.auto_open = False
        for method, path, body in [('GET', '/a', None), ('HEAD', '/a', None), ('POST', '/a', 'x'),
                                   ('PUT', '/a', 'y'), ('HEAD', '/b', None), ('GET', '/a', None)]:
            connection.request(method, path, body)
            reply = connection.getresponse()
            heard.append([reply.status, reply.read().decode()])
        say(heard)
    """
    ok = [200, "ok"]
    assert await web.run(launcher, script) == [ok, [200, ""], ok, ok, [403, ""], ok]
    assert web.connections <= 2


async def test_each_pipelined_request_is_judged_and_answered_in_order(launcher, web):
    web.listed("GET /*")
    script = r"""
        say(raw('GET /1 HTTP/1.1\r\nHost: HOST\r\n\r\n'
                'POST /2 HTTP/1.1\r\nHost: HOST\r\nContent-Length: 1\r\n\r\nx\r\n'
                'GET https://HOST/3 HTTP/1.0\r\n\r\n'))
    """
    heard = await web.run(launcher, script)
    assert [part[:3] for part in heard.split("HTTP/1.1 ")[1:]] == ["200", "403", "200"]
    assert web.lines == ["GET /1", "GET /3"]


@either
@pytest.mark.parametrize("response", [b"HTTP/1.0 200 OK\r\n\r\nok", answer()], ids=["1.0", "1.1"])
async def test_a_host_may_close_after_each_response(launcher, secret, response):
    async def page(seen, writer):
        writer.write(response)
        return True

    async with website() as web:
        web.listed("* /", secret=secret)
        web.pages["/"] = page
        script = """
            connection, heard = http.client.HTTPConnection(NAME, PORT), []
            for method in ['GET', 'GET', 'POST', 'POST'] * 3:
                connection.request(method, '/')
                heard.append(connection.getresponse().read().decode())
            say(heard)
        """
        assert await web.run(launcher, script) == ["ok"] * 12
    assert len(web.seen) == 12


@either
async def test_events_arrive_as_they_are_sent_and_end_when_the_tool_leaves(launcher, web, secret):
    heard_first, left = asyncio.Event(), asyncio.Event()

    async def events(seen, writer):
        writer.write(CHUNKED + chunk(b"data: 1\n\n"))
        await heard_first.wait()
        writer.write(chunk(b"and 2!"))
        await until(writer.is_closing)
        left.set()

    web.listed("GET /*", secret=secret)
    web.pages["/events"] = events
    script = """
        with urllib.request.urlopen(URL + '/events') as reply:
            say(reply.read(9).decode())
            say(reply.read(6).decode())
        input()
    """
    async with web.tool(launcher, script) as running:
        assert await running.said() == "data: 1\n\n"
        heard_first.set()
        assert await running.said() == "and 2!"
        await asyncio.wait_for(left.wait(), 20)


async def test_an_upload_streams_after_100_continue(launcher, web):
    async def wait(seen, writer):
        await until(lambda: b"first" in web.received)
        writer.write(answer())

    web.listed("* /*")
    web.pages["/wait"] = wait
    script = r"""
        sock = connect()
        lines = sock.makefile('rb')
        sock.sendall(b'PUT /f HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\n'
                     b'Transfer-Encoding: chunked\r\n\r\n')
        interim = lines.readline() + lines.readline()
        sock.sendall(b'5;x=y\r\nfirst\r\n')
        fetch('/wait')
        sock.sendall(b'4\r\nlast\r\n0\r\nX-Late: 1\r\n\r\n')
        say([interim.split()[1].decode(), lines.readline().split()[1].decode()])
    """
    assert await web.run(launcher, script) == ["100", "200"]
    assert [seen.body for seen in web.seen if seen.line == "PUT /f"] == [b"firstlast"]
    assert b"X-Late" not in web.received and b"x=y" not in web.received


@either
async def test_large_bodies_pass_whole_in_both_directions(launcher, web, secret):
    async def echo(seen, writer):
        writer.write(answer(seen.body))

    web.listed("POST /echo", secret=secret)
    web.pages["/echo"] = echo
    script = f"""
        data = os.urandom({2 * MIB}).hex()
        say(fetch('/echo', data.encode()) == [200, data])
    """
    assert await web.run(launcher, script) is True


@either
async def test_a_tool_that_does_not_read_holds_the_host_back(launcher, web, secret):
    sent = asyncio.get_running_loop().create_future()

    async def flood(seen, writer):
        writer.write(CHUNKED)
        count = 0
        try:
            while count < 128:
                writer.write(chunk(bytes(MIB)))
                await asyncio.wait_for(writer.drain(), 1)
                count += 1
        finally:
            sent.set_result(count)

    web.listed("GET /*", secret=secret)
    web.pages["/"] = flood
    async with web.tool(launcher, "reply = urllib.request.urlopen(URL + '/'); input()"):
        assert await sent < 64


async def test_a_response_that_is_cut_off_does_not_look_whole(launcher, web):
    async def cut(seen, writer):
        writer.write(CHUNKED + chunk(b"half"))
        return True

    web.listed("GET /*")
    web.pages["/"] = cut
    script = r"""
        URL = URL + '/'
        say(subprocess.run(['curl', '-s', URL], capture_output=True).returncode)
    """
    assert await web.run(launcher, script) != 0
    assert "cut off" in web.denials[0].reason
