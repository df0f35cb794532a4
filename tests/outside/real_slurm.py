"""A real Slurm of one's own, whose nodes are all this machine and whose GPUs are make-believe.

It listens on every address, so it belongs on a network that reaches nothing else.
"""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.support.network import Network
from tests.support.waiting import wait_until

COMMON = """\
AuthType=auth/munge
AuthInfo=socket={root}/munge.sock
SlurmUser={user}
"""
DATABASE = """\
DbdHost=localhost
PidFile={root}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
"""
CLUSTER = """\
ClusterName=tenure
SlurmctldHost={host}(127.0.0.1)
SlurmdUser={user}
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
GresTypes=gpu
"""
ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoragePass={root}/munge.sock
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
"""
LAB = """\
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
FirstJobId=701
NodeName=h-[1-2] NodeHostname={host} NodeAddr=127.0.0.1 Port=[16818-16819] CPUs=64 \
RealMemory=524288 Gres=gpu:8
NodeName=c-1 NodeHostname={host} NodeAddr=127.0.0.1 Port=16820 CPUs=16 RealMemory=65536
PartitionName=gpu Nodes=h-[1-2] Default=YES
PartitionName=cpu Nodes=c-1
"""


class RealSlurm:
    def __init__(self, root, wrapper):
        self.root, self.wrapper = root, wrapper
        self.env = {"PATH": "/usr/bin:/bin:/usr/sbin", "SLURM_CONF": f"{root}/slurm.conf"}
        self.daemons = []

    def ask(self, *words):
        done = subprocess.run([*self.wrapper, *words], env=self.env, capture_output=True, text=True)
        return done.returncode == 0 and (done.stdout or "yes")

    @contextmanager
    def daemon(self, *words):
        with (self.root / f"{words[0]}.log").open("a") as log:
            process = subprocess.Popen(
                [*self.wrapper, *words], env=self.env, stdout=log, stderr=log
            )
        self.daemons.append(process)
        try:
            yield
        finally:
            process.terminate()
            process.wait()

    def empty(self):
        self.ask("scancel", f"--user={getpass.getuser()}")
        wait_until(lambda: self.ask("squeue", "-h") == "yes", "Slurm's jobs to end")


@contextmanager
def real_slurm():
    """With accounting, and with the pools and hosts of `tests.support.slurm.CONFIG`."""
    with (
        closing(Network()) as network,
        private_slurm(LAB, ("h-1", "h-2", "c-1"), network.head.as_root, accounting=True) as slurm,
    ):
        yield slurm


@contextmanager
def private_slurm(settings, nodes, wrapper=(), *, accounting=False):
    """`settings` end slurm.conf. `wrapper` enters the network, unless the caller is on it."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        slurm = RealSlurm(root, wrapper)
        _write_settings(root, (ACCOUNTING if accounting else "") + settings, nodes)
        for words, probe in _daemons(slurm, nodes, accounting):
            stack.enter_context(slurm.daemon(*words))
            wait_until(probe, f"{words[0]}, whose log is in {root}")
        wait_until(lambda: slurm.ask("sinfo", "-hN", "-o%t") == "idle\n" * len(nodes), "idle nodes")
        stack.callback(slurm.empty)
        yield slurm


def _write_settings(root, settings, nodes):
    root.chmod(0o711)  # munged insists that everyone can reach its socket.
    (root / "state").mkdir()
    names = {"root": root, "user": getpass.getuser(), "host": socket.gethostname().split(".")[0]}
    for index in range(8):  # Only device files get Slurm to set CUDA_VISIBLE_DEVICES.
        (root / f"gpu{index}").symlink_to(os.devnull)
    with_gpus = ",".join(node for node in nodes if node.startswith("h-"))
    for name, text in {
        "munge.key": os.urandom(64).hex(),
        "gres.conf": f"NodeName={with_gpus} Name=gpu File={root}/gpu[0-7]\n",
        "slurmdbd.conf": (COMMON + DATABASE).format(**names),
        "slurm.conf": (COMMON + CLUSTER + settings).format(**names),
    }.items():
        (root / name).touch(0o600)
        (root / name).write_text(text)


def _daemons(slurm, nodes, accounting):
    root = slurm.root
    files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "seed")]
    munged = ["munged", "-F", "--num-threads=10", f"--socket={root}/munge.sock", *files]
    yield munged, (root / "munge.sock").exists
    if accounting:
        yield from _accounting_daemons(slurm)
    yield ["slurmctld", "-D"], (root / "state/clustername").exists
    for node in nodes:
        yield ["slurmd", "-D", "-N", node], (root / f"slurmd-{node}.pid").exists


def _accounting_daemons(slurm):
    root, user = slurm.root, getpass.getuser()
    database = ["--no-defaults", f"--datadir={root}/db", f"--user={user}"]
    assert slurm.ask("mariadb-install-db", *database), "this test needs mariadb-server"
    options = ["--skip-grant-tables", f"--socket={root}/db.sock", f"--pid-file={root}/db.pid"]
    yield ["mariadbd", *database, *options], (root / "db.sock").exists
    yield ["slurmdbd", "-D"], lambda: slurm.ask("sacctmgr", "-i", "add", "cluster", "tenure")
    assert slurm.ask("sacctmgr", "-i", "add", "account", "lab,other")
    assert slurm.ask("sacctmgr", "-i", "add", "user", user, "account=lab,other")
    assert slurm.ask("sacctmgr", "-i", "modify", "user", user, "set", "defaultaccount=lab")
