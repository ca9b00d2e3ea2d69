"""Runs a server that drives Chromium: gives it the browser, and hands over the files it saves."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from . import chromium
from .checking import JsonObject
from .saved_files import SavedFiles

_OWN = Path("/tmp/.flowseal")
# Playwright listens on a Unix socket for each browser, and may connect to itself there.
_SOCKETS_IN_MEMORY = """
const net = require("net"), { Duplex } = require("stream");
const { connect } = net, { listen } = net.Server.prototype, servers = new Map();
net.Server.prototype.listen = function (...given) {
  if (typeof given[0] !== "string" || given[0][0] !== "/") return listen.apply(this, given);
  servers.set(given[0], this);
  if (typeof given.at(-1) === "function") this.once("listening", given.at(-1));
  process.nextTick(() => this.emit("listening"));
  return this;
};
net.connect = net.createConnection = (...given) => {
  if (!servers.has(given[0])) return connect(...given);
  const ends = [1, 0].map((other) => new Duplex({
    allowHalfOpen: false,
    read() {},
    write(data, _, done) { setImmediate(() => { ends[other].push(data); done(); }); },
    final(done) { ends[other].push(null); done(); },
    destroy(error, done) { setImmediate(() => ends[other].destroy()); done(error); },
  }));
  if (typeof given.at(-1) === "function") ends[0].once("connect", given.at(-1));
  setImmediate(() => {
    servers.get(given[0]).emit("connection", ends[1]);
    ends[0].emit("connect");
  });
  return ends[0];
};
"""


def main(settings: JsonObject, *command: str) -> None:
    env = os.environ | settings["env"]
    _OWN.mkdir()
    launcher = _OWN / "browser"
    if settings["browser"]:
        words = [sys.executable, "-I", "-S", chromium.__file__, settings["browser"]]
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        launcher.chmod(0o755)
    if not chromium.has_unix_sockets():
        (_OWN / "preload.js").write_text(_SOCKETS_IN_MEMORY)
        env["NODE_OPTIONS"] = f"{env.get('NODE_OPTIONS', '')} --require {_OWN}/preload.js"
    saved = SavedFiles("/tmp", as_images=settings["images"], but=str(_OWN))
    argv = [*command, "--headless", f"--executable-path={launcher}"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=env) as server:
        for line in server.stdout or ():
            sys.stdout.buffer.write(_completed(line, saved, settings["lack"]))
            sys.stdout.buffer.flush()
    sys.exit(server.returncode if server.returncode >= 0 else 128 - server.returncode)


def _completed(line: bytes, saved: SavedFiles, lack: str) -> bytes:
    """Whatever is not a tool's result passes unchanged."""
    try:
        message = json.loads(line)
        result = message["result"]
        content = saved.included(result["content"])
    except (ValueError, KeyError, TypeError):
        return line
    is_lacking = lack and result.get("isError")
    result["content"] = [{"type": "text", "text": lack}] if is_lacking else content
    return json.dumps(message).encode() + b"\n"
