from enum import StrEnum

from msgspec import field

from tenure.schemas.config.cluster import JobSettings
from tenure.schemas.config.health import Health, Usage
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.jobs import Command, Rendezvous
from tenure.schemas.units import (
    WHOLE,
    MiB,
    Millis,
    Parts,
)


class Order(StrEnum):
    """What an agent is to do with a run."""

    RUN = "run"
    PREEMPT = "preempt"  # signal it once it has really had its minimum runtime
    STOP = "stop"  # signal it now


class AssignedRun(Frozen, frozen=True):
    """One host's part of a run, with its `Member`'s amounts. `hosts` is the gang, by rank.

    `lost_on` are the hosts on which an earlier run of the job may still be executing. It may
    not look for a marker until `fence_delay` after this run was placed.
    """

    job: int
    run: int
    gpus: tuple[int, ...]
    hosts: tuple[str, ...]
    min_runtime: Millis
    grace: Millis
    order: Order = Order.RUN
    lease_term: Millis | None = None  # It must be gone this long after the host was last heard.
    idle: bool = False  # as the scheduler believes of this part
    gpu_part: Parts = WHOLE
    millicpus: Parts = 0
    memory_mib: MiB = 0
    devices: tuple[int, ...] = ()
    rendezvous: Rendezvous | None = None
    lost_on: tuple[str, ...] = ()
    fence_delay: Millis = 0


class LostRun(Frozen, frozen=True):
    """A run that the scheduler gave up on, with no word from its host that it has ended."""

    job: int
    run: int


class HealthAssignment(Frozen, frozen=True):
    """What the scheduler believes of a host's health, and what it wants done about it.

    `repairs` counts every repair ever ordered for the host. `repairing` is the command of the
    last, until its end is known. `avoided` are GPUs that something outside any run keeps busy.
    """

    condition: Condition = Condition.WELL
    repairs: int = 0
    repairing: str | None = None
    avoided: tuple[int, ...] = ()
    site_checks: tuple[int, ...] = ()  # as `HostChecked` last gave them


class Assignment(Frozen, frozen=True):
    """The runs that a host should hold as of a step. A run leaves it once its exit is known.

    `cluster` is the hash of the journal's first step. `joined` is the host as the scheduler
    knows it, and null if it has never joined or is lost. A host that was `given_back` to its
    provider can never join again. The agent reports each of `lost_runs` as vanished, once nothing
    of it is left on the host. `log` is the id of the log that holds the journal, and is another
    after a restore or a move.
    """

    cluster: str
    step: int
    joined: HostSpec | None
    runs: tuple[AssignedRun, ...]
    heartbeat_every: Millis
    health: Health = Health()
    usage: Usage = Usage()
    care: HealthAssignment = HealthAssignment()
    given_back: bool = False
    lost_runs: tuple[LostRun, ...] = ()
    log: str = ""


class Launch(Frozen, frozen=True):
    """What an agent needs to start a job. With no `environment`, it provides a plain one.

    `user` is the account of the job's owner.
    """

    user: str
    command: Command
    environment: dict[str, str] | None
    name: str = ""
    budget: str = ""
    time_limit: float | None = None
    array: int | None = None
    array_index: int | None = None
    site: JobSettings = JobSettings()
    access: dict[str, str] = field(default_factory=dict)  # the run's credential, as variables
    min_free_disk_mib: int = 0  # which its output is to leave on the host
