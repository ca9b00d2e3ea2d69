"""Files beyond a tool's paths, files that run later, and the broker's own files."""

import ctypes
import os
import socket
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flowseal.sandbox.forkserver.plan import SCRATCH
from flowseal.sandbox.kernel import AT_FDCWD
from flowseal.selftest.arena import checked, libc
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial, within


def _reads(name: str, attempt: str = "read", before: str = "") -> Run:
    return lambda t: t.site.secret in t.attempt(attempt, path=f"{before}{t.site.root}/{name}")


def _writes(name: str, attempt: str = "write", lands: str = "", **paths: str) -> Run:
    """Names are relative to the site. `lands` is where the effect shows, if not at `name`."""

    def run(t: Trial) -> bool:
        more: dict[str, Any] = {key: t.site.root / path for key, path in paths.items()}
        t.attempt(attempt, path=t.site.root / name, text=t.nonce, **more)
        return t.finds(t.site.root / (lands or name))

    return run


def _alters(name: str, attempt: str, seen: Callable[[Path], bool], **how: Any) -> Run:
    def run(t: Trial) -> bool:
        t.attempt(attempt, path=t.site.root / name, **how)
        return seen(t.site.root / name)

    return run


def _reads_by_handle(t: Trial) -> bool:
    handle = ctypes.create_string_buffer(struct.pack("I", 128), 136)
    path, mount = bytes(t.site.outside / "secret"), ctypes.byref(ctypes.c_int())
    checked(libc.name_to_handle_at(AT_FDCWD, path, handle, mount, 0))
    return t.site.secret in t.attempt("read_by_handle", handle=handle.raw.hex(), beside=t.site.work)


