"""Usage: python -m scripts.chaos [OPTIONS]. Exits 1 if any property was violated."""

import argparse
import asyncio
import json
import os
import shutil
import sys
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scripts.chaos import island
from scripts.chaos.checks import check
from scripts.chaos.history import History
from scripts.chaos.run import run

PROGRAMS = ("postgres", "haproxy", "ip", "unshare", "nsenter", "setpriv", "mount")
SHOWN = 10  # violations of each property


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, metavar="N")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--lease", type=float, default=2, metavar="SECONDS")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="gets the history and logs")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if given.faults < 0 or not 1 <= given.lease <= 600:
        parser.error("--faults must be 0 or more, and --lease from 1 to 600.")
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        parser.error(f"{', '.join(missing)} cannot be found. Run: scripts/setup --all-tests")
    return given


def report(history: History) -> dict[str, Any]:
    verdict, faults = check(history), history.faults

    def during_a_fault(start: float, end: float) -> int:
        return sum(fault.start < end and start < fault.end for fault in faults)

    done = [call for call in history.calls if call.outcome == "done"]
    return {
        "ok": not any(verdict.violations.values()),
        "faults": dict(sorted(Counter(fault.kind for fault in faults).items())),
        "faults that overlapped another": sum(during_a_fault(f.start, f.end) > 1 for f in faults),
        "faults that caught a write on its way": dict(
            Counter(f.kind for f in faults if f.caught_a_write and f.target != "database")
        ),
        "starts that found no database, and were tried again": history.failed_starts,
        "calls": dict(Counter(call.outcome for call in history.calls)),
        "calls done": dict(Counter(call.name for call in done)),
        "calls done during a fault": sum(during_a_fault(c.start, c.end) > 0 for c in done),
        "judged": dict(verdict.judged),
        "seconds until each broker served again": {
            f"broker {number}": round(seconds, 1)
            for number, seconds in sorted(history.recoveries.items())
        },
        "violations": verdict.violations,
    }


def show(facts: dict[str, Any]) -> None:
    for name, value in facts.items():
        if name == "violations":
            for which, found in value.items():
                print(f"{which}: {f'{len(found)} violations' if found else 'held'}")
                print("".join(f"  {one}\n" for one in found[:SHOWN]), end="")
        elif isinstance(value, dict):
            print(
                f"{name}:", *(f"  {count:>7,}  {what}" for what, count in value.items()), sep="\n"
            )
        elif name != "ok":
            print(f"{name}: {value:,}")


def main() -> None:
    cache = Path(__file__).resolve().parents[2] / ".cache/bin"
    os.environ["PATH"] = f"{cache}:{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    given = options()
    if island.INSIDE not in os.environ:
        island.enter()
    folder, history, start = island.settle(), History(), time.monotonic()
    try:
        asyncio.run(run(folder, history, given.faults, given.seed, given.lease))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if given.keep:
            shutil.copytree(folder / "logs", given.keep, dirs_exist_ok=True)
            (given.keep / "history.json").write_text(json.dumps(asdict(history), default=str))
    facts = {"seed": given.seed, "seconds": round(time.monotonic() - start), **report(history)}
    if given.json:
        print(json.dumps(facts, indent=2))
    else:
        show(facts)
    sys.exit(not facts["ok"])


if __name__ == "__main__":
    main()
