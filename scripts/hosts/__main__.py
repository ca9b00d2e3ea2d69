"""Runs flowseal on Debian 12's kernels under qemu, and prints the table in docs/figures.md.

Usage: .venv/bin/python -m scripts.hosts. Needs root on Debian 12 for x86-64, Python 3.11, the
models, debootstrap and qemu-system-x86. Checks the last commit, and not the working tree.
A cell that has passed on that commit is not run again.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from scripts.hosts import disk
from scripts.hosts.checks import CHECKS, ROLES, cell
from scripts.hosts.guest import Guest, booted

from flowseal.places.folders import models_folder

Results = dict[str, str]
"""By "KERNEL/ROLE/CHECK"."""


def table(results: Results) -> str:
    rows = [["Linux", "As", *CHECKS]]
    for series, role in itertools.product(disk.KERNELS, ROLES):
        cells = (results.get(f"{series}/{role}/{check}", "not run") for check in CHECKS)
        rows.append([series, role, *cells])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _passed(results: Results, key: str) -> bool:
    return not results.get(key, "FAILED").startswith("FAILED")


def _require_usual_host(guest: Guest) -> None:
    usual = (
        "test -e /sys/fs/cgroup/cgroup.controllers && systemctl is-active apparmor && aa-enabled"
    )
    if guest.as_root(f"uname -r && {usual}").status:
        raise SystemExit("The guest lacks cgroup v2 or AppArmor.")


def main(given: argparse.Namespace) -> bool:
    folder = given.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    git = ["git", "-C", str(disk.CHECKOUT), "rev-parse", "--short", f"{given.commit}^{{commit}}"]
    commit = subprocess.check_output(git, text=True).strip()
    kept = folder / f"{commit}.json"
    results: Results = json.loads(kept.read_text()) if kept.exists() else {}
    disks = disk.system_disk(folder, models_folder()), disk.code_disk(folder, commit)
    for series in given.kernel or disk.KERNELS:
        wanted = itertools.product(given.role or ROLES, given.check or CHECKS)
        if left := [(r, c) for r, c in wanted if not _passed(results, f"{series}/{r}/{c}")]:
            with booted(folder, series, disks, given.kvm) as guest:
                _require_usual_host(guest)
                for role, check in left:
                    key = f"{series}/{role}/{check}"
                    results[key] = cell(guest, role, check)
                    kept.write_text(json.dumps(results, indent=1))
                    print(f"{key}: {results[key]}", file=sys.stderr)
    print(f"{table(results)}\n\nCommit {commit}. Each command's output is in {folder}/*.log.")
    return all(_passed(results, key) for key in results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=disk.CHECKOUT / ".cache/hosts")
    parser.add_argument("--commit", default="HEAD")
    parser.add_argument("--kernel", action="append", choices=disk.KERNELS)
    parser.add_argument("--role", action="append", choices=ROLES)
    parser.add_argument("--check", action="append", choices=CHECKS)
    parser.add_argument("--kvm", action="store_true", help="in place of emulation")
    arguments = parser.parse_args()
    if os.geteuid() != 0 or sys.version_info[:2] != (3, 11):
        parser.error("run this as root, with Python 3.11, whose packages the guest is given")
    if missing := [p for p in ("debootstrap", "qemu-system-x86_64") if not shutil.which(p)]:
        parser.error(f"install {' and '.join(missing)}")
    sys.exit(0 if main(arguments) else 1)
