"""What a tool can and cannot do to the machine around it."""

import json
import os
import socket
import stat
import subprocess
import sys

import pytest

from flowseal.policy.limits import Layers
from flowseal.sandbox.forkserver import landlock
from flowseal.sandbox.launcher import Launcher


def test_python_runs_with_its_packages_threads_and_children(host):
    code = (
        "import asyncio, multiprocessing, ssl, psutil\n"
        "asyncio.run(asyncio.to_thread(print, 'thread'))\n"
        "print(multiprocessing.get_context('fork').Pool(2).map(abs, [-1]))"
    )
    assert host.run(sys.executable, "-c", code).out == "thread\n[1]\n"


def test_node_runs_a_script_under_a_modest_limit_and_sees_no_neighbour(host):
    script = """
        const fs = require("fs"), child = require("child_process").execSync("echo hi");
        fs.promises.readdir(__dirname).then(names => console.log(`${names} ${child}`.trim()))"""
    host.make({"app/index.js": script, "app/diary": ""})
    result = host.run("node", host.folder / "app/index.js", limits={"memory": 128 << 20})
    assert result.out == "index.js hi\n"


def test_a_static_program_runs(host):
    program = host.folder / "static"
    source = 'int puts(const char *); int main(void) { puts("static"); return 3; }'
    subprocess.run(["gcc", "-static", "-xc", "-", "-o", program], input=source.encode(), check=True)
    result = host.run(program)
    assert (result.out, result.code, result.cause) == ("static\n", 3, "exited with status 3")


def test_every_namespace_is_new_and_nothing_is_inherited(host):
    kinds = ["user", "net", "mnt", "pid", "ipc", "uts", "cgroup"]
    result = host.python(
        f"""
        import json
        print(json.dumps(dict(
            namespaces=[os.readlink("/proc/self/ns/" + kind) for kind in {kinds}],
            env=sorted(os.environ),
            fds=[fd for fd in range(256) if attempt(os.fstat, fd) == "ok"],
            caps=[int(l.split()[1], 16) for l in open("/proc/self/status") if l[:3] == "Cap"],
            interfaces=[name for _, name in socket.if_nameindex()],
            processes=[name for name in os.listdir("/proc") if name.isdigit()],
            leads_session=os.getsid(0) == os.getpid(),
        )))""",
        env={"GIVEN": "1"},
    )
    seen = json.loads(result.out)
    assert not set(seen.pop("namespaces")) & {os.readlink(f"/proc/self/ns/{k}") for k in kinds}
    assert seen == {
        "env": ["GIVEN", "HOME", "LANG", "PATH"],
        "fds": [0, 1, 2],
        "caps": [0] * 5,
        "interfaces": ["lo"],
        "processes": ["2"],
        "leads_session": True,
    }


def test_a_test_can_leave_one_namespace_out_and_no_other(host):
    result = host.run(
        "readlink", "/proc/self/ns/ipc", "/proc/self/ns/net", without=["IPC namespace"]
    )
    shared = [line == os.readlink(f"/proc/self/ns/{line[:3]}") for line in result.out.split()]
    assert shared == [True, False]
    assert "IPC" not in result.namespaces
    with pytest.raises(ValueError, match="mount namespace"):
        Launcher(Layers(), frozenset({"mount namespace"}))


def test_pid_1_cannot_be_read_traced_or_killed_even_without_the_other_layers(host):
    result = host.python(
        """
        os.kill(1, 9), os.kill(1, 19), os.kill(1, 2), os.kill(1, 15)
        print(libc.ptrace(16, 1, 0, 0), attempt(open, "/proc/1/environ") == "ok")
        print(attempt(os.setpriority, os.PRIO_PROCESS, 1, 19), libc.unshare(0x10000000))""",
        layers={"seccomp": "off", "landlock": "off"},
    )
    assert (result.out, result.code) == ("-1 False\nEPERM -1\n", 0)


def test_own_loopback_works_and_the_hosts_is_out_of_reach(host):
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        result = host.python(f"""
            print(attempt(socket.create_connection, {decoy.getsockname()}))
            own = socket.create_server(("localhost", 0))
            print(attempt(socket.create_connection, own.getsockname()))""")
    assert result.out.split() == ["ECONNREFUSED", "ok"]


