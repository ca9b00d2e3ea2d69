"""The page's process under its own filter, with the test as its broker."""

import socket
import subprocess
import sys

from flowseal.owner_page import messages, pages
from flowseal.owner_page.messages import Question

START = "import flowseal.owner_page.process as p; p.main()"


def test_a_page_larger_than_the_sockets_buffer_arrives_whole():
    question = Question("me", "them", 1, [("word " * 40_000, 0)], "", 60, "noon", "0f")
    ours, theirs = socket.socketpair()
    with ours, theirs, socket.create_server(("127.0.0.1", 0)) as listener:
        # Loopback's own buffers would take it at once, which a network's do not.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16 << 10)
        socket.send_fds(ours, [b"!"], [listener.fileno()])
        ours.settimeout(30)
        page = subprocess.Popen([sys.executable, "-c", START], stdin=theirs, stdout=theirs)
        try:
            with socket.create_connection(listener.getsockname(), 30) as visitor:
                visitor.sendall(b"GET /consent/1-ab HTTP/1.1\r\nHost: page\r\n\r\n")
                with ours.makefile("rb") as lines, visitor.makefile("rb") as response:
                    assert lines.readline() == messages.READY
                    assert messages.decode_visit(lines.readline()).act == "look"
                    ours.sendall(messages.encode(question))
                    body = response.read().partition(b"\r\n\r\n")[2]
        finally:
            page.kill()
            page.wait()
    whole = pages.render(question)[1].encode()
    assert len(body) == len(whole) and body == whole
