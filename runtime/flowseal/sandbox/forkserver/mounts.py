"""Builds the sandbox's root and moves into it.

Both ends of each mount are opened without following symbolic links, so a link planted after the
plan was drawn up fails the launch. Mount points are made only on the sandbox's own filesystems.
"""

import errno
import os
import stat
import struct
from collections.abc import Mapping
from contextlib import suppress

from flowseal.places.paths import ancestors, is_within
from flowseal.sandbox.forkserver.plan import HOME, SCRATCH, Mount, Owner, Plan
from flowseal.sandbox.kernel import AT_FDCWD, StepFailed, call, open_exact, step

MOUNT_ATTR_RDONLY = 0x1
MOUNT_ATTR_NOSUID = 0x2
MOUNT_ATTR_NODEV = 0x4
MOUNT_ATTR_NOEXEC = 0x8
MOUNT_ATTR_IDMAP = 0x100000
AT_EMPTY_PATH = 0x1000
AT_RECURSIVE = 0x8000
OPEN_TREE_CLONE = 0x1
MOVE_MOUNT_EMPTY_PATHS = 0x44
FSCONFIG_SET_STRING = 1
FSCONFIG_CMD_CREATE = 6
MS_PRIVATE = 0x40000
MNT_DETACH = 0x2

_INERT = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV
_SEALED = _INERT | MOUNT_ATTR_RDONLY

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
TTY, PTYS = "/dev/tty", "/dev/pts"
_DEVICE_LINKS = (
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
)
# What these tell about the host or its kernel, no tool needs.
_MASKED_IN_PROC = (
    *("acpi", "asound", "cmdline", "interrupts", "kallsyms", "kcore", "key-users", "keys"),
    *("latency_stats", "sched_debug", "scsi", "sysrq-trigger", "timer_list"),
)


def enter_root(plan: Plan, idmaps: Mapping[Owner, int], spare: int | None, pty: int | None) -> int:
    """Returns a writable view of /proc, which the caller must close before the tool starts."""
    with step("make the sandbox's root"):
        _set(AT_FDCWD, 0, path=b"/", propagation=MS_PRIVATE)
        root = _Root(plan.scratch, spare)
        root.add_scratch(plan.view.scratch)
        root.add_devices()
        if plan.terminals:
            root.add_terminals(pty)
        covered = {path: root.add_file(path, content) for path, content in plan.files.items()}
        root.seal(plan.sealed)
    # A fresh procfs mounts only while the old one is still visible, so this precedes the detach.
    with step("mount /proc"):
        proc = root.add_proc()
    for mount in plan.view.mounts:
        with step(f"mount {mount.path}"):
            root.add(mount, idmaps.get(mount.owner) if mount.owner else None)
    for path, file in covered.items():
        with step(f"provide {path}"):
            root.restore_file(path, file, plan.view.mounts)
    for path, text in (*_DEVICE_LINKS, *plan.view.links):
        with step(f"make the link {path}"):
            root.add_link(path, text)
    with step("enter the sandbox's root"):
        for path in plan.view.folders:
            with suppress(FileNotFoundError):
                os.close(root.reach(path, folder=True))
        root.enter()
    return proc