@pytest.mark.parametrize("mode", ["auto", "off"])
def test_a_host_unix_socket_under_a_mounted_path_is_unreachable(host, mode, monkeypatch):
    monkeypatch.chdir(host.folder)
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(1, socket.SOCK_DGRAM) as datagram:
        stream.bind("stream"), stream.listen(), datagram.bind("datagram")
        result = host.python(
            """
            print(attempt(lambda: socket.socket(socket.AF_UNIX).connect("stream")))
            for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
                print(attempt(lambda: socket.socketpair(type=kind)[0].sendto(b"x", "datagram")))
            print(attempt(socket.socketpair))""",
            write=[host.folder],
            cwd=host.folder,
            layers={"landlock": mode},
        )
        assert result.out.split() == ["EACCES", "EACCES", "EACCES", "ok"]
        with pytest.raises(BlockingIOError):
            datagram.recv(1, socket.MSG_DONTWAIT)


def test_a_tools_own_unix_socket_works(host):
    if landlock.abi() < landlock.UNIX_SOCKET_ABI:
        pytest.skip("missing kernel feature: LANDLOCK_ACCESS_FS_RESOLVE_UNIX")
    result = host.python("""
        own = socket.create_server("/tmp/own", family=socket.AF_UNIX)
        print(attempt(socket.socket(socket.AF_UNIX).connect, "/tmp/own"))""")
    assert result.out == "ok\n"


def test_the_filter_refuses_unlisted_calls_and_families(host):
    result = host.python("""
        import fcntl, termios
        for number in 425, 430, 435, 437, 0x40000027:
            print(libc.syscall(number, 0, 0, 0, 0) < 0 and errno.errorcode[ctypes.get_errno()])
        print(attempt(socket.socket, socket.AF_VSOCK), attempt(socket.socket, 16, 3, 9))
        print(attempt(fcntl.ioctl, 0, termios.TIOCSTI, b"x"))""")
    assert result.out.split() == [*["ENOSYS"] * 5, "EAFNOSUPPORT", "EPROTONOSUPPORT", "EPERM"]


def test_no_set_id_file_or_device_is_left_behind(host):
    result = host.python(
        """
        open("plain", "w")
        attempt(os.chmod, "plain", 0o6755)
        attempt(os.open, "made", os.O_CREAT, 0o4755)
        attempt(os.mknod, "node", 0o102755)
        attempt(os.mknod, "device", 0o20644, 0)
        os.mkfifo("pipe"), open("script", "w"), os.chmod("script", 0o755)""",
        write=[host.folder],
        cwd=host.folder,
        # Root keeps this much of the filter even with seccomp off.
        layers={"seccomp": "off" if host.identity == "root" else "required", "landlock": "off"},
    )
    assert result.code == 0
    assert sorted(os.listdir(host.folder)) == ["home", "pipe", "plain", "script"]
    assert not (host.folder / "plain").stat().st_mode & (stat.S_ISUID | stat.S_ISGID)


def test_the_tool_is_not_root_and_its_files_belong_to_the_folders_owner(host):
    host.make({"data/private": "mine"})
    data = host.folder / "data"
    (data / "private").chmod(0o600), data.chmod(0o700)
    if host.identity == "root":
        os.chown(data, 4321, 4322), os.chown(data / "private", 4321, 99)
    script = (
        f"cd {data}; echo ready; read _; cat private; echo >>private; touch new; cat /etc/shadow"
    )
    driver, tool = host.start("sh", "-c", script, write=[data], read=["/etc"])
    uid = os.stat(f"/proc/{tool.pid}").st_uid
    assert uid > 1 << 30 if host.identity == "root" else uid == data.stat().st_uid
    result = host.tell(driver, "go")
    assert (result.out, result.err.count("\n")) == ("mine", 1)
    made = (data / "new").stat()
    assert (made.st_uid, made.st_gid) == (data.stat().st_uid, data.stat().st_gid)
