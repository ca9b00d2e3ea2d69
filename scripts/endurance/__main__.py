"""Usage: python -m scripts.endurance kills|full-disk|soak [OPTIONS]. Exits 1 on any fault."""

import argparse
import ctypes
import itertools
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
from scripts.endurance.bench import Bench

from flowseal import FlowsealError

_PR_SET_CHILD_SUBREAPER = 36
_numbers = itertools.count()


def work(
    bench: Bench, session: str, delivered: list[tuple[str, str]], stop: threading.Event
) -> None:
    with bench.client(session) as client:
        while not stop.is_set():
            try:
                if not (read := client.call("read", {"n": str(next(_numbers))})).is_error:
                    delivered.append((session, read.text))
                client.call("send", {"n": f"p{next(_numbers)}@example.org"})
            except FlowsealError:
                time.sleep(0.01)


def cgroups_of(processes: list[psutil.Process]) -> set[Path]:
    """The folders of those cgroups of theirs that this process is not in."""

    def paths(pid: int | str) -> set[str]:
        with suppress(OSError):
            return {
                line.split(":", 2)[2] for line in Path(f"/proc/{pid}/cgroup").read_text().split()
            }
        return set()

    theirs = set().union(*(paths(process.pid) for process in processes)) - paths("self")
    roots = [Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").glob("*")]
    return {root / path[1:] for root in roots for path in theirs if "flowseal" in path}


def leftovers(cgroups: set[Path]) -> list[str]:
    """Orphans come to this process, so whatever outlived the broker is among its children."""
    deadline = time.monotonic() + 30
    while True:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        left = [*psutil.Process().children(recursive=True), *filter(Path.exists, cgroups)]
        if not left or time.monotonic() > deadline:
            return [f"{one} was left behind" for one in left]
        time.sleep(0.02)


def kills(bench: Bench, count: int, seed: int) -> list[str]:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    chance, stop, faults = random.Random(seed), threading.Event(), list[str]()
    delivered: list[tuple[str, str]] = []
    mounts = Path("/proc/self/mountinfo").read_text()
    broker = bench.start()
    workers = [threading.Thread(target=work, args=(bench, s, delivered, stop)) for s in "abcd"]
    for worker in workers:
        worker.start()
    while len({session for session, _ in delivered}) < len(workers):
        time.sleep(0.05)
    for _ in range(count):
        # Mostly under load, and sometimes while the broker or its sandboxes are starting.
        before, deadline = len(delivered), time.monotonic() + 30
        while chance.random() < 0.99 and len(delivered) == before and time.monotonic() < deadline:
            time.sleep(0.02)
        time.sleep(chance.uniform(0, 0.5))
        cgroups = cgroups_of(psutil.Process(broker.pid).children(recursive=True))
        broker.kill()
        broker.wait()
        faults += leftovers(cgroups)
        broker = bench.start(wait=False)
    stop.set()
    for worker in workers:
        worker.join()
    if Path("/proc/self/mountinfo").read_text() != mounts:
        faults.append("the mounts have changed")
    print(f"{count} kills, {len(delivered)} results, {len(bench.custodian.heard)} writes")
    return faults + bench.losses(delivered)


def full_disk(bench: Bench) -> list[str]:
    """Runs in a mount namespace of its own, with the state on a small tmpfs."""
    bench.state.path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "state", str(bench.state.path)]
    subprocess.run(mount, check=True)
    bench.start()
    delivered, faults, ballast = [], [], bench.state.path / "ballast"
    with bench.client("a") as client:

        def works() -> bool:
            if not (read := client.call("read", {"n": str(next(_numbers))})).is_error:
                delivered.append(("a", read.text))
            sent = client.call("send", {"n": f"p{next(_numbers)}@example.org"})
            return not (read.is_error or sent.is_error)

        if not works():
            faults.append("calls failed before the disk was full")
        with suppress(OSError):
            ballast.write_bytes(bytes(8 << 20))
        if sum(works() for _ in range(50)) == 50:
            faults.append("a full disk blocked nothing")
        ballast.unlink()
        if not works():
            faults.append("calls still failed once the disk had room")
    faults += bench.losses(delivered)
    bench.close()
    subprocess.run(["umount", "--lazy", str(bench.state.path)], check=True)
    return faults


def soak(bench: Bench, calls: int, starts: int) -> list[str]:
    """Compares the broker after a tenth of the work with the broker after all of it."""
    broker = psutil.Process(bench.start().pid)
    readings = []
    with bench.client("steady") as client:
        for _ in range(10):
            for _ in range(calls // 10):
                assert not client.call("read", {"n": "1"}).is_error
            for _ in range(starts // 10):
                with bench.client("brief") as brief:
                    assert not brief.call("read", {"n": "1"}).is_error
                bench.admin.reset_session("brief")
            time.sleep(0.2)
            readings.append((broker.memory_info().rss / 2**20, broker.num_fds()))
    (memory, descriptors), (last_memory, last_descriptors) = readings[0], readings[-1]
    print(f"{calls} calls, {starts} starts; MiB and descriptors after each tenth:")
    print(" ".join(f"{mib:.0f}/{fds}" for mib, fds in readings))
    return [
        *["memory grew by over a tenth"] * (last_memory > 1.1 * memory),
        *["descriptors grew"] * (last_descriptors > descriptors + 4),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["kills", "full-disk", "soak"])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--starts", type=int, default=1000)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.trial == "full-disk" and not given.unshared:
        as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        again = [sys.executable, "-m", "scripts.endurance", "full-disk", "--unshared"]
        os.execvp("unshare", ["unshare", "--mount", *as_user, *again])
    with tempfile.TemporaryDirectory() as folder, closing(Bench(Path(folder))) as bench:
        if given.trial == "kills":
            faults = kills(bench, given.kills, given.seed)
        else:
            faults = (
                soak(bench, given.calls, given.starts)
                if given.trial == "soak"
                else full_disk(bench)
            )
    print("\n".join(faults) or "No fault.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
