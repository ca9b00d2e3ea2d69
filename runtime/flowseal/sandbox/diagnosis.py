"""Says what to change on a host where sandboxes cannot start."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from flowseal.messages.errors import SandboxError

_CAP_SYS_ADMIN = 21

APPARMOR_PROFILE = """\
abi <abi/4.0>,
profile flowseal "{python}" flags=(unconfined) {{
  userns,
}}
"""
_APPARMOR = f"""\
AppArmor restricts user namespaces here, as it does from Ubuntu 24.04 on. Allow them for this \
Python with a profile:
  sudo tee /etc/apparmor.d/flowseal <<'END'
{APPARMOR_PROFILE}END
  sudo apparmor_parser -r /etc/apparmor.d/flowseal
That covers all that this Python runs. To narrow it, use a venv made with --copies."""
_CONTAINER = """\
This is a container, and its defaults forbid namespaces or a new /proc. Run flowseal as a user \
other than root, and start the container with:
  docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
--security-opt systempaths=unconfined ...
  podman run --security-opt unmask=ALL ...
A Kubernetes pod needs `hostUsers: false`, `procMount: Unmasked` and a seccomp profile other than \
RuntimeDefault. See docs/deploying.md."""
_GENERAL = (
    "flowseal needs Linux 5.14 or later with user namespaces, outside any chroot or sandbox "
    "that forbids them."
)


class NamespacesUnavailable(SandboxError):
    """Not even a sandbox with every optional layer off can start."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.fixes = namespace_fixes()
        super().__init__("\n".join([f"Sandboxes cannot start: {cause}.", *self.fixes]))


def namespace_fixes(root: Path = Path("/")) -> list[str]:
    """The fixes that apply to the host whose files are under `root`."""

    def setting(name: str) -> str:
        with suppress(OSError):
            return (root / "proc" / name).read_text(errors="replace").strip()
        return ""

    status = dict(line.partition(":\t")[::2] for line in setting("self/status").splitlines())
    is_admin = bool(int(status.get("CapEff", "0"), 16) >> _CAP_SYS_ADMIN & 1)
    fixes = []
    for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        if setting(f"sys/user/max_{kind}_namespaces") == "0":
            key = f"user.max_{kind}_namespaces"
            fixes.append(f"{key} is 0. Raise it: sudo sysctl -w {key}=15000")
    if not is_admin and setting("sys/kernel/unprivileged_userns_clone") == "0":
        fixes.append("Allow user namespaces: sudo sysctl -w kernel.unprivileged_userns_clone=1")
    if not is_admin and setting("sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        fixes.append(_APPARMOR.format(python=os.path.realpath(sys.executable)))
    markers = (
        ".dockerenv",
        "run/.containerenv",
        "run/systemd/container",
        "run/secrets/kubernetes.io",
    )
    if any(os.path.exists(root / marker) for marker in markers) or status.get("Seccomp") == "2":
        fixes.append(_CONTAINER)
    if not is_admin and status.get("Uid", "").startswith("0\t"):
        fixes.append(
            "Root needs CAP_SYS_ADMIN to give up its rights. Run flowseal as another user."
        )
    return fixes or [_GENERAL]
