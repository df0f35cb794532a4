"""What happened in a simulation. Times are on the trace's own clock."""

from collections.abc import Sequence

import msgspec

from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Condition
from tenure.schemas.jobs import Member, Outcome
from tenure.schemas.units import Millis
from tenure.services.simulator.trace import TraceJob


class Costs(Frozen, frozen=True):
    """What a preemption costs: the time to leave, and the time to pick the work up again."""

    stop_delay: Millis = 0
    restart_cost: Millis = 0


class RunRecord(msgspec.Struct, gc=False):
    """One run. Until it is over, `end` and `outcome` say what it is heading for."""

    members: tuple[Member, ...]
    start: Millis
    works_from: Millis  # its start or, for a later run, the end of the restart
    end: Millis
    notice: Millis | None = None
    outcome: Outcome = Outcome.FINISHED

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
    """A job that was admitted. `ended` is when it finished or was withdrawn."""

    row: TraceJob
    id: int
    gpus: float
    work_left: Millis
    runs: list[RunRecord] = []
    promises: list[Promise] = []
    ended: Millis | None = None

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


class Refused(Frozen, frozen=True):
    job: str
    reason: str


class Schedule(Frozen, frozen=True):
    """Every job of the trace is in `jobs` or in `refused`, in order of submission."""

    jobs: list[JobRecord]
    refused: list[Refused]
    costs: Costs
    outages: Sequence[Outage] = ()

    @property
    def stuck(self) -> list[JobRecord]:
        """The jobs that were left when nothing could make progress any more."""
        return [job for job in self.jobs if job.ended is None]
