"""Refused system calls are reported, and reporting them never lets one through."""

import asyncio
import os
import select
import signal
import subprocess
import sys
import textwrap

import pytest

from flowseal.policy.limits import Layers
from flowseal.sandbox.forkserver.pacing import MAX_ALIKE, MAX_NOTICES
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.spec import Spec

PRELUDE = "import ctypes, os\nlibc = ctypes.CDLL(None, use_errno=True)\n"
UNDER_A_LISTENER = """
import os, sys
from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import seccomp
kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
everything = seccomp._assemble([(6, 0, 0, seccomp.RET_ALLOW)])
os.set_inheritable(seccomp.install(seccomp.Filter((), everything, everything), True), True)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
async def start():
    launcher, sandboxes = Launcher(Layers()), []
    await launcher.start()

    async def start(code, on_refusal):
        command = (sys.executable, "-uS", "-c", PRELUDE + textwrap.dedent(code))
        sandboxes.append(await launcher.launch(Spec("probe", command), None, on_refusal))
        return sandboxes[-1]

    yield start
    await launcher.close()
    for sandbox in sandboxes:
        os.close(sandbox.stdin), os.close(sandbox.stdout), os.close(sandbox.stderr)


def targets(result, routine=False):
    return [refused["target"] for refused in result.refused if refused["routine"] == routine]


def test_each_refusal_is_named_with_its_fix_and_keeps_its_error(host):
    result = host.python("""
        print(libc.ptrace(0, 0, 0, 0), errno.errorcode[ctypes.get_errno()])
        print(attempt(socket.socket, socket.AF_PACKET), attempt(socket.socket, 16, 3, 9))
        open("file", "w"), print(attempt(os.chmod, "file", 0o4755)), libc.syscall(999)""")
    assert result.out.split() == ["-1", "ENOSYS", "EAFNOSUPPORT", "EPROTONOSUPPORT", "EPERM"]
    named = ["ptrace", "socket(AF_PACKET)", "socket(AF_NETLINK, protocol 9)"]
    assert targets(result)[:3] == named
    assert "chmod" in targets(result)[3]
    assert targets(result)[4:] == ["system call 999"]
    assert all(r["layer"] == "seccomp" and "policy key" in r["fix"] for r in result.refused)


@pytest.mark.parametrize("landlock", ["auto", "off"])
def test_ordinary_programs_cause_only_routine_reports_once_each(host, landlock):
    python = "import getpass, threading; [threading.Thread().start() for _ in range(30)]"
    node = 'require("fs").readFile("/etc/hosts", () => require("child_process").execSync("id"))'
    script = f"{sys.executable} -c '{python}' && node -e '{node}' && git init -q ~/r && ls -l ~/r"
    result = host.sh(script, program=[sys.prefix, sys.base_prefix], layers={"landlock": landlock})
    assert (result.code, targets(result)) == (0, [])
    assert targets(result, routine=True).count("clone3") == 1


def test_a_flood_is_capped_and_repeats_hide_nothing(host):
    result = host.python("""
        assert {libc.ptrace(0, 0, 0, 0) for _ in range(2000)} == {-1}
        assert {libc.syscall(number) for number in range(1000, 3000)} == {-1}""")
    assert result.code == 0
    assert targets(result)[: MAX_ALIKE + 1] == ["ptrace"] * MAX_ALIKE + ["system call 1000"]
    assert targets(result)[MAX_NOTICES:] == ["each further attempt"]


def test_callers_that_die_mid_call_do_not_upset_the_sandbox(host):
    result = host.python("""
        for _ in range(40):
            if (child := os.fork()) == 0:
                [libc.ptrace(0, 0, 0, 0) for _ in range(100_000)]
                os._exit(0)
            time.sleep(0.005), os.kill(child, 9)
        print(attempt(socket.socket, socket.AF_PACKET))""")
    assert (result.out, result.code) == ("EAFNOSUPPORT\n", 0)


def test_a_tool_holds_no_listener_and_cannot_make_one(host):
    result = host.python("""
        print([fd for fd in range(256) if attempt(os.fstat, fd) == "ok"])
        number = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
        print(libc.syscall(number, 1, 8, 0), errno.errorcode[ctypes.get_errno()])""")
    assert result.out == "[0, 1, 2]\n-1 EBUSY\n"


def test_under_another_listener_calls_are_still_refused_and_status_says_so(host):
    host.prefix += [sys.executable, "-c", UNDER_A_LISTENER]
    result = host.python("print(attempt(socket.socket, socket.AF_PACKET))")
    assert (result.out, result.refused) == ("EAFNOSUPPORT\n", [])
    assert "not reported" in result.seccomp


def test_a_call_is_refused_when_the_listener_is_gone(host):
    code = """
import ctypes, errno, os
from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import seccomp
libc = ctypes.CDLL(None, use_errno=True)
kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
os.close(seccomp.install(seccomp.allow_list(kernel.MACHINE, seccomp.ALWAYS), True))
print(libc.personality(-1), errno.errorcode[ctypes.get_errno()])
try:
    kernel.call("seccomp", 1, 8, 0)
except OSError as error:
    print(errno.errorcode[error.errno])"""
    done = subprocess.run([*host.prefix, sys.executable, "-c", code], capture_output=True)
    assert done.stdout.split() == [b"-1", b"ENOSYS", b"ENOSYS"]


async def test_the_report_comes_before_the_call_returns(start):
    said = []

    def on_refusal(refused):
        if not refused.routine:
            said.append(select.select([sandbox.stdout], [], [], 0.2)[0])

    sandbox = await start("input(); libc.ptrace(0, 0, 0, 0); print('after')", on_refusal)
    os.write(sandbox.stdin, b"\n")
    await sandbox.wait()
    assert (said, os.read(sandbox.stdout, 99)) == ([[]], b"after\n")


async def test_a_stalled_or_failing_broker_neither_hangs_the_tool_nor_lets_it_through(start):
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    sandbox = await start("input(); print(libc.ptrace(0, 0, 0, 0)); input()", lambda _: 1 / 0)
    os.write(sandbox.stdin, b"\n")
    assert select.select([sandbox.stdout], [], [], 20)[0]
    os.write(sandbox.stdin, b"\n")
    assert (await sandbox.wait()).code == 0
    assert os.read(sandbox.stdout, 99) == b"-1\n"
    assert isinstance(errors[0]["exception"], ZeroDivisionError)


async def test_another_sandbox_is_served_during_a_flood(start):
    flood = "print()\nfor _ in range(3_000_000): libc.ptrace(0, 0, 0, 0)"
    flooder, refused = await start(flood, lambda _: None), []
    await asyncio.to_thread(os.read, flooder.stdout, 1)
    await (await start("libc.chroot(b'/')", refused.append)).wait()
    assert [r.target for r in refused if not r.routine] == ["chroot"]
    assert flooder.usage().processes == 1


def test_a_32_bit_call_ends_the_tool_and_is_reported(host):
    # mov eax, 20 (getpid); int 0x80; ret
    code = """
        page = mmap.mmap(-1, 4096, prot=7)
        page.write(bytes.fromhex("b814000000cd80c3"))
        ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()"""
    if os.uname().machine != "x86_64" or host.python(code, layers={"seccomp": "off"}).code:
        pytest.skip("missing kernel feature: IA32_EMULATION")
    result = host.python(code)
    assert (result.code, targets(result)) == (-signal.SIGSYS, ["a fatal system call"])
