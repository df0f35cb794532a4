"""What an agent is told: the runs that its host should hold, and how to launch each one.

The agent changes its host to match, and repeats each report until the assignment reflects it.
"""

from enum import StrEnum

from msgspec import field

from tenure.schemas.config.cluster import JobSettings
from tenure.schemas.config.health import Health, Usage
from tenure.schemas.config.suspend import SuspendSettings
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Condition, HostSpec, Pairing
from tenure.schemas.jobs import Command, Milestones, Rendezvous, SuspendedImage
from tenure.schemas.quiet import Quiet
from tenure.schemas.roles import RolePart
from tenure.schemas.units import WHOLE, MiB, Millis, Parts

ImageId = tuple[int, int]  # the job, and the run that was dumped


class Order(StrEnum):
    """What an agent is to do with a run."""

    RUN = "run"
    PREEMPT = "preempt"  # Signal it once its process has had the whole minimum runtime.
    STOP = "stop"  # Signal it now.
    END_HANG = "end_hang"  # Save its stacks to its log, and kill it.


class AssignedRun(Frozen, frozen=True):
    """One host's part of a run, with the amounts of its `Member`. `hosts` is the gang, by rank.

    `lost_on` are the hosts on which an earlier run of the job may still be executing. That run may
    not start to poll for a fence marker until `fence_delay` after this one was placed.
    """

    job: int
    run: int
    gpus: tuple[int, ...]
    hosts: tuple[str, ...]
    min_runtime: Millis
    grace: Millis
    order: Order = Order.RUN
    lease_term: Millis | None = None  # It must end within this of the last contact.
    idle: bool = False  # whether the scheduler has this host's part as idle
    gpu_part: Parts = WHOLE
    millicpus: Parts = 0
    memory_mib: MiB = 0
    devices: tuple[int, ...] = ()
    rendezvous: Rendezvous | None = None
    lost_on: tuple[str, ...] = ()
    fence_delay: Millis = 0
    dump_time: Millis = 0  # These three are as in `Place`.
    always_suspends: bool = False
    image: SuspendedImage | None = None
    quiet: Quiet = Quiet()  # this host's report, as the scheduler has it
    stalled_on: tuple[str, ...] = ()  # the hosts of the gang that have reported a stall
    left: tuple[str, ...] = ()  # the hosts of the gang on which it has ended
    is_extended: bool = False  # If so, `extended_limit` replaces the time limit of its `Launch`.
    extended_limit: Millis | None = None
    roles: tuple[RolePart, ...] = ()
    milestones: Milestones = Milestones()  # this host's report, as the scheduler has it


class LostRun(Frozen, frozen=True):
    """A run that the scheduler gave up on, and whose host has not confirmed that it has ended."""

    job: int
    run: int


class AssignedCheck(Frozen, frozen=True):
    """An idle check whose result the scheduler waits for. The fields are those of `BeginCheck`."""

    number: int
    check: str
    command: str
    pairing: Pairing | None = None


class HealthAssignment(Frozen, frozen=True):
    """The scheduler's record of a host's health, and the repair that it has ordered.

    `repairs` counts every repair ever ordered for the host. `repairing` is the command of the
    latest, until its end is reported. `avoided` are GPUs that a process outside any run keeps busy.
    """

    condition: Condition = Condition.WELL
    repairs: int = 0
    repairing: str | None = None
    avoided: tuple[int, ...] = ()
    site_checks: tuple[int, ...] = ()  # as in the latest `HostChecked`
    checking: AssignedCheck | None = None


class Assignment(Frozen, frozen=True):
    """The runs that a host should hold as of a step. A run leaves it once its exit is recorded.

    `cluster` is the hash of the journal's first step. `joined` is the host as the scheduler knows
    it, or null if it has never joined or is lost. A host that was `given_back` to its provider can
    never join again. The agent reports each of `lost_runs` as vanished once none of its processes
    is left. `log` is the id of the log that holds the journal, which changes with a restore or a
    move.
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
    suspend: SuspendSettings = SuspendSettings()


class Launch(Frozen, frozen=True):
    """What an agent needs to start a job.

    `user` is the Unix account of the job's owner. With no `environment`, the agent provides a
    minimal one.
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
    access: dict[str, str] = field(default_factory=dict)  # its credential and secrets, as variables
    min_free_disk_mib: int = 0  # The run's output must leave this much free.
    quiet_after: Millis = 0  # No shorter pause in its progress is reported as unusual.
    min_uid: int = 0  # If set, a directory named `user`, which must be no system account here.
    keeps_files: bool = False  # whether it gets a folder for its results and its snapshot
    checks_commit: bool = False  # whether its code may have changed since it was last looked at
