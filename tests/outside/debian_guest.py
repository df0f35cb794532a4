"""A virtual Debian 12 machine that systemd boots, with a wheel of Tenure in /opt/tenure.

QEMU emulates its one CPU, so all that can be is done beforehand, in a chroot. The guest reaches one
loopback port of this machine, as head.example:8443, and is entered by ssh.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.servers import free_ports
from tests.support.waiting import wait_until

CHECKOUT = Path(__file__).parents[2]
PATIENCE_SECONDS = 600
HEAD_ADDRESS = "10.0.2.100"
# The cloud kernel boots from NVMe by itself. tiny-initramfs only keeps a slower tool from coming.
PACKAGES = (
    "systemd-sysv,dbus,libpam-systemd,udev,kmod,procps,python3,openssh-server,"
    "linux-image-cloud-amd64,tiny-initramfs"
)
INSTALL_WHEELS = """
python3 -m venv --clear --without-pip /opt/tenure
PYTHONPATH=$(echo /wheels/pip-*.whl) /opt/tenure/bin/python -m pip install --quiet --no-index \\
    --no-deps --ignore-installed /wheels/*.whl
rm -r /wheels
"""
# /shared stands in for NFS: with _netdev, systemd mounts and unmounts it as it would that.
SET_UP = f"""
echo node-1 > /etc/hostname
printf '127.0.0.1 localhost node-1\\n{HEAD_ADDRESS} head.example\\n' > /etc/hosts
: > /etc/resolv.conf
printf '[Match]\\nName=eth0\\n[Network]\\nAddress=10.0.2.15/24\\nLinkLocalAddressing=no\\n' \\
    > /etc/systemd/network/eth0.network
install -d /shared /var/log/journal
install -d -m 1777 /srv/shared
echo '/srv/shared /shared none bind,_netdev 0 0' > /etc/fstab
systemctl enable systemd-networkd
systemctl mask serial-getty@ttyS0 getty-static getty@tty1 timers.target e2scrub_reap
echo DefaultTimeoutStartSec={PATIENCE_SECONDS} >> /etc/systemd/system.conf
echo 'AuthorizedKeysFile /etc/ssh/key.pub' > /etc/ssh/sshd_config.d/key.conf
useradd --create-home researcher
useradd --create-home visitor
"""


def run(*words, **options):
    subprocess.run(list(map(str, words)), check=True, **options)


def in_chroot(root, script):
    environment = {"PATH": "/usr/sbin:/usr/bin", "LANG": "C.UTF-8"}
    run(shutil.which("chroot"), root, "sh", "-euc", script, env=environment, umask=0o022)


def build_wheel(source, folder):
    run(sys.executable, "-m", "build", "--outdir", folder, source, stdout=subprocess.DEVNULL)
    return next(folder.glob("*.whl"))


def prepare_debian(root):
    """Installs Debian and Tenure's dependencies, unless an earlier run has left them in `root`."""
    if not (root / "etc/debian_version").exists():
        run("mmdebstrap", "--variant=minbase", f"--include={PACKAGES}", "bookworm", root)
    constraints, installed = CHECKOUT / "constraints.txt", root / "opt/constraints.txt"
    if installed.exists() and installed.read_text() == constraints.read_text():
        return
    pip = sys.executable, "-m", "pip", "download", "--quiet", "--dest", root / "wheels"
    run(*pip, "--python-version=3.11", "--only-binary=:all:", "-c", constraints, "pip", CHECKOUT)
    in_chroot(root, INSTALL_WHEELS)
    shutil.copy(constraints, installed)


class Guest:
    """Change `root` as you like, and then call `make_disk` and `boot`."""

    def __init__(self, debian, folder, head_port):
        self.root, self._folder, self._head_port = folder / "root", folder, head_port
        self._kernel = next(debian.glob("boot/vmlinuz-*"))
        self._ssh_port = free_ports(1)
        self._qemu = None
        run("cp", "--archive", debian, self.root)
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
        run("install", "-m", "644", folder / "key.pub", self.root / "etc/ssh")
        in_chroot(self.root, SET_UP)

    def make_disk(self):
        run("mke2fs", "-q", "-t", "ext4", "-d", self.root, self._folder / "disk", "8G")
        shutil.rmtree(self.root)

    def boot(self):
        network = (
            f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22,"
            f"guestfwd=tcp:{HEAD_ADDRESS}:8443-cmd:socat - TCP:127.0.0.1:{self._head_port}"
        )
        kernel_line = "root=/dev/nvme0n1 rw console=ttyS0 net.ifnames=0 loglevel=4 mitigations=off"
        qemu = [
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "3G", "-nodefaults"),
            *("-display", "none", "-serial", f"file:{self._folder}/console"),
            *("-kernel", self._kernel, "-append", f"{kernel_line} no_timer_check"),
            *("-drive", f"file={self._folder}/disk,format=raw,if=none,id=disk,cache=unsafe"),
            *("-device", "nvme,drive=disk,serial=1", "-device", "virtio-rng-pci"),
            *("-netdev", network, "-device", "virtio-net-pci,netdev=net,romfile="),
        ]
        self._qemu = subprocess.Popen(qemu, stdin=subprocess.DEVNULL)
        self.await_boot()

    def await_boot(self, after=""):
        """Waits for a boot whose id is not `after`."""

        def has_booted():
            assert self._qemu.poll() is None, "QEMU has exited"
            return self.boot_id() not in ("", after)

        wait_until(has_booted, "the guest to boot", PATIENCE_SECONDS)

    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id", check=False)

    def await_power_off(self):
        assert self._qemu.wait(PATIENCE_SECONDS) == 0

    def ssh(self, *flags, account="root"):
        return [
            *("ssh", "-F", "none", "-i", self._folder / "key", "-p", str(self._ssh_port)),
            *("-oBatchMode=yes", "-oConnectTimeout=20", "-oLogLevel=ERROR"),
            *("-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"),
            *(*flags, f"{account}@127.0.0.1"),
        ]

    def run(self, script, account="root", check=True):
        """Root's commands share one session. Any other account logs in, and out again."""
        shared = "-oControlMaster=auto", "-oControlPersist=120", f"-S{self._folder}/ssh"
        done = subprocess.run(
            [*self.ssh(*shared if account == "root" else (), account=account), f"set -e\n{script}"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == 0 or not check, f"{script}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    def close(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