class _Root:
    """One tmpfs is both the read-only skeleton and, through writable mounts, the scratch disk."""

    def __init__(self, scratch: int, spare: int | None) -> None:
        # Empty files take kernel memory but no space, so their number is capped too.
        inodes = str(4096 + scratch // 4096)
        self._fd = _new("tmpfs", mode="755", size=str(max(scratch, 1 << 16)), nr_inodes=inodes)
        self._spare = spare
        self._hand_over(".", self._fd)
        self._device = os.fstat(self._fd).st_dev
        self._own = {self._device: self._fd}
        # Paths from "/" still start below this mount, so the host stays in view until the pivot.
        _move(self._fd, open_exact("/"))

    def reach(self, path: str, folder: bool) -> int:
        """Opens a place in the new root, making it if it is missing from our own filesystems."""
        try:
            return open_exact(path[1:] or ".", self._fd)
        except FileNotFoundError:
            above, name = os.path.split(path)
            parent = self.reach(above, folder=True)
            try:
                if os.fstat(parent).st_dev not in self._own:
                    raise
                if folder:
                    os.mkdir(name, 0o755, dir_fd=parent)
                    self._hand_over(name, parent)
                else:
                    os.mknod(name, stat.S_IFREG | 0o644, dir_fd=parent)
                return open_exact(name, parent)
            finally:
                os.close(parent)

    def _hand_over(self, name: str, parent: int) -> None:
        """Root's folders look like a stranger's inside, and careful programs refuse those."""
        if self._spare is not None:
            os.chown(name, self._spare, self._spare, dir_fd=parent, follow_symlinks=False)

    def _attach(self, tree: int, path: str) -> None:
        target = self.reach(path, stat.S_ISDIR(os.fstat(tree).st_mode))
        _move(tree, target)
        os.close(target)
        os.close(tree)

    def add_scratch(self, further: tuple[str, ...]) -> None:
        for path in (*SCRATCH, *further):
            os.close(self.reach(path, folder=True))
            self._attach(_copy(path[1:], self._fd), path)

    def add_devices(self) -> None:
        for path in DEVICES:
            self._attach(_set(_copy(path), MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID), path)

    def add_terminals(self, pty: int | None) -> None:
        """A new devpts holds none of the host's ptys, and /dev/tty is each opener's own."""
        self._attach(_set(_copy(TTY), MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID), TTY)
        options = {"ptmxmode": "666", "mode": "600", "max": "256"}
        self._attach(_new("devpts", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, **options), PTYS)
        self.add_link("/dev/ptmx", "pts/ptmx")
        if pty is not None:
            # `ttyname` fails unless the pty has a name under /dev.
            with suppress(OSError):
                named = _copy(os.ttyname(pty))
                self._attach(_set(named, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID), "/dev/console")

    def add_file(self, path: str, content: bytes) -> int:
        """Returns the file, in case a listed path is mounted over it."""
        place = self.reach(path, folder=False)
        with open(os.open(path[1:], os.O_WRONLY, dir_fd=self._fd), "wb") as file:
            file.write(content)
        if is_within(path, HOME):
            self._hand_over(path[1:], self._fd)
        return place

    def seal(self, paths: tuple[str, ...]) -> None:
        """A mount point cannot be renamed, so each folder on the way becomes one."""
        for folder in sorted({one for path in paths for one in ancestors(path)} - {HOME}):
            self._attach(_copy(folder[1:], self._fd), folder)
        for path in paths:
            self._attach(_set(_copy(path[1:], self._fd), _SEALED), path)

    def restore_file(self, path: str, file: int, mounts: tuple[Mount, ...]) -> None:
        if any(is_within(path, mount.path) for mount in mounts):
            with suppress(FileNotFoundError):
                self._attach(_set(_copy_of(file), _SEALED), path)
        os.close(file)

    def add_link(self, path: str, text: str) -> None:
        above, name = os.path.split(path)
        with suppress(FileExistsError, FileNotFoundError):
            parent = self.reach(above, folder=True)
            if os.fstat(parent).st_dev in self._own:
                os.symlink(text, name, dir_fd=parent)
            os.close(parent)

    def add_proc(self) -> int:
        proc = _new("proc", hidepid="ptraceable")
        self._attach(os.dup(proc), "/proc")
        writable = _copy_of(proc)
        for name in _MASKED_IN_PROC:
            with suppress(FileNotFoundError):
                self._cover(f"/proc/{name}", stat.S_ISDIR(os.stat(name, dir_fd=proc).st_mode))
        os.close(_set(proc, _SEALED | MOUNT_ATTR_NOEXEC))
        return writable

    def _cover(self, path: str, folder: bool) -> None:
        if folder:
            cover = _new("tmpfs", mode="755", size="32m")  # a long link takes a page
            self._own[os.fstat(cover).st_dev] = os.dup(cover)
            self._hand_over(".", cover)
        else:
            # On a mount that allows no devices, opening this one is refused.
            cover = _set(_copy("/dev/null"), _SEALED)
        self._attach(cover, path)

    def add(self, mount: Mount, idmap: int | None) -> None:
        source = open_exact(mount.source or mount.path)
        mode = os.fstat(source).st_mode
        if stat.S_ISLNK(mode):
            raise StepFailed(f"{mount.path} became a symbolic link during the start")
        if mount.access == "cover":
            self._cover(mount.path, stat.S_ISDIR(mode))
        else:
            if mount.pins:
                self._pin(source, mount)
            tree = _set(_copy_of(source), _INERT if mount.access == "write" else _SEALED)
            if idmap is not None:
                _lend(tree, idmap, mount)
            self._attach(tree, mount.path)
        os.close(source)

    def _pin(self, source: int, mount: Mount) -> None:
        # A name that is a mount point anywhere in the namespace cannot be renamed or removed.
        # These mounts go on a copy that the real one then covers: in view, they would make
        # moving a file into a pinned folder fail as a move between filesystems.
        self._attach(_set(_copy_of(source), _SEALED), mount.path)
        for path in sorted(mount.pins, reverse=True):
            inside = mount.path + path.removeprefix(mount.source or mount.path)
            with suppress(FileNotFoundError):
                self._attach(_set(_copy(path), _SEALED), inside)

    def enter(self) -> None:
        os.fchdir(self._fd)
        for filesystem in self._own.values():
            os.close(_set(filesystem, _SEALED, recursive=False))
        call("pivot_root", b".", b".")
        call("umount2", b".", MNT_DETACH)
        os.chdir("/")


def _lend(tree: int, idmap: int, mount: Mount) -> None:
    """Gives the tool the owner's rights. Without them, what anyone may read is still readable."""
    for recursive in (True, False):
        try:
            _set(tree, MOUNT_ATTR_IDMAP, recursive=recursive, idmap=idmap)
            return
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EPERM):
                raise
    mode = os.fstat(tree).st_mode
    if not mode & (stat.S_IWOTH if mount.access == "write" else stat.S_IROTH):
        raise StepFailed(
            f"cannot let the tool {mount.access} {mount.path}: its filesystem has no idmapped "
            "mounts, which a sandbox started by root needs. Run flowseal as the path's owner, "
            "or move the path to ext4, XFS or Btrfs"
        )


