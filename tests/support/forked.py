"""Runs `flowseal` commands in forks of an interpreter that has done their imports.

Imports are most of what a command or a broker's start costs. Each fork is a real process, with its
own environment, folder and streams, that enters by `flowseal.cli.main`.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

# Only imports: gRPC cannot be forked once it has started.
_IMPORTED = [
    "flowseal.broker.serve",
    "flowseal.cli.app",
    "flowseal.frontends.client.admin",
    "flowseal.frontends.client.blocking",
    "flowseal.policy.load",
    "flowseal.sandbox.network.authority",
    "flowseal.sandbox.network.netlink",
    "psutil",
]
_READ_AT_THE_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "GRPC_")

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([*_IMPORTED, __name__])
_USUAL = dict(os.environ)


def is_possible(env):
    """Not with a variable that only a new interpreter heeds, nor in a script, which forks rerun."""
    changed = (name for name, _ in env.items() ^ _USUAL.items())
    return "pytest" in sys.modules and not any(n.startswith(_READ_AT_THE_START) for n in changed)


class Command:
    """Used as a `subprocess.Popen`. Its streams are files, and output is added at their end."""

    def __init__(self, arguments, env, cwd, stdout, stderr, stdin=os.devnull):
        self.args = ["flowseal", *map(str, arguments)]
        streams = stdin, stdout, stderr
        self._process = _forks.Process(target=_main, args=(self.args, env, cwd, *streams))
        self._process.daemon = True
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(arguments, env, cwd, stdin, timeout):
    """As `subprocess.run`, with the output captured as text."""
    with TemporaryDirectory() as folder:
        given, out, err = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        given.write_text(stdin)
        command = Command(arguments, env, cwd, out, err, given)
        try:
            code = command.wait(timeout)
        finally:
            command.kill()
        return subprocess.CompletedProcess(command.args, code, out.read_text(), err.read_text())


def _main(argv, env, cwd, stdin, stdout, stderr):
    from flowseal.cli import main

    for number, (path, mode) in enumerate([(stdin, "rb"), (stdout, "ab"), (stderr, "ab")]):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = argv
    main()
