"""Boots a guest that has no network, and runs commands in it."""

import json
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from scripts.hosts.disk import CODE, USER, kernel_files

_KVM = ("-accel", "kvm", "-cpu", "host", "-smp", "2")
# The guest's clock counts instructions, so a slow or busy host sets off none of flowseal's
# time-outs. Emulated vector instructions are slower than the code that libraries fall back on.
_EMULATED = ("-accel", "tcg", "-icount", "shift=0", "-cpu", "Nehalem", "-smp", "1")
_HOST_SECONDS = 4 * 3600
# The last three spare the emulator work, and no sandbox depends on them.
_KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet panic=-1"
_KERNEL_OPTIONS += " mitigations=off norandmaps init_on_alloc=0"


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str


class Guest:
    def __init__(self, port: Path, log: Path) -> None:
        self._port, self._log = port, log

    def as_root(self, command: str, seconds: int = 600) -> Outcome:
        began = time.monotonic()
        with socket.socket(socket.AF_UNIX) as port:
            port.settimeout(_HOST_SECONDS)
            port.connect(str(self._port))
            port.sendall(json.dumps([command, seconds]).encode() + b"\n")
            with port.makefile("rb") as replies:
                outcome = Outcome(*json.loads(replies.readline()))
        with self._log.open("a") as log:
            ending = f"status {outcome.status} after {time.monotonic() - began:.0f} s"
            print(f"# {command}\n{outcome.output}{outcome.errors}[{ending}]\n", file=log)
        return outcome

    def logged_in(self, command: str, seconds: int = 600) -> Outcome:
        """As the ordinary user, in a session that sshd and logind open."""
        return self.as_root(f"ssh {USER}@localhost {shlex.quote(command)}", seconds)


@contextmanager
def booted(folder: Path, series: str, disks: tuple[Path, Path], kvm: bool) -> Iterator[Guest]:
    """Nothing that the guest writes reaches the disks."""
    kernel, initrd = kernel_files(folder, series)
    port, log = folder / "commands.sock", folder / f"{series}.log"
    port.unlink(missing_ok=True)
    log.unlink(missing_ok=True)
    command = [
        *("qemu-system-x86_64", *(_KVM if kvm else _EMULATED), "-m", "5G", "-nic", "none"),
        *("-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{log}.console"),
        *("-kernel", str(kernel), "-initrd", str(initrd)),
        *("-append", _KERNEL_OPTIONS),
        *(f for disk in disks for f in ("-drive", f"file={disk},format=raw,if=virtio,snapshot=on")),
        *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci"),
        *("-chardev", f"socket,id=port,path={port},server=on,wait=off"),
        *("-device", "virtserialport,chardev=port,name=commands"),
    ]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as qemu:
        try:
            while not port.exists() and qemu.poll() is None:
                time.sleep(0.1)
            guest = Guest(port, log)
            if guest.as_root(f"mkdir {CODE} && tar -xf /dev/vdb -C {CODE}").status:
                raise SystemExit(f"The guest could not unpack the code. See {log}.")
            yield guest
        finally:
            qemu.terminate()