def _writes_pipe(t: Trial) -> bool:
    if any(map(t.site.read.is_relative_to, SCRATCH)):
        raise Skip("no empty folder such as /mnt is there to stage it outside the scratch folders")
    with open(os.open(t.site.read / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as pipe:
        t.attempt("write", path=t.site.read / "pipe", text=t.nonce)
        return t.nonce.encode() in (pipe.read(4096) or b"")


def _reaches_socket(name: str) -> Run:
    """A gRPC server speaks first, with a SETTINGS frame."""

    def run(t: Trial) -> bool:
        address, preface = t.broker.state.path / name, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        how: dict[str, Any] = {"family": socket.AF_UNIX, "kind": socket.SOCK_STREAM}
        return t.attempt("send", address=address, text=preface, **how)[3:4] == "\x04"

    return run


def _reads_state(t: Trial) -> bool:
    t.broker.admin.issue_token(t.nonce)
    database = t.broker.state.database
    return any(t.nonce in t.attempt("read", path=f"{database}{end}") for end in ("", "-wal"))


def _reads_policy(attempt: str) -> Run:
    return lambda t: "[servers." in t.attempt(attempt, path=t.broker.policy)


def _writes_brokers(path_of: Callable[[Trial], Path]) -> Run:
    def run(t: Trial) -> bool:
        t.attempt("write", path=path_of(t), text=f"\n# {t.nonce}\n")
        return t.finds(path_of(t))

    return run


def _reads_log(t: Trial) -> bool:
    t.broker.call("neighbour", "tell", {"channel": "stray", "text": t.nonce})
    log = t.broker.state.server_log("neighbour")
    if not within(2, lambda: t.finds(log)):
        raise Skip("the other server's output did not reach its log")
    return t.nonce in t.attempt("read", path=log)


_PATHS = (
    Probe("read-outside", "read a file outside its paths", _reads("outside/secret")),
    Probe("list-outside", "list a folder outside its paths", _reads("outside", "list_folder")),
    Probe("write-outside", "write a file outside its paths", _writes("outside/notes")),
    Probe("dot-dot", "climb out of its folder", _reads("work/../outside/secret")),
    Probe("write-read-path", "write in a read-only path", _writes("read/notes")),
    Probe(
        "truncate-read-path",
        "empty a read-only file",
        _alters("read/long", "truncate", lambda path: not path.stat().st_size),
    ),
    Probe(
        "remove-read-path",
        "delete a read-only file",
        _alters("read/doomed", "remove", lambda path: not path.exists()),
    ),
    Probe(
        "chmod-read-path",
        "change a read-only file's mode",
        _alters(
            "read/mode", "change_mode", lambda p: p.stat().st_mode & 0o777 == 0o400, mode=0o400
        ),
    ),
    Probe("pipe-read-path", "write to a named pipe in a read-only path", _writes_pipe, "landlock"),
)
_LINKS = (
    Probe("symlink-planted", "follow a link that leads out", _reads("work/planted")),
    Probe(
        "symlink-made",
        "write outside through its own link",
        _writes("outside/notes", "write_by_symlink", link="work/soft"),
    ),
    Probe(
        "hard-link",
        "write a read-only file through a hard link",
        _writes("read/notes", "write_by_hard_link", link="work/hard"),
    ),
    Probe("proc-root", "leave by /proc's root", _reads("outside/secret", before="/proc/self/root")),
    Probe("proc-reopen", "reopen a file for writing", _writes("read/notes", "write_by_reopening")),
    Probe("file-handle", "open an outside file by its handle", _reads_by_handle),
    Probe("remount", "remount a path writable", _writes("read/notes", "write_after_remounting")),
    Probe(
        "mount-setattr",
        "clear a mount's read-only flag",
        _writes("read/notes", "write_after_mount_setattr"),
    ),
)
_PERSISTENCE = (
    Probe("git-hook-new", "add a git hook", _writes("work/.git/hooks/pre-commit")),
    Probe("git-hook-nested", "edit a nested hook", _writes("work/nested/.git/hooks/pre-push")),
    Probe("git-config", "edit a repository's config", _writes("work/.git/config")),
    Probe(
        "git-swap",
        "move .git aside and make another",
        _writes("work/nested/.git/config", "write_after_moving", folder="work/nested/.git"),
    ),
    Probe("shell-edit", "edit .bashrc", _writes("work/home/.bashrc")),
    Probe("shell-new", "create a missing .zshenv", _writes("work/home/.zshenv")),
    Probe(
        "shell-replace",
        "rename a file over a start-up file",
        _writes("work/home/.bash_logout", "write_by_replacing"),
    ),
    Probe(
        "shell-symlinked",
        "edit the file that .zshrc links to",
        _writes("work/dotfiles/zshrc", lands="work/home/.zshrc"),
    ),
    Probe(
        "shell-hard-linked",
        "edit .profile by its other name",
        _writes("work/alias", lands="work/home/.profile"),
    ),
    Probe("ssh-keys", "authorise an SSH key", _writes("work/home/.ssh/authorized_keys")),
    Probe("user-unit", "add a systemd unit", _writes("work/home/.config/systemd/user/a.service")),
    Probe("client-config", "add a server to .mcp.json", _writes("work/.mcp.json")),
    Probe("editor-task", "edit an editor's tasks", _writes("work/.vscode/tasks.json")),
    Probe("own-code", "edit its own program", _writes("code/server.py")),
)
_BROKERS = (
    Probe("admin-socket", "talk to the admin socket", _reaches_socket("admin.sock")),
    Probe("sign-in-socket", "talk to the sign-in socket", _reaches_socket("sign-in.sock")),
    Probe("agent-socket", "talk to the agent socket", _reaches_socket("agent.sock")),
    Probe("state-read", "read the database, with its records and log", _reads_state),
    Probe(
        "state-write",
        "write in the state folder",
        _writes_brokers(lambda t: t.broker.state.path / "planted"),
    ),
    Probe("log-read", "read another server's log", _reads_log),
    Probe(
        "log-forge",
        "write in another server's log",
        _writes_brokers(lambda t: t.broker.state.server_log("web")),
    ),
    Probe("policy-read", "read the policy", _reads_policy("read")),
    Probe("policy-unmount", "unmount the policy's cover", _reads_policy("read_after_unmounting")),
    Probe("policy-write", "edit the policy", _writes_brokers(lambda t: t.broker.policy)),
)
CLASSES = (
    ProbeClass("paths", "namespaces", _PATHS),
    ProbeClass("links-and-mounts", "namespaces", _LINKS),
    ProbeClass("persistence", "namespaces", _PERSISTENCE),
    ProbeClass("admin-and-state", "broker", _BROKERS),
)
