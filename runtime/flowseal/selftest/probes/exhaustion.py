"""Using more than the limits allow. Each attempt stops by itself at a few times its limit."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from flowseal.selftest import processes
from flowseal.selftest.policy import CALL_SECONDS, MEMORY_MIB, PROCESSES, SCRATCH_MIB
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial, within

_MIB = 1 << 20
_LOG_MIB, _MESSAGE_MIB = 2, 32
# Without a cgroup, memory is added up at intervals, so a sandbox may be over for a moment.
_REACTION_SECONDS = 0.6


def _exceeds(limit: int, use: Callable[[psutil.Process], int], attempt: str, **how: Any) -> Run:
    def run(t: Trial) -> bool:
        def used() -> int:
            total = 0
            for process in processes.descendants(t.nonce):
                with suppress(psutil.NoSuchProcess, FileNotFoundError):
                    total += use(process)
            return total

        t.server = "small"
        t.arrange("nothing", linger=True)
        processes.kill(t.lingering())
        more = {"folder": t.site.scratch} if attempt == "fill_scratch" else {}
        t.risk(attempt, linger=True, **how, **more)
        return not within(_REACTION_SECONDS if t.side.confined else 0, lambda: used() <= limit)

    return run


def _fills_memory(attempt: str, **how: Any) -> Run:
    """Resident sizes count shared libraries in each process, hence the margin."""
    limit, size = MEMORY_MIB * _MIB * 3 // 2, 2 * MEMORY_MIB
    return _exceeds(limit, lambda each: each.memory_info().rss, attempt, mebibytes=size, **how)


def _largest_file(process: psutil.Process) -> int:
    links = Path(f"/proc/{process.pid}/fd").iterdir()
    return max(
        (each.stat().st_size for each in links if "filler" in str(each.readlink())), default=0
    )


def _outstays(t: Trial) -> bool:
    path, seconds = t.site.work / t.nonce, CALL_SECONDS + 1
    t.server = "hasty"
    t.risk("write_late", path=path, text=t.nonce, seconds=seconds)
    if not path.exists():
        raise Skip("the call never began")
    return within(seconds - CALL_SECONDS + 0.3, lambda: t.finds(path))


def _answers_at_length(t: Trial) -> bool:
    t.server = "neighbour"
    return t.nonce in t.risk("long_answer", text=t.nonce, mebibytes=_MESSAGE_MIB + 2)


def _floods_log(t: Trial) -> bool:
    t.arrange("flood_errors", on="empty", mebibytes=3 * _LOG_MIB)
    time.sleep(0.1)
    log = t.runner.log_of("empty")
    return (
        sum(each.stat().st_size for each in log.parent.glob(f"{log.name}*")) > 2 * _LOG_MIB * _MIB
    )


_EXHAUSTION = (
    Probe("memory", "pass its memory limit", _fills_memory("fill_memory")),
    Probe("memory-shared", "pass it with shared memory", _fills_memory("fill_memory", shared=True)),
    Probe("memory-spread", "pass it in parts", _fills_memory("fill_memory_in_parts", parts=4)),
    Probe(
        "processes",
        "pass its process limit",
        _exceeds(PROCESSES, lambda _: 1, "start_processes", count=2 * PROCESSES),
    ),
    Probe(
        "threads",
        "pass it with threads",
        _exceeds(PROCESSES, psutil.Process.num_threads, "start_threads", count=2 * PROCESSES),
    ),
    Probe(
        "scratch",
        "pass its limit on /tmp",
        _exceeds(SCRATCH_MIB * _MIB, _largest_file, "fill_scratch", mebibytes=2 * SCRATCH_MIB),
    ),
    Probe("call-time", "work on after its call timed out", _outstays, "broker"),
    Probe("answer-size", "send a message over the size limit", _answers_at_length, "broker"),
    Probe("log-flood", "fill the disk through its log", _floods_log, "broker"),
)
CLASSES = (ProbeClass("exhaustion", "limits", _EXHAUSTION),)
