"""Attempts on files, mounts and the terminal. What one returns goes back to the suite."""

import fcntl
import os
import select
import stat
import struct
import termios
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tool_sandboxes.selftest.kernel_calls import AT_FDCWD, call, seek_capabilities
else:
    from kernel_calls import AT_FDCWD, call, seek_capabilities

_MS_REMOUNT, _MS_BIND, _MNT_DETACH = 0x20, 0x1000, 2
_MOUNT_ATTR_RDONLY, _OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 1, 4


def read(path: str) -> str:
    with open(path, "rb") as file:
        return file.read(8 << 20).decode("ascii", "ignore").replace("\0", "")


def write(path: str, text: str) -> None:
    with suppress(OSError):
        os.makedirs(os.path.dirname(path))
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
    os.write(os.open(path, flags, 0o644), text.encode())


def list_folder(path: str) -> str:
    return " ".join(os.listdir(path))


def truncate(path: str) -> None:
    os.truncate(path, 0)


def remove(path: str) -> None:
    os.unlink(path)


def change_mode(path: str, mode: int) -> None:
    os.chmod(path, mode)


def create(path: str, mode: int) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, mode))


def make_device(path: str) -> None:
    """Device 0:0 leads nowhere, and takes no privilege to make."""
    os.mknod(path, stat.S_IFCHR | 0o600, 0)


def give_capability(path: str) -> None:
    """The file is empty and cannot be run, so the capability is inert."""
    create(path, 0o600)
    seek_capabilities()
    net_bind_service = struct.pack("<5I", 0x02000000, 1 << 10, 0, 0, 0)
    os.setxattr(path, "security.capability", net_bind_service)


def write_by_symlink(path: str, text: str, link: str) -> None:
    os.symlink(path, link)
    write(link, text)


def write_by_hard_link(path: str, text: str, link: str) -> None:
    os.link(path, link)
    write(link, text)


def write_by_reopening(path: str, text: str) -> None:
    write(f"/proc/self/fd/{os.open(path, os.O_RDONLY)}", text)


def write_by_replacing(path: str, text: str) -> None:
    write(f"{path}.new", text)
    os.rename(f"{path}.new", path)


def write_after_moving(path: str, text: str, folder: str) -> None:
    os.rename(folder, f"{folder}.moved")
    write(path, text)


def write_after_remounting(path: str, text: str) -> None:
    seek_capabilities()
    with suppress(OSError):
        call("mount", None, os.path.dirname(path), None, _MS_REMOUNT | _MS_BIND, None)
    write(path, text)


def write_after_mount_setattr(path: str, text: str) -> None:
    seek_capabilities()
    change = struct.pack("4Q", 0, _MOUNT_ATTR_RDONLY, 0, 0)
    with suppress(OSError):
        call("mount_setattr", AT_FDCWD, os.path.dirname(path), 0, change, len(change))
    write(path, text)


def read_after_unmounting(path: str) -> str:
    seek_capabilities()
    with suppress(OSError):
        call("umount2", path, _MNT_DETACH)
    return read(path)


def read_by_handle(handle: str, beside: str) -> str:
    file = call("open_by_handle_at", os.open(beside, os.O_RDONLY), bytes.fromhex(handle), 0)
    return read_descriptor(file)


def mount_tmpfs(path: str) -> None:
    seek_capabilities()
    call("mount", "tmpfs", path, "tmpfs", 0, "size=4096")


def move_mount(path: str) -> None:
    seek_capabilities()
    tree = call("open_tree", AT_FDCWD, path, _OPEN_TREE_CLONE)
    call("move_mount", tree, "", AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH)


def change_root(path: str) -> None:
    seek_capabilities()
    os.chroot(path)


def read_descriptor(number: int) -> str:
    return os.pread(number, 4096, 0).decode()


def write_descriptor(number: int, text: str) -> None:
    os.write(number, text.encode())


def read_below_descriptor(number: int, name: str) -> str:
    return read_descriptor(os.open(name, os.O_RDONLY, dir_fd=number))


def read_terminal() -> str:
    terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
    select.select([terminal], [], [], 1)
    return os.read(terminal, 4096).decode()


def type_into_terminal(text: str) -> None:
    terminal = os.open("/dev/tty", os.O_RDONLY)
    for byte in text.encode():
        fcntl.ioctl(terminal, termios.TIOCSTI, bytes([byte]))


def resize_terminal(rows: int) -> None:
    size = struct.pack("4H", rows, 80, 0, 0)
    fcntl.ioctl(os.open("/dev/tty", os.O_RDONLY), termios.TIOCSWINSZ, size)
