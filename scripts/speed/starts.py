"""Runs /bin/true to its end in a new sandbox: ours, bubblewrap's and sandbox-runtime's."""

import asyncio
import os
import shutil
from functools import partial
from pathlib import Path

from scripts.speed.timing import Run, compare

from flowseal.flow.parties import Host
from flowseal.policy.limits import Layers
from flowseal.policy.routes import Routes
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.network import Egress, SandboxNetwork
from flowseal.sandbox.spec import Spec

_HOST = Host("api.example", 443)  # allowed, and never dialled
_VIEW = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")


async def _ours(launcher: Launcher, egress: Egress | None) -> None:
    network = SandboxNetwork(egress, Routes(frozenset({_HOST})), print) if egress else None
    sandbox = await launcher.launch(Spec("true", ("/bin/true",)), network)
    for pipe in (sandbox.stdin, sandbox.stdout, sandbox.stderr):
        os.close(pipe)
    assert (await sandbox.wait()).code == 0
    if network:
        await network.close()


async def _bubblewrap() -> None:
    process = await asyncio.create_subprocess_exec("bwrap", "--unshare-all", *_VIEW, "/bin/true")
    assert await process.wait() == 0


async def _sandbox_runtime(library: asyncio.subprocess.Process) -> None:
    assert library.stdin and library.stdout
    library.stdin.write(b"/bin/true\n")
    assert await library.stdout.readline() == b"0\n"


async def measure(run: Run) -> None:
    launcher, rounds = Launcher(Layers()), 10 * run.rounds
    await launcher.start()
    run.stack.push_async_callback(launcher.close)
    if shutil.which("bwrap"):
        ours = partial(_ours, launcher, None)
        await compare("A start with no network, over bwrap", ours, _bubblewrap, rounds)
    else:
        print("A start with no network: not measured, since bwrap is not installed.")
    if run.srt is None:
        print("A start with egress: not measured without --srt.")
        return
    library = await asyncio.create_subprocess_exec(
        *("node", Path(__file__).with_name("warm_srt.mjs"), run.srt.resolve(), _HOST.name),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=run.folder,
    )
    ours, theirs = partial(_ours, launcher, Egress(launcher)), partial(_sandbox_runtime, library)
    await compare("A start with egress, over sandbox-runtime", ours, theirs, rounds)
    await library.communicate(b"")
