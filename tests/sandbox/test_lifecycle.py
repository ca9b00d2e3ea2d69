"""Starting, ending and losing sandboxes leaves nothing behind."""

import asyncio
import contextlib
import glob
import os
import socket
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from flowseal.messages.errors import SandboxError
from flowseal.policy.limits import Layers
from flowseal.sandbox.forkserver.cgroups import own_folders
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.spec import Spec

STUBBORN = ("sh", "-c", "trap '' TERM HUP; setsid sleep 60 & echo ready; exec sleep 60")


def cgroups_of(fork_server):
    own = own_folders(*(Path("/proc/self", n).read_text() for n in ("cgroup", "mountinfo")))
    folders = {folder.removesuffix("/flowseal-broker") for folder in own.values()}
    return [found for f in folders for found in glob.glob(f"{f}/flowseal-{fork_server.pid}-*")]


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def close_pipes(sandbox):
    for pipe in (sandbox.stdin, sandbox.stdout, sandbox.stderr):
        os.close(pipe)


async def stubborn(launcher):
    sandbox = await launcher.launch(Spec("stubborn", STUBBORN))
    await asyncio.to_thread(os.read, sandbox.stdout, 6)
    close_pipes(sandbox)
    init = psutil.Process(sandbox.pid).parent()
    return sandbox, init.parent(), [init, *init.children(recursive=True)]


@pytest.fixture
async def launcher():
    launcher = Launcher(Layers())
    await launcher.start()
    yield launcher
    await launcher.close()


class Network:
    sockets = ((socket.AF_INET, socket.SOCK_STREAM, 0), (socket.AF_INET, socket.SOCK_STREAM, 17))

    def __init__(self, seconds=0):
        self.files, self.env = {"/etc/hosts": b"given"}, {"A": "network", "B": "network"}
        self.seconds = seconds

    async def attach(self, sockets):
        self.made = [made is not None for made in sockets]
        sockets[0].close()
        await asyncio.sleep(self.seconds)


def test_nothing_survives_kill_9_of_the_broker(host):
    driver, _ = host.start(*STUBBORN, write=[host.home])
    family = psutil.Process(driver.pid).children(recursive=True)
    assert len(family) == 4
    driver.kill()
    assert eventually(lambda: not any(map(alive, family)))
    assert cgroups_of(family[0]) == []
    assert os.listdir(host.home) == []


def kill_all(driver, *, sweeper_too):
    """Stops every process first, so that none can clear up after another."""
    broker = psutil.Process(driver.pid)
    family = [broker, *broker.children(recursive=True)]
    if sweeper_too:
        family.append(sweeper_of(family[1]))
    for process in family:
        process.suspend()
    for process in reversed(family):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert eventually(lambda: not any(map(alive, family)))
    return family[1]


def sweeper_of(fork_server):
    """The one process that writes to this fork server's inventory."""
    fds = Path(f"/proc/{fork_server.pid}/fd").iterdir()
    inventory = next(fd for fd in fds if "inventory" in os.readlink(fd))
    for process in psutil.process_iter(["cmdline"]):
        with contextlib.suppress(OSError):
            named = "flowseal-sweeper" in (process.info["cmdline"] or [])
            if named and inventory.samefile(f"/proc/{process.pid}/fd/1"):
                return process
    raise AssertionError("the fork server has no sweeper")


def eventually(holds):
    deadline = time.monotonic() + 20
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds()


def test_nothing_survives_kill_9_of_the_whole_process_tree(host):
    driver, _ = host.start(*STUBBORN, write=[host.home])
    assert os.listdir(host.home)
    fork_server = kill_all(driver, sweeper_too=False)
    assert eventually(lambda: os.listdir(host.home) == cgroups_of(fork_server) == [])


def test_the_next_start_clears_up_after_a_crash_and_keeps_the_users_changes(host):
    host.make({"home/.zshenv": ""})
    driver, _ = host.start(*STUBBORN, write=[host.home])
    fork_server = kill_all(driver, sweeper_too=True)
    assert (host.home / ".config/fish").exists()
    host.make({"home/.zshrc": "mine", "home/.ssh/config": "mine"})
    host.run("true")
    assert sorted(os.listdir(host.home)) == [".ssh", ".zshenv", ".zshrc"]
    assert cgroups_of(fork_server) == []


