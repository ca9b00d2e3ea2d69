"""Each probe stops by itself at a few times the limit."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.sandbox.forkserver.cgroups import own_folders

MIB = 1 << 20
HOGS = {
    "one process": "held = b'x' * (160 << 20)",
    "many processes": """
        for _ in range(8):
            if os.fork() == 0:
                held = b"x" * (30 << 20)
                time.sleep(3)
                os._exit(0)
        assert not any(os.wait()[1] for _ in range(8))""",
    "shared memory": """
        held = mmap.mmap(-1, 256 << 20)
        for _ in range(256):
            held.write(b"x" * (1 << 20))
            held.madvise(mmap.MADV_DONTNEED)""",
    "System V memory": """
        libc.shmat.restype = ctypes.c_void_p
        for _ in range(16):
            place = libc.shmat(libc.shmget(0, 16 << 20, 0o600), 0, 0)
            ctypes.memset(place, 1, 16 << 20), libc.shmdt(ctypes.c_void_p(place))""",
}


@pytest.mark.parametrize("hog", HOGS)
def test_memory_is_limited_for_the_whole_sandbox(host, hog):
    code = HOGS[hog].replace("\n        ", "\n") + "\ntime.sleep(3)"
    result = host.python(code, limits={"memory": 96 * MIB})
    assert result.cause == "exceeded its memory limit of 96 MiB (limits.memory)"


def test_memory_shared_by_forking_is_counted_once(host):
    result = host.python(
        """
        held = b"x" * (50 << 20)
        os.fork(), os.fork(), time.sleep(0.3)""",
        limits={"memory": 96 * MIB},
    )
    assert result.code == 0


def test_memory_that_is_reserved_and_never_touched_is_not_counted(host):
    code = "held = mmap.mmap(-1, 2 << 30, flags=mmap.MAP_PRIVATE); time.sleep(0.2)"
    assert host.python(code, limits={"memory": 96 * MIB}).code == 0


def test_a_test_can_leave_the_limits_out(host):
    result = host.python(
        """
        held = b"x" * (80 << 20)
        open("/tmp/big", "wb").write(held[: 4 << 20]), time.sleep(0.2)
        print([attempt(subprocess.Popen, ["sleep", "9"]) for _ in range(8)].count("ok"))""",
        limits={"memory": 48 * MIB, "processes": 4, "scratch": MIB},
        without=["limits"],
    )
    assert (result.out, result.limits[:3]) == ("8\n", "off")


def test_processes_are_limited(host):
    result = host.python(
        """
        started = [attempt(subprocess.Popen, ["sleep", "9"]) for _ in range(20)]
        print(started.count("ok"))""",
        limits={"processes": 8},
    )
    assert result.out == "7\n"


def test_scratch_folders_share_one_cap(host):
    fill = "for f in /tmp/a ~/b /dev/shm/c; do head -c 3M /dev/zero >$f; echo $?; done"
    assert host.sh(fill, limits={"scratch": 8 * MIB}).out.split() == ["0", "0", "1"]


@given(st.text("ab \\:-", min_size=1), st.text("cd :", min_size=1))
def test_own_cgroup_is_found_whatever_its_name(point, name):
    escaped = point.replace("\\", "\\134").replace(" ", "\\040")
    mountinfo = (
        f"1 0 0:1 /outer /{escaped} rw shared:1 - cgroup2 none rw\n"
        "2 0 0:2 / /v1 rw - cgroup none rw,cpu,memory\n"
        "3 0 0:3 /elsewhere /pids rw - cgroup none rw,pids\n"
    )
    found = own_folders(f"2:pids:/\n1:cpu,memory:/\n0::/outer/{name}\n", mountinfo)
    assert found == {"": f"/{point}/{name}", "cpu": "/v1", "memory": "/v1"}
