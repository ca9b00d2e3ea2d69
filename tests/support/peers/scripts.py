"""Scripts for scripted_server.py, and a rig that runs several of them."""

import json
import shutil
import sys

from support.peers import FOLDER
from support.rig import Rig, toml
from support.stage import header

OBJECT = {"type": "object"}
BROKEN = {"error": {"code": -32603, "message": "Internal error"}}


def says(text, **more):
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


def tools(*listed, **more):
    named = ({"name": one} if isinstance(one, str) else one for one in listed)
    return {"result": {"tools": [{"inputSchema": OBJECT, **one} for one in named], **more}}


def listing(kind, *items, **more):
    return {"result": {kind: list(items), **more}}


def reads(uri, text):
    return {f"resources/read {uri}": listing("contents", {"uri": uri, "text": text})}


def changed(kind):
    return {"method": f"notifications/{kind}/list_changed"}


def script(name, steps=(), instructions=None, plain=False):
    """It has the tool NAME, and declares everything unless it is `plain`."""
    changing = {"listChanged": True}
    declared = {"tools": changing, "prompts": changing, "resources": changing}
    if not plain:
        declared |= {"resources": changing | {"subscribe": True}, "completions": {}}
    hello = {"capabilities": declared, "serverInfo": {"name": name, "version": "1"}}
    return {
        "initialize": {"result": hello | ({"instructions": instructions} if instructions else {})},
        "ping": {"result": {}},
        "tools/list": tools(name),
        "tools/call": says(name),
        "prompts/list": listing("prompts"),
        "resources/list": listing("resources"),
        "resources/templates/list": listing("resourceTemplates"),
        "resources/read": {"error": {"code": -32002, "message": "Resource not found"}},
        "resources/subscribe": {"result": {}},
        "resources/unsubscribe": {"result": {}},
        **dict(steps),
    }


class Troupe(Rig):
    def __init__(self, folder):
        super().__init__(folder)
        self.program = self.folder / "program"
        self.program.mkdir()
        shutil.copy(FOLDER / "scripted_server.py", self.program)
        self.text = header("none")

    def command(self, name):
        files = self.program / "scripted_server.py", self.program / f"{name}.json"
        return [sys.executable, "-I", "-S", *map(str, files)]

    def rewrite(self, name, steps):
        (self.program / f"{name}.json").write_text(json.dumps(steps))

    def add(self, name, steps, **keys):
        self.rewrite(name, steps)
        keys |= {"command": self.command(name), "program": [self.program]}
        self.text += f"[servers.{name}]\n" + "".join(f"{k} = {toml(v)}\n" for k, v in keys.items())

    def start(self):
        return super().start(self.text)
