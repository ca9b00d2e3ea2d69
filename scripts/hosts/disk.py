"""Builds the guest's disks, with no loop device and no mount outside a namespace of its own."""

import compileall
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
KERNELS = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
"""Each series, with the Debian 12 package that depends on its latest build."""
CODE, VENV, MODELS = "/opt/flowseal", "/opt/venv", "/opt/models"
USER = "jane"

_PACKAGES = (
    "systemd,systemd-sysv,udev,kmod,dbus,dbus-user-session,libpam-systemd,apparmor,"
    "initramfs-tools,openssh-server,openssh-client,sudo,procps,ca-certificates,python3,python3-venv"
)
_OWN_NAMESPACES = ("unshare", "--mount", "--pid", "--fork")
_SITE = f"{VENV}/lib/python3.11/site-packages"
_FILES = {
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n::1 localhost\n",
    "etc/resolv.conf": "",
    "etc/initramfs-tools/conf.d/guest": "MODULES=list\nCOMPRESS=gzip\n",
    "etc/initramfs-tools/modules": "virtio_pci\nvirtio_blk\nvirtio_console\next4\ncrc32c_generic\n",
    "etc/systemd/system/console.service": (
        "[Unit]\nAfter=ssh.service systemd-logind.service systemd-user-sessions.service\n"
        "[Service]\nExecStart=/usr/bin/python3 /opt/console.py\nEnvironment=HOME=/root\n"
        "[Install]\nWantedBy=multi-user.target\n"
    ),
    "usr/local/bin/flowseal": (
        f"#!{VENV}/bin/python\nimport sys\nfrom flowseal.cli import main\nsys.exit(main())\n"
    ),
    "etc/environment": f"FLOWSEAL_MODELS={MODELS}\n",
}
_SET_UP = f"""
chmod 755 /usr/local/bin/flowseal
python3 -m venv --without-pip {VENV}
id {USER} || useradd --create-home --shell /bin/bash --password '*' {USER}
test -e /root/.ssh/id_ed25519 || ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
install -d -o {USER} -g {USER} -m 700 /home/{USER}/.ssh
install -o {USER} -m 600 /root/.ssh/id_ed25519.pub /home/{USER}/.ssh/authorized_keys
echo "localhost $(cat /etc/ssh/ssh_host_ed25519_key.pub)" > /root/.ssh/known_hosts
systemctl enable console.service
systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
for release in $(ls /lib/modules); do
    test -e /boot/initrd.img-$release && continue
    depmod $release
    mkinitramfs -o /boot/initrd.img-$release $release
done
"""


def system_disk(folder: Path, models: Path) -> Path:
    """Debian 12, the kernels, the models and this Python's packages. Kept until those change."""
    disk, root = folder / "system.img", folder / "base"
    packages, site = Path(sysconfig.get_path("purelib")), root / _SITE[1:]
    if disk.exists() and _installed(site) == _installed(packages):
        return disk
    disk.unlink(missing_ok=True)
    if not (root / "etc/os-release").exists() or (root / "debootstrap").exists():
        options = ("--variant=minbase", f"--include={_PACKAGES}")
        _run(*_OWN_NAMESPACES, "debootstrap", *options, "bookworm", root)
    for series, package in KERNELS.items():
        if not any(root.glob(f"boot/vmlinuz-{series}.*")):
            _unpack_kernel(package, root)
    for name, text in _FILES.items():
        (root / name).write_text(text)
    shutil.copy(Path(__file__).with_name("console.py"), root / "opt")
    _run(*_OWN_NAMESPACES, "chroot", root, "sh", "-ec", _SET_UP)
    shutil.rmtree(site)
    _run("cp", "-aT", packages, site)
    for editable in site.glob("*flowseal*.pth"):
        editable.write_text(f"{CODE}/runtime\n")
    _run("cp", "-aT", models.resolve(), root / MODELS[1:])
    _run("chmod", "-R", "a+rX", root / "opt")
    _run("mkfs.ext4", "-q", "-F", "-d", root, folder / "unfinished.img", "8G")
    return (folder / "unfinished.img").rename(disk)


def kernel_files(folder: Path, series: str) -> tuple[Path, Path]:
    (kernel,) = folder.glob(f"base/boot/vmlinuz-{series}.*")
    return kernel, kernel.with_name(kernel.name.replace("vmlinuz", "initrd.img"))


def code_disk(folder: Path, commit: str) -> Path:
    """A tar of the commit, compiled here since an ordinary user in the guest cannot write to it."""
    disk = folder / "code.tar"
    with tempfile.TemporaryDirectory() as tree:
        _run("git", "-C", CHECKOUT, "archive", "--output", disk, commit)
        _run("tar", "-xf", disk, "-C", tree, "--no-same-permissions", "--exclude=tests")
        compileall.compile_dir(f"{tree}/runtime", quiet=1, ddir=f"{CODE}/runtime")
        _run("tar", "-cf", disk, "-C", tree, "--mode=a+rX,go-w", ".")
    return disk


def _installed(site: Path) -> set[str]:
    return {record.name for record in site.glob("*.dist-info")}


def _unpack_kernel(series_package: str, root: Path) -> None:
    needs = subprocess.check_output(["apt-cache", "depends", series_package], text=True)
    (package,) = re.findall(r"Depends: (linux-image-\S+)", needs)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", package], cwd=scratch, stdout=sys.stderr, check=True)
        # `dpkg-deb --extract` would replace the link /lib with a folder.
        unpack = 'dpkg-deb --fsys-tarfile "$1"/*.deb | tar -x --keep-directory-symlink -C "$2"'
        _run("bash", "-o", "pipefail", "-c", unpack, "bash", scratch, root)


def _run(*command: str | Path) -> None:
    subprocess.run(command, stdout=sys.stderr, check=True)
