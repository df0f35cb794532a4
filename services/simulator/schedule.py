"""What happened in a simulation. Times are on the trace's own clock."""

from collections.abc import Sequence

import msgspec

from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Condition
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.jobs import Member, Outcome
from tenure.schemas.pools import Tier
from tenure.schemas.units import Millis
from tenure.services.simulator.trace import TraceJob


class Costs(Frozen, frozen=True):
    """The time that a preempted run takes to leave and to restart, and a grown host to join."""

    stop_delay: Millis = 0
    restart_cost: Millis = 0
    boot_delay: Millis = 0


class RunRecord(msgspec.Struct, gc=False):
    """One run. Until it is over, `end` and `outcome` say what it is heading for."""

    members: tuple[Member, ...]
    start: Millis
    works_from: Millis  # its start or, for a later run, the end of the restart
    end: Millis
    notice: Millis | None = None
    outcome: Outcome = Outcome.FINISHED
    reclaimed: bool = False  # A provider took one of its hosts back.

    @property
    def works_until(self) -> Millis:
        return self.end if self.notice is None else self.notice

    @property
    def work(self) -> Millis:
        return max(0, self.works_until - self.works_from)


class Promise(msgspec.Struct, gc=False):
    made: Millis
    start_by: Millis
    withdrawn: bool = False  # The job ran out of patience while this could still be kept.
    faulted: bool = False  # A fault ended it.

    @property
    def binds(self) -> bool:
        return not (self.withdrawn or self.faulted)


class JobRecord(msgspec.Struct, gc=False):
    """A job that was admitted. `ended` is when it finished or was withdrawn.

    `gpus` is the most that it could be granted, and `pool` its first choice.
    """

    row: TraceJob
    id: int
    gpus: float
    work_left: Millis
    runs: list[RunRecord] = []
    promises: list[Promise] = []
    ended: Millis | None = None
    pool: str = DEFAULT_POOL
    capped: str = ""  # how a cap first held it back

    def keeps_work_of(self, run: RunRecord) -> bool:
        return self.row.checkpoints or run.outcome is Outcome.FINISHED


class Outage(msgspec.Struct, gc=False):
    """One stay of a host out of service. Faults that overlap make one."""

    host: str
    start: Millis
    kind: Condition  # the worst so far
    repair: Millis  # the longest so far
    empty: Millis | None = None
    back: Millis | None = None


class Rental(msgspec.Struct, gc=False):
    """One host of a tier, from its grow to its shrink or the simulation's end."""

    host: str
    pool: str
    tier: Tier
    source: str  # the tier, as faults.csv names it
    asked: Millis
    until: Millis
    joined: Millis | None = None
    reclaimed: bool = False


class Refused(Frozen, frozen=True):
    job: str
    reason: str


class Schedule(Frozen, frozen=True):
    """Every job of the trace is in `jobs` or in `refused`, in order of submission."""

    jobs: list[JobRecord]
    refused: list[Refused]
    costs: Costs
    outages: Sequence[Outage] = ()
    rentals: Sequence[Rental] = ()
    why_stuck: str = ""  # what `tenure why` would say of the first such job

    @property
    def stuck(self) -> list[JobRecord]:
        """The jobs that were left when nothing could make progress any more."""
        return [job for job in self.jobs if job.ended is None]
