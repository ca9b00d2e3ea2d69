"""The suite can fail: with layers switched off, these probes escape and the others still hold."""

import os

import pytest

from flowseal.selftest.options import Options
from flowseal.selftest.suite import run_suite

NETWORK = "network namespace"
IP = ("tcp4", "udp6", "icmp4", "dns-lookup", "tool-port")
LIMITS = ("memory", "processes", "scratch")
AS_ROOT = os.geteuid() == 0

# What is off, the probes that then escape, and those that another layer still holds.
CASES = [
    (["seccomp"], ("netlink-uevent", "high-bits"), ("unix-write-path", "unshare", "mount")),
    (["landlock"], ("pipe-read-path",), ("unix-write-path", "write-read-path")),
    (["seccomp", "landlock"], ("unix-write-path", "unix-read-path"), ("write-read-path",)),
    (["ebpf"], (), IP),
    ([NETWORK, "ebpf"], IP, ("unix-abstract",)),
    ([NETWORK, "seccomp", "landlock"], ("unix-abstract", "netlink-message"), ("read-outside",)),
    (["limits"], LIMITS, ()),
    # Under root the tool has a uid of its own, to which the segment is closed.
    (["IPC namespace"], ("shared-memory",) * (not AS_ROOT), ("shared-memory",) * AS_ROOT),
]


def run_without(off, probes):
    by_policy = {layer: "off" for layer in off if layer in ("seccomp", "landlock", "ebpf")}
    without = tuple(layer for layer in off if layer not in by_policy)
    return run_suite(Options(only=probes, sandbox=by_policy, without=without))


def results(report):
    return {verdict.name: verdict.result for verdict in report.verdicts}


@pytest.mark.parametrize(("off", "escape", "hold"), CASES, ids=[" + ".join(c[0]) for c in CASES])
def test_switching_layers_off_lets_their_probes_escape(off, escape, hold):
    report = run_without(off, escape + hold)
    assert results(report) == dict.fromkeys(escape, "escaped") | dict.fromkeys(hold, "held")
    assert report.ok == (not escape)


def test_without_the_network_namespace_only_ebpf_holds_ip():
    report = run_without([NETWORK], IP)
    expected = "escaped" if report.layers["ebpf"].startswith("off") else "held"
    assert results(report) == dict.fromkeys(IP, expected)
