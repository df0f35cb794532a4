"""Machines on a network of the test's own, which reaches nothing else, and their certificates."""

import os
import subprocess

HEAD_ADDRESS = "192.0.2.1"
# Only root may make a network, so any other user is root in a user namespace.
_IS_ROOT = os.geteuid() == 0
_NEW_USERS = () if _IS_ROOT else ("--user", "--map-root-user")
_SAME_USERS = () if _IS_ROOT else ("--user", "--preserve-credentials")
# An agent that is root would need an account for each job's owner.
_AS_A_USER = ("unshare", "--user", "--map-user=1000", "--map-group=1000")


def certify(folder, name, *flags):
    """Make NAME.pem and NAME.key, self-signed unless the flags name an authority."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
    leaf = ["-addext", "basicConstraints=CA:FALSE"] if "-CA" in flags else []
    arguments = [*command.split(), *files.split(), *leaf, *flags]
    subprocess.run(arguments, cwd=folder, check=True, capture_output=True)


class Machine:
    """A network namespace. Its process ends with the test's, since it only waits on a pipe."""

    def __init__(self, *unshare):
        command = [*unshare, "--net", "sh", "-c", "echo made; exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "this test needs user and network namespaces"
        self.pid = self._holder.pid
        self.as_root = ("nsenter", f"--target={self.pid}", "--net", *_SAME_USERS)
        self.as_user = (*self.as_root, *_AS_A_USER)

    def ip(self, *lines):
        path = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        script = "\n".join(lines).encode()
        subprocess.run([*self.as_root, "ip", "-batch", "-"], input=script, env=path, check=True)

    def close(self):
        self._holder.communicate()


class Network:
    """A head machine, with a veth link from it to each other machine."""

    def __init__(self):
        self.head = Machine("unshare", *_NEW_USERS)
        self._machines = [self.head]
        self.head.ip("link set lo up", f"address add {HEAD_ADDRESS}/32 dev lo")

    def add(self, name):
        machine = Machine(*self.head.as_root, "unshare")
        self._machines.append(machine)
        subnet = f"10.0.{len(self._machines)}"
        self.head.ip(
            f"link add name {name} type veth peer name eth0 netns {machine.pid}",
            f"address add {subnet}.1/24 dev {name}",
            f"link set dev {name} up",
        )
        machine.ip(
            f"address add {subnet}.2/24 dev eth0",
            "link set dev eth0 up",
            f"route add default via {subnet}.1",
        )
        return machine

    def cut(self, name):
        self.head.ip(f"link set dev {name} down")

    def reconnect(self, name):
        self.head.ip(f"link set dev {name} up")

    def close(self):
        for machine in self._machines:
            machine.close()