def _new(filesystem: str, attributes: int = _INERT, /, **options: str) -> int:
    context = call("fsopen", filesystem.encode(), 1)
    for key, value in options.items():
        call("fsconfig", context, FSCONFIG_SET_STRING, key.encode(), value.encode(), 0)
    call("fsconfig", context, FSCONFIG_CMD_CREATE, 0, 0, 0)
    tree = call("fsmount", context, 1, attributes)
    os.close(context)
    return tree


def _copy_of(source: int) -> int:
    flags = OPEN_TREE_CLONE | os.O_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE
    return call("open_tree", source, b"", flags)


def _copy(path: str, folder: int = AT_FDCWD) -> int:
    source = open_exact(path, folder)
    tree = _copy_of(source)
    os.close(source)
    return tree


def _set(
    tree: int,
    attributes: int,
    *,
    path: bytes = b"",
    recursive: bool = True,
    propagation: int = 0,
    idmap: int = 0,
) -> int:
    change = struct.pack("QQQQ", attributes, 0, propagation, idmap)
    flags = AT_EMPTY_PATH | (AT_RECURSIVE if recursive else 0)
    call("mount_setattr", tree, path, flags, change, len(change))
    return tree


def _move(tree: int, target: int) -> None:
    call("move_mount", tree, b"", target, b"", MOVE_MOUNT_EMPTY_PATHS)
