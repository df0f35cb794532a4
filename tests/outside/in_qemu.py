"""Runs pytest in a virtual machine, whose root has every capability and an account to spare.

    TEST_KERNEL=FOLDER python -m tests.outside.in_qemu tests/outside/real_criu_accounts.py

It needs `qemu-system-x86_64`, a static `busybox`, and in TEST_KERNEL an unpacked kernel package of
Debian 12 (`dpkg-deb --extract`). The guest has no network, and sees this machine's files read-only.
It gets TEST_ACCOUNT, this process's other TEST_ variables, and its PATH with CRIU on it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.criu import path_with_criu

MODULES = (
    *("virtio_pci", "9pnet_virtio", "9p"),  # These mount this machine's files. CRIU needs the rest.
    *("unix_diag", "tcp_diag", "udp_diag", "netlink_diag", "af_packet_diag"),
    *("veth", "tun", "crc32c_generic", "nf_tables"),
)
INIT = """\
#!/busybox sh
/busybox --install -s /bin
mount -t proc proc /proc
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs dev /host/dev
mkdir /host/dev/pts /host/dev/shm
ln -s /proc/self/fd /host/dev/fd
ln -s fd/1 /host/dev/stdout
ln -s fd/2 /host/dev/stderr
mount -t devpts devpts /host/dev/pts
mkdir /checkout && mount --bind /host{checkout} /checkout
for folder in dev/shm run tmp var/tmp; do mount -t tmpfs tmpfs /host/$folder; done
mkdir -p /host{checkout} && mount --bind /checkout /host{checkout}  # It may be in /tmp.
cp /host/etc/passwd /host/run/passwd
echo guest:x:4321:4321::/var/tmp:/bin/sh >> /host/run/passwd
mount --bind /host/run/passwd /host/etc/passwd
ip link set lo up
hostname localhost
cp /busybox /host/run/busybox
exec switch_root /host /bin/sh -c {command}
"""


def guest_command(arguments):
    variables = {k: v for k, v in os.environ.items() if k.startswith("TEST_")}
    variables["PATH"] = path_with_criu()  # The guest could not fetch it.
    variables |= {"TEST_ACCOUNT": "guest", "TMPDIR": "/var/tmp", "HOME": "/var/tmp"}
    pytest = ["env", *(f"{name}={value}" for name, value in variables.items()), sys.executable]
    pytest += ["-m", "pytest", "-p", "no:cacheprovider", "--color=no", *arguments]
    folder = shlex.quote(str(Path.cwd()))
    return f"cd {folder} && {shlex.join(pytest)}; echo exit code $?; /run/busybox poweroff -f"


def with_dependencies(modules, files):
    for name in filter(None, modules):
        needed = re.search(rb"\0depends=([^\0]*)", files[name].read_bytes())[1].decode()
        yield from with_dependencies(needed.replace("-", "_").split(","), files)
        yield name


def write_initramfs(kernel, root, command):
    for folder in ("bin", "proc", "host", "modules"):
        (root / folder).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "busybox")
    files = {file.stem.replace("-", "_"): file for file in kernel.glob("lib/modules/**/*.ko")}
    for number, name in enumerate(dict.fromkeys(with_dependencies(MODULES, files))):
        shutil.copy(files[name], root / "modules" / f"{number:02}-{name}.ko")
    init = INIT.format(command=shlex.quote(command), checkout=shlex.quote(str(Path.cwd())))
    (root / "init").write_text(init)
    (root / "init").chmod(0o755)
    subprocess.run(
        "find . | busybox cpio -o -H newc > ../initramfs", shell=True, cwd=root, check=True
    )
    return root.parent / "initramfs"


def main(arguments):
    kernel, code = Path(os.environ["TEST_KERNEL"]), 1
    with tempfile.TemporaryDirectory() as scratch:
        initramfs = write_initramfs(kernel, Path(scratch, "root"), guest_command(arguments))
        qemu = [
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-m", "3G", "-nodefaults"),
            *("-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", next(kernel.glob("boot/vmlinuz-*")), "-initrd", initramfs),
            *("-append", "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check"),
            *(
                "-virtfs",
                "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            ),
        ]
        with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
            for line in guest.stdout:
                print(line.decode(errors="replace").rstrip(), flush=True)
                if found := re.match(rb"exit code (\d+)", line):
                    code = int(found[1])
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
