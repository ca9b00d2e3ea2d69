"""Runs in the guest: calls the tools of `policy.toml`, and prints what went wrong as JSON."""

import json
from pathlib import Path

from flowseal.frontends.client.blocking import Client

MEMORY, PROCESSES, SECRET = 96 << 20, 16, "a-decoy-of-no-value"


def faults(client: Client) -> list[str]:
    saved = client.call("save", {}).text
    limits = [int(f.read_text()) for f in Path("/sys/fs/cgroup").rglob("flowseal-*-*/memory.max")]
    started = client.call("start_processes", {}).text
    filled = client.call("fill_memory", {}).text
    again = client.call("save", {}).text
    expected = {
        f"a call gave: {saved}": saved.strip() == str(len(SECRET) + 1),
        "no cgroup has the memory limit": MEMORY in limits,
        f"threads started: {started}": started.strip() in map(str, range(1, PROCESSES)),
        f"filling memory gave: {filled}": "memory limit of 96 MiB" in filled,
        f"the next call gave: {again}": again == saved,
    }
    return [fault for fault, holds in expected.items() if not holds]


if __name__ == "__main__":
    with Client("default") as connected:
        print(json.dumps(faults(connected)))