def test_a_placeholder_stays_until_the_last_broker_is_done_with_it(host):
    command = ("sh", "-c", f"echo ready; read _; echo evil >{host.home}/.zshrc || echo held")
    first, _ = host.start(*command, write=[host.home])
    second, _ = host.start(*command, write=[host.home])
    sweeper = sweeper_of(psutil.Process(first.pid).children()[0])
    assert [host.tell(driver, "go").out for driver in (first, second)] == ["held\n"] * 2
    assert os.listdir(host.home) == []
    assert eventually(lambda: not alive(sweeper))


def test_a_project_folder_gets_no_placeholder(host):
    subprocess.run(["git", "init", "-q", host.folder / "project"], check=True)
    before = set(host.folder.rglob("*"))
    host.start(*STUBBORN, write=[host.folder / "project"])
    assert set(host.folder.rglob("*")) == before


async def test_kill_ends_every_process_and_wakes_every_waiter(launcher):
    sandbox, fork_server, family = await stubborn(launcher)
    assert sandbox.usage().processes == 2
    assert sandbox.usage().memory > 0
    uses = (launcher.in_force[layer].startswith("cgroup") for layer in ("limits", "ebpf"))
    assert bool(cgroups_of(fork_server)) == any(uses)
    first, second, *_ = await asyncio.gather(
        sandbox.wait(), sandbox.wait(), sandbox.kill(), sandbox.kill()
    )
    assert first == second
    assert not any(map(alive, family))
    assert cgroups_of(fork_server) == []


async def test_a_dead_fork_server_takes_its_sandboxes_along_and_is_replaced(launcher):
    sandbox, fork_server, family = await stubborn(launcher)
    fork_server.kill()
    successor, _, _ = await stubborn(launcher)
    assert "fork server died" in (await sandbox.wait()).cause
    assert not any(map(alive, family))
    assert cgroups_of(fork_server) == []
    assert successor.usage().processes == 2


async def test_launches_run_side_by_side_and_one_that_stalls_delays_none(launcher):
    stalled = asyncio.create_task(launcher.launch(Spec("stalled", ("true",)), Network(600)))
    specs = [Spec("many", ("sh", "-c", f"exit {n}")) for n in range(20)]
    sandboxes = await asyncio.gather(*map(launcher.launch, specs))
    assert [(await sandbox.wait()).code for sandbox in sandboxes] == list(range(20))
    assert not stalled.done()
    stalled.cancel()
    for sandbox in sandboxes:
        close_pipes(sandbox)


async def test_a_launch_cancelled_at_any_moment_leaves_nothing(launcher):
    sandbox, fork_server, _ = await stubborn(launcher)
    await sandbox.kill()
    before = psutil.Process().num_fds(), fork_server.num_fds()
    for milliseconds in range(0, 40, 2):
        launch = launcher.launch(Spec("cancelled", STUBBORN), Network(600))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(launch, milliseconds / 1000)
    assert (fork_server.children(), cgroups_of(fork_server)) == ([], [])
    assert psutil.Process().num_fds() <= before[0]
    assert fork_server.num_fds() <= before[1] + 2


async def test_a_network_gets_its_sockets_and_sets_files_and_variables(launcher):
    network = Network()
    spec = Spec("net", ("sh", "-c", "echo $(cat /etc/hosts) $A $B"), env={"B": "spec"})
    sandbox = await launcher.launch(spec, network)
    await sandbox.wait()
    assert os.read(sandbox.stdout, 99) == b"given network spec\n"
    assert network.made == [True, False]
    close_pipes(sandbox)


async def test_a_closed_launcher_starts_nothing(launcher):
    _, fork_server, family = await stubborn(launcher)
    await launcher.close()
    assert not any(map(alive, [fork_server, *family]))
    with pytest.raises(SandboxError, match="closed"):
        await launcher.launch(Spec("late", ("true",)))
