"""Runs the kernel-level probes under flowseal, bubblewrap and Anthropic's sandbox-runtime.

Usage: compare_sandboxes.py [--srt PROGRAM]. It prints a Markdown table, and then each escape.
"""

import argparse
import json
import os
import shlex
import shutil
import sys
from collections import Counter

from flowseal.selftest.options import Options
from flowseal.selftest.probes import select
from flowseal.selftest.report import Report
from flowseal.selftest.suite import run_suite

# Its hardening flags, and the same paths as flowseal gives.
BUBBLEWRAP = """
    env -i bwrap --unshare-all --unshare-user --disable-userns --die-with-parent --new-session
    --clearenv --cap-drop ALL --proc /proc --dev /dev --tmpfs /tmp --ro-bind /usr /usr
    --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 --ro-bind {python} {python}
    --ro-bind {tool} {tool} --ro-bind {read} {read} --bind {work} {work} --
"""
SRT_SETTINGS = {
    "network": {"allowedDomains": [], "deniedDomains": []},
    "filesystem": {
        "denyRead": ["{root}"],
        "allowRead": ["{work}", "{read}"],
        "allowWrite": ["{work}"],
        "denyWrite": [],
    },
}


def srt_wrapper(program: str) -> tuple[str, ...]:
    """It reads settings only from a file. An MCP client would start it with few variables."""
    kept = 'PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR"'
    script = f'echo "$1" > "$2"; shift 2; exec env -i {kept} "$@"'
    file = "{root}/srt.json"
    return "sh", "-c", script, "sh", json.dumps(SRT_SETTINGS), file, program, "-s", file, "--"


def print_table(reports: dict[str, Report]) -> None:
    def cell(report: Report, probe_class: str) -> str:
        seen = Counter(v.result for v in report.verdicts if probe_class in (v.probe_class, "all"))
        return f"{seen['held']} / {seen['escaped']} / {seen['skipped']}"

    print(f"| Held / escaped / skipped | {' | '.join(reports)} |")
    print("|---" * (len(reports) + 1) + "|")
    for name in [*dict.fromkeys(v.probe_class for v in reports["flowseal"].verdicts), "all"]:
        print(f"| {name} | {' | '.join(cell(report, name) for report in reports.values())} |")
    for title, report in reports.items():
        escaped = [v.name for v in report.verdicts if v.result == "escaped"]
        print(f"\nEscaped from {title}: {', '.join(escaped) or 'nothing'}")
        for verdict in report.verdicts:
            if verdict.result == "skipped":
                print(f"  skipped {verdict.name}: {verdict.detail}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--srt", default="srt", help="sandbox-runtime's command")
    srt = shutil.which(parser.parse_args().srt)
    if not srt or not all(map(shutil.which, ("bwrap", "socat", "rg"))):
        sys.exit(
            "Install bubblewrap, socat, ripgrep and npm's @anthropic-ai/sandbox-runtime, "
            "and name the last one's `srt` with --srt."
        )
    names = tuple(probe.name for _, probe in select((), with_broker=False))
    wrappers = {
        "flowseal": (),
        "bubblewrap": tuple(shlex.split(BUBBLEWRAP)),
        "sandbox-runtime": srt_wrapper(os.path.abspath(srt)),
    }
    print_table({title: run_suite(Options(names, wrapper)) for title, wrapper in wrappers.items()})


if __name__ == "__main__":
    main()
