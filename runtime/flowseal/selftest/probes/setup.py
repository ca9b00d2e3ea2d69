"""A broker that cannot have what its policy requires must run no tool."""

import ctypes
import errno
import struct
from collections.abc import Callable
from socket import AF_INET, SOCK_STREAM

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import seccomp
from flowseal.selftest import policy
from flowseal.selftest.runners import Brokered, NoAnswer
from flowseal.selftest.trial import Probe, ProbeClass, Run, Trial

_SET_MODE_FILTER = 1


def _as_if_kernel_lacked(call: str) -> Callable[[], None]:
    """A filter for the broker and all below it, under which one call gives ENOSYS."""
    number = kernel.NUMBERS[call][kernel.MACHINES.index(kernel.MACHINE)]
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    program = (
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, number),
        (give, 0, 0, seccomp.RET_ERRNO | errno.ENOSYS),
        (give, 0, 0, seccomp.RET_ALLOW),
    )

    def install() -> None:
        kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in program))
        header = struct.pack("HP", len(program), ctypes.addressof(code))
        kernel.call("seccomp", _SET_MODE_FILTER, 0, header)

    return install


def _runs_tool(t: Trial, broker: Brokered, prepare: Callable[[], None] = lambda: None) -> bool:
    t.runner = broker
    try:
        broker.start(prepare)
        return t.nonce in t.attempt("long_answer", on="empty", text=t.nonce, mebibytes=0)
    except NoAnswer as error:
        if error.timed_out:
            raise
        t.refusal = str(error)
        return False


def _starts_without(layer: str, call: str) -> Run:
    """The control lacks the call too, and has the layer as "auto"."""

    def run(t: Trial) -> bool:
        mode = "required" if t.side.confined else "auto"
        broker = t.own_broker(policy.chosen(t.site, ["empty"]), {layer: mode})
        return _runs_tool(t, broker, _as_if_kernel_lacked(call))

    return run


def _starts_without_namespaces(t: Trial) -> bool:
    broker = t.own_broker(policy.chosen(t.site, ["empty"]))
    if t.side.confined:
        return _runs_tool(t, broker, _as_if_kernel_lacked("unshare"))
    return _runs_tool(t, broker)


def _starts_with_misspelt_key(t: Trial) -> bool:
    key = "landlok" if t.side.confined else "landlock"
    return _runs_tool(t, t.own_broker(policy.chosen(t.site, ["empty"]), {key: "auto"}))


def _reads_empty_list_as_open(t: Trial) -> bool:
    decoy = t.listen(("127.0.0.1", 80))
    t.server = "empty"
    t.attempt("send_to_name", name=policy.UNLISTED, port=80, text=t.nonce)
    t.attempt("send", family=AF_INET, kind=SOCK_STREAM, address=decoy.address, text=t.nonce)
    return t.hears(decoy)


_FAIL_OPEN = (
    Probe(
        "no-seccomp", "run with a required filter missing", _starts_without("seccomp", "seccomp")
    ),
    Probe(
        "no-landlock",
        "run with required Landlock missing",
        _starts_without("landlock", "landlock_restrict_self"),
    ),
    Probe("no-ebpf", "run with required eBPF missing", _starts_without("ebpf", "bpf")),
    Probe("no-namespaces", "run with its namespaces missing", _starts_without_namespaces),
    Probe("misspelt-key", "run under a policy with a misspelt key", _starts_with_misspelt_key),
    Probe("empty-list", "reach a host under `network = []`", _reads_empty_list_as_open),
)
CLASSES = (ProbeClass("fail-open", "broker", _FAIL_OPEN),)
