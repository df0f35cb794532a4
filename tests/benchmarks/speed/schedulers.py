"""What the measures ask of a scheduler, and how Slurm and Tenure each do it.

Each has one host of 8 pretend GPUs. A job is a line of shell, run in the scheduler's `folder` with
this process's environment.
"""

import json
import os
import subprocess
import tempfile
import uuid
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from tests.outside.real_slurm import private_slurm
from tests.support.live import TENURE, LiveCluster, pretend_config
from tests.support.servers import LocalKafka, LocalPostgres, query

GPUS = 8
CLIENTS = 4
# With those that every private Slurm has, these are the settings that its High Throughput Computing
# guide names, set for least delay. The epilog is not among them: its end runs the scheduler at
# once, and without one a freed GPU waits for the controller's one-second tick.
TUNED_SLURM = """\
SchedulerType=sched/builtin
MinJobAge=2
SlurmctldDebug=error
SlurmdDebug=error
Epilog=/bin/true
MaxJobCount=100000
SelectTypeParameters=CR_Core
NodeName=h-1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=64 RealMemory=512000 Gres=gpu:8
PartitionName=main Nodes=h-1 Default=YES
"""


class Scheduler(ABC):
    def __init__(self, folder, environment):
        self.folder, self._environment = folder, environment

    @abstractmethod
    def submit_by_command(self, script, *flags, gpus=1):
        """Spawn the command that submits."""

    @abstractmethod
    def submit(self, script, gpus=1):
        """Submit as a running program would, and return once the job is accepted."""

    @abstractmethod
    def submit_many(self, script, count):
        """Submit separate jobs, in the quickest way."""

    @abstractmethod
    def launch(self, script):
        """Start a job on an idle host, in the quickest way."""

    @abstractmethod
    def listing(self, as_json=False):
        """Spawn the command that lists jobs, and give what it printed."""

    @abstractmethod
    def count_in(self, listing, as_json=False):
        """How many jobs a listing has."""

    @abstractmethod
    def is_idle(self): ...

    @abstractmethod
    def processes(self):
        """All of its own."""

    def servers(self):
        """The processes of the servers that it uses."""
        return []

    def _spawn(self, *words):
        done = subprocess.run(words, env=self._environment, cwd=self.folder, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout


class Slurm(Scheduler):
    """A program submits to it by spawning `sbatch`, and it takes no batches."""

    def __init__(self, slurm):
        super().__init__(slurm.root, os.environ | slurm.env)
        self._slurm = slurm

    def submit_by_command(self, script, *flags, gpus=1):
        self._spawn("sbatch", f"--gres=gpu:{gpus}", "-o/dev/null", *flags, "--wrap", script)

    def submit(self, script, gpus=1):
        self.submit_by_command(script, gpus=gpus)

    def submit_many(self, script, count):
        from_several_clients(partial(self.submit, script), count)

    def launch(self, script):
        self._spawn("srun", "--gres=gpu:1", "sh", "-c", script)

    def listing(self, as_json=False):
        """Its table stands for JSON too, which it prints far more slowly."""
        return self._spawn("squeue")

    def count_in(self, listing, as_json=False):
        return listing.count(b"\n") - 1

    def is_idle(self):
        return not self.count_in(self.listing())

    def processes(self):
        return _with_descendants(*(psutil.Process(daemon.pid) for daemon in self._slurm.daemons))


class Tenure(Scheduler):
    def __init__(self, cluster, servers):
        super().__init__(cluster.folder, cluster.env)
        self._cluster, self._client, self._servers = cluster, cluster.client, servers

    def submit_by_command(self, script, *flags, gpus=1):
        self._spawn(TENURE, "submit", f"--gpus={gpus}", *flags, "--", "sh", "-c", script)

    def submit(self, script, gpus=1):
        self._client.submit(["sh", "-c", script], gpus=gpus, folder=self.folder)

    def submit_many(self, script, count):
        prepare = partial(self._client.prepare, ["sh", "-c", script], gpus=1, folder=self.folder)
        results = self._client.submit_batch(prepare() for _ in range(count))
        assert len({result.job.id for result in results}) == count

    def launch(self, script):
        self.submit(script)

    def listing(self, as_json=False):
        return self._spawn(TENURE, "jobs", *["--json"] * as_json)

    def count_in(self, listing, as_json=False):
        return len(json.loads(listing)) if as_json else listing.count(b"\n") - 1

    def is_idle(self):
        return not self._client.jobs()

    def processes(self):
        return self._cluster.processes()

    def servers(self):
        return _with_descendants(*self._servers)


def from_several_clients(action, count):
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda _: action(), range(count)))


@contextmanager
def slurm():
    """A system: inside the block, a function that starts a fresh scheduler."""
    yield _fresh_slurm


@contextmanager
def embedded():
    yield _fresh_tenure


@contextmanager
def kafka():
    """The servers outlast each scheduler, as they do in service, where the JVM is warm."""
    with LocalKafka() as broker, LocalPostgres() as postgres:

        def fresh():
            name = f"speed_{uuid.uuid4().hex}"
            query(postgres.address, f"CREATE DATABASE {name}")
            variables = {
                "TENURE_KAFKA": broker.address,
                "TENURE_KAFKA_PREFIX": name,
                "TENURE_DATABASE": f"{postgres.address.rpartition('/')[0]}/{name}",
            }
            return _fresh_tenure(variables, [broker.process(), postgres.process()])

        yield fresh


SYSTEMS = {system.__name__: system for system in (slurm, embedded, kafka)}


@contextmanager
def _fresh_slurm():
    with private_slurm(TUNED_SLURM, ["h-1"]) as started:
        yield Slurm(started)


@contextmanager
def _fresh_tenure(variables=None, servers=()):
    with (
        tempfile.TemporaryDirectory(prefix="tenure-speed-") as folder,
        LiveCluster(Path(folder), pretend_config(), env=variables) as cluster,
    ):
        yield Tenure(cluster, servers)


def _with_descendants(*processes):
    return [each for process in processes for each in (process, *process.children(recursive=True))]
