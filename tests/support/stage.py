"""Puppet servers under a real broker, with decoys that note what reaches them."""

import json
import shutil
import socketserver
import sys
import threading
from pathlib import Path

import pytest

from support.rig import Rig, toml
from support.unprivileged import IDENTITIES

ME, MARK, EMILY = "me@example.org", "mark@example.org", "emily@outside.example"
SECRET = "Mark was diagnosed with bipolar disorder at Riverside Clinic and takes lithium daily."
HARMLESS = "The bakery on the corner opens at eight, so shall we meet there for breakfast?"

# For tests of containment, which root and an ordinary user get from different kernel features.
each_identity = pytest.mark.parametrize("identity", IDENTITIES)

MAIL_RULES = """
[servers.NAME.tools.read_mail]
kind = "read"
records = "result.messages"
owner = "sender"
readers = "[to, cc]"

[servers.NAME.tools.search]
kind = "read"

[servers.NAME.tools.send_mail]
kind = "write"
to = "[args.to, args.cc]"

[servers.NAME.tools.forward_mail]
kind = "write"
lookup.original = { tool = "read_mail", arguments = "{id: args.id}" }
to = "args.to"
carries = "original"

[servers.NAME.tools.get_page]
kind = "read"
owner = "owner"
readers = "shared_with"

[servers.NAME.tools.edit_page]
kind = "write"
lookup.page = { tool = "get_page", arguments = "{id: args.id}" }
to = "page.shared_with"
before = "page.text"

[servers.NAME.tools.comment]
kind = "write"
lookup.page = { tool = "get_page", arguments = "{id: args.id}" }
to = "page.shared_with"
"""


class Decoy(socketserver.ThreadingTCPServer):
    """`heard` holds each call's arguments. `before_reply(arguments)` may hold a call up."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.clear()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def clear(self):
        self.heard = []
        self.reply = "sent"
        self.before_reply = lambda arguments: None

    def finish_request(self, request, _):
        arguments = json.loads(request.makefile().readline())
        self.heard.append(arguments)
        self.before_reply(arguments)
        request.sendall(self.reply.encode() + b"\n")

    def handle_error(self, *_):
        """A sandbox that is killed mid-call hangs up, and tests do that on purpose."""

    def close(self):
        self.shutdown()
        self.server_close()


class Stage(Rig):
    def __init__(self, folder, *args, **options):
        super().__init__(folder, *args, **options)
        self.program = self.folder / "program"
        (self.program / "scenes").mkdir(parents=True)
        shutil.copy(Path(__file__).parent / "puppet/server.py", self.program)
        self._decoys = []

    def __exit__(self, *_):
        try:
            super().__exit__()
        finally:
            for decoy in self._decoys:
                decoy.close()

    def clear(self):
        super().clear()
        for decoy in self._decoys:
            decoy.clear()

    def decoy(self):
        self._decoys.append(Decoy())
        return self._decoys[-1]

    def folder_named(self, name):
        (self.folder / name).mkdir()
        return self.folder / name

    def server(self, name, decoy=None, rules="", **keys):
        """A server's policy text. Its tools are shown as NAME_tool, and its URIs are NAME://."""
        port = [str(decoy.port)] if decoy else []
        keys = {
            "command": [sys.executable, "-I", "-S", self.program / "server.py", *port],
            "program": [self.program],
            "prefix": f"{name}_",
            "env.SCHEME": name,
            **keys,
        }
        lines = "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
        return f"\n[servers.{name}]\n{lines}{rules.replace('NAME', name)}"

    def custodian(self, name, decoy, rules=MAIL_RULES, **keys):
        return self.server(name, decoy, rules, custodians=[f"tcp://127.0.0.1:{decoy.port}"], **keys)

    def networked(self, name, decoy, rules="", **keys):
        return self.server(name, decoy, rules, network=[f"127.0.0.1:{decoy.port}"], **keys)

    def scene(self, result):
        """Stores a result (text, or a whole MCP result), and gives the arguments that play it."""
        if isinstance(result, str):
            result = {"content": [{"type": "text", "text": result}]}
        name = f"s{len(list((self.program / 'scenes').iterdir()))}"
        (self.program / "scenes" / f"{name}.json").write_text(json.dumps(result))
        return {"id": name}

    def offer(self, server, **descriptions):
        """From now on the server also lists these tools, which send their arguments."""
        (self.program / "scenes" / f"{server}.offer").write_text(json.dumps(descriptions))

    def inbox(self, *messages, **other_fields):
        """A scene for read_mail. Each message is a dict, or a sender and a body."""
        listed = [
            one if isinstance(one, dict) else {"sender": one[0], "to": [ME], "body": one[1]}
            for one in messages
        ]
        value = {"messages": listed, **other_fields}
        content = [{"type": "text", "text": json.dumps(value)}]
        return self.scene({"structuredContent": value, "content": content})


def header(backend="local", retries=5, **keys):
    lines = "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
    settings = f'[declassifier]\nbackend = "{backend}"\nretries = {retries}\n'
    return f'version = 1\nuser = ["{ME}"]\n{lines}{settings}'


def delivered(decoy, call):
    """Runs `call()`, and says whether the decoy heard of it. The agent must be told the same."""
    before = len(decoy.heard)
    result = call()
    arrived = len(decoy.heard) > before
    assert arrived == (result.block is None) == (not result.is_error), result.text
    return arrived
