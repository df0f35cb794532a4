"""A real Slurm with accounting, on a network of its own that reaches nothing else.

Its partitions and nodes are the pools and hosts of `tests.support.slurm.CONFIG`.
"""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.network import Network
from tests.support.waiting import wait_until

NODES = {"h-1": 16818, "h-2": 16819, "c-1": 16820}
COMMON = """\
AuthType=auth/munge
AuthInfo=socket={root}/munge.sock
SlurmUser={user}
"""
ACCOUNTING = """\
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
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoragePass={root}/munge.sock
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
GresTypes=gpu
FirstJobId=701
NodeName=h-[1-2] NodeHostname={host} NodeAddr=127.0.0.1 Port=[16818-16819] CPUs=64 \
RealMemory=524288 Gres=gpu:8
NodeName=c-1 NodeHostname={host} NodeAddr=127.0.0.1 Port=16820 CPUs=16 RealMemory=65536
PartitionName=gpu Nodes=h-[1-2] Default=YES
PartitionName=cpu Nodes=c-1
"""


class RealSlurm:
    def __init__(self, root, machine):
        self.root, self.wrapper = root, machine.as_root
        self.env = {"PATH": "/usr/bin:/bin:/usr/sbin", "SLURM_CONF": f"{root}/slurm.conf"}

    def ask(self, *words):
        done = subprocess.run([*self.wrapper, *words], env=self.env, capture_output=True, text=True)
        return done.returncode == 0 and (done.stdout or "yes")

    @contextmanager
    def daemon(self, *words):
        with (self.root / f"{words[0]}.log").open("a") as log:
            process = subprocess.Popen(
                [*self.wrapper, *words], env=self.env, stdout=log, stderr=log
            )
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
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        machine = Network().head
        stack.callback(machine.close)
        slurm = RealSlurm(root, machine)
        _write_settings(root)
        for words, probe in _daemons(slurm):
            stack.enter_context(slurm.daemon(*words))
            wait_until(probe, f"{words[0]}, whose log is in {root}")
        wait_until(lambda: slurm.ask("sinfo", "-hN", "-o%t") == "idle\n" * 3, "idle nodes")
        stack.callback(slurm.empty)
        yield slurm


def _write_settings(root):
    root.chmod(0o711)  # munged insists that everyone can reach its socket.
    (root / "state").mkdir()
    names = {"root": root, "user": getpass.getuser(), "host": socket.gethostname().split(".")[0]}
    for index in range(8):  # Only device files get Slurm to set CUDA_VISIBLE_DEVICES.
        (root / f"gpu{index}").symlink_to(os.devnull)
    for name, text in {
        "munge.key": os.urandom(64).hex(),
        "gres.conf": f"NodeName=h-[1-2] Name=gpu File={root}/gpu[0-7]\n",
        "slurmdbd.conf": (COMMON + ACCOUNTING).format(**names),
        "slurm.conf": (COMMON + CLUSTER).format(**names),
    }.items():
        (root / name).touch(0o600)
        (root / name).write_text(text)


def _daemons(slurm):
    root, user = slurm.root, getpass.getuser()
    files = [f"--{kind}-file={root}/munge.{kind}" for kind in ("key", "pid", "seed")]
    yield ["munged", "-F", f"--socket={root}/munge.sock", *files], (root / "munge.sock").exists
    database = ["--no-defaults", f"--datadir={root}/db", f"--user={user}"]
    assert slurm.ask("mariadb-install-db", *database), "this test needs mariadb-server"
    options = ["--skip-grant-tables", f"--socket={root}/db.sock", f"--pid-file={root}/db.pid"]
    yield ["mariadbd", *database, *options], (root / "db.sock").exists
    yield ["slurmdbd", "-D"], lambda: slurm.ask("sacctmgr", "-i", "add", "cluster", "tenure")
    assert slurm.ask("sacctmgr", "-i", "add", "account", "lab,other")
    assert slurm.ask("sacctmgr", "-i", "add", "user", user, "account=lab,other")
    assert slurm.ask("sacctmgr", "-i", "modify", "user", user, "set", "defaultaccount=lab")
    yield ["slurmctld", "-D"], (root / "state/clustername").exists
    for node in NODES:
        yield ["slurmd", "-D", "-N", node], (root / f"slurmd-{node}.pid").exists
