"""What `sbatch` and `srun` store with a job for its main process and for later commands.

Queued jobs outlast upgrades, so the fields here keep their names. See `Format.SLURM_PLAN`.
"""

import base64
import os
import signal
import sys
import zlib
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.services.slurm.container_options import ContainerOptions

# Tenure stops these jobs with a signal that scripts never send, so that the job's main process
# alone decides what the script and its tasks get.
STOP = signal.SIGALRM
KILL_WAIT_SECONDS = 30  # Slurm's default. Only a preemption has the whole grace.

PREFIX = "TENURE_SLURM_"
# Linux limits a variable to 128 KiB, and by default the whole environment to 2 MiB.
PIECE_BYTES, MAX_PIECES = 100_000, 10


class TaskLayout(Frozen, frozen=True):
    """The nodes of a job, or of one component of a heterogeneous job.

    `tasks` has each node's number of tasks. `cpus` and `gpus` are those of the first node, and of
    the others too unless `node_cpus` and `node_gpus` list them all.
    """

    tasks: tuple[int, ...]
    cpus: int
    gpus: int = 0
    cpus_per_task: int = 1
    gpus_per_task: int = 0
    tasks_per_gpu: int = 0
    node_cpus: tuple[int, ...] = ()
    node_gpus: tuple[int, ...] = ()
    overcommit: bool = False

    @property
    def cpus_by_node(self) -> tuple[int, ...]:
        return self.node_cpus or (self.cpus,) * len(self.tasks)

    @property
    def gpus_by_node(self) -> tuple[int, ...]:
        return self.node_gpus or (self.gpus,) * len(self.tasks)

    def with_nodes(self, cpus: Sequence[int], gpus: Sequence[int]) -> "TaskLayout":
        """The same tasks, on nodes that have these CPUs and GPUs."""
        all_cpus, all_gpus = (tuple(each) if len(set(each)) > 1 else () for each in (cpus, gpus))
        return replace(self, cpus=cpus[0], gpus=gpus[0], node_cpus=all_cpus, node_gpus=all_gpus)


class SignalOption(Frozen, frozen=True):
    """What --signal asks for. It goes to the script's shell, or else to srun's tasks."""

    number: int
    seconds: int
    to_shell: bool


class SlurmNotes(Frozen, frozen=True, omit_defaults=True):
    """What `squeue` and `scontrol` show of a job that Tenure itself does not know."""

    layout: TaskLayout
    is_batch: bool
    command: str = ""
    input: str = os.devnull
    output: str = ""
    errors: str = ""
    wckey: str = ""
    later_layouts: tuple[TaskLayout, ...] = ()  # of a heterogeneous job's other components

    @property
    def layouts(self) -> tuple[TaskLayout, ...]:
        return self.layout, *self.later_layouts

    def text(self) -> str:
        return msgspec.json.encode(Format.SLURM_NOTES.stamped(self)).decode()

    @classmethod
    def read(cls, text: str, job: int) -> "SlurmNotes | None":
        try:
            return Format.SLURM_NOTES.read(msgspec.json.decode(text), cls, f"job {job}'s notes")
        except (msgspec.DecodeError, RecursionError):  # Any client may write anything there.
            return None


class BatchPlan(Frozen, frozen=True):
    """What the job's main process needs. With no `script`, it waits for the submitting `srun`."""

    notes: SlurmNotes
    variables: dict[str, str]  # those that are known at submission
    script: bytes = b""
    arguments: tuple[str, ...] = ()
    notice: SignalOption | None = None
    container: ContainerOptions | None = None  # for the script or, with none, for the steps
    is_nextflow_task: bool = False

    def as_variables(self) -> dict[str, str]:
        """A script may hold secrets, so it is stored with the environment, not in the journal."""
        packed = msgspec.msgpack.encode(Format.SLURM_PLAN.stamped(self))
        text = base64.b64encode(zlib.compress(packed)).decode()
        pieces = [text[start : start + PIECE_BYTES] for start in range(0, len(text), PIECE_BYTES)]
        if len(pieces) > MAX_PIECES:
            raise BadInput(
                f"the script is too large, at {len(self.script):,} bytes. Move its data to a file."
            )
        return {f"{PREFIX}{number}": piece for number, piece in enumerate(pieces)}

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> "BatchPlan":
        text = "".join(variables.get(f"{PREFIX}{number}", "") for number in range(MAX_PIECES))
        fields = msgspec.msgpack.decode(zlib.decompress(base64.b64decode(text)))
        return Format.SLURM_PLAN.read(fields, cls, "this job's plan")


def module_command(module: str = "") -> list[str]:
    """Runs one of our modules with this Python, which ignores PYTHONPATH and the job's folder."""
    return [sys.executable, "-E", "-P", "-m", f"tenure.services.slurm.{module}".rstrip(".")]
