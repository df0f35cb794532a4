"""What happened in a simulation, and its files runs.csv and promises.csv.

Times are on the trace's own clock.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import msgspec

from tenure.schemas.config.pools import Tier
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import DEFAULT_POOL, Condition
from tenure.schemas.jobs import Member, Outcome
from tenure.schemas.units import Millis
from tenure.services.simulator.trace import KeepsWork, TraceJob, time_cell

_NEEDS_QUOTES = re.compile(r'[",\r\n]')


class Costs(Frozen, frozen=True):
    """The time that a preempted run takes to leave and to restart, and a grown host to join.

    A run that is suspended takes `dump_time` and `restore_time` in place of the first two.
    """

    stop_delay: Millis = 0
    restart_cost: Millis = 0
    boot_delay: Millis = 0
    dump_time: Millis = 0
    restore_time: Millis = 0


class ScheduledRun(msgspec.Struct, gc=False):
    """One run. Until it has ended, `end` and `outcome` are what is expected."""

    members: tuple[Member, ...]
    start: Millis
    works_from: Millis  # its start or, for a later run, the end of the restart
    end: Millis
    notice: Millis | None = None
    outcome: Outcome = Outcome.FINISHED
    reclaimed: bool = False  # A provider took one of its hosts back.
    may_suspend: bool = False
    was_restored: bool = False
    lost: Millis = 0  # the running time before `works_until` that was thrown away

    @property
    def is_suspended(self) -> bool:
        return self.may_suspend and self.outcome is Outcome.PREEMPTED

    def time_to_leave(self, costs: Costs) -> Millis:
        return costs.dump_time if self.may_suspend else costs.stop_delay

    @property
    def works_until(self) -> Millis:
        return self.end if self.notice is None else self.notice

    @property
    def work(self) -> Millis:
        return max(0, self.works_until - self.works_from)

    @property
    def work_kept(self) -> Millis:
        return max(0, self.work - self.lost)

    def lose_all(self) -> None:
        """Its restart is lost as well. The core counts so too, as it cannot tell that from work."""
        self.lost = self.works_until - self.start


class Promise(msgspec.Struct, gc=False):
    made: Millis
    start_by: Millis
    withdrawn: bool = False  # The job was withdrawn while this could still be kept.
    faulted: bool = False  # A fault ended it.

    @property
    def is_binding(self) -> bool:
        return not (self.withdrawn or self.faulted)


class ScheduledJob(msgspec.Struct, gc=False):
    """A job that was admitted. `ended` is when it finished, was withdrawn or was held.

    `gpus` is the most that it could be granted, and `pool` its first choice.
    """

    row: TraceJob
    id: int
    gpus: float
    work_left: Millis
    runs: list[ScheduledRun] = []
    promises: list[Promise] = []
    ended: Millis | None = None
    pool: str = DEFAULT_POOL
    capped: str = ""  # the reason, if a cap ever held it back
    is_held: bool = False  # for losing its work; its owner never releases it

    @property
    def is_suspended(self) -> bool:
        return bool(self.runs) and self.runs[-1].is_suspended

    def start_run(
        self,
        members: tuple[Member, ...],
        start: Millis,
        costs: Costs,
        *,
        may_suspend: bool = False,
        restores: bool = False,
    ) -> ScheduledRun:
        if restores:
            works_from = start + costs.restore_time
        else:
            works_from = start + (costs.restart_cost if self.runs else 0)
            self._lose_dumped_work(self.runs)
        end = works_from + self.work_left
        run = ScheduledRun(members, start, works_from, end)
        run.may_suspend, run.was_restored = may_suspend, restores
        self.runs.append(run)
        return run

    def end_run(self) -> Millis:
        """Take the work that the last run kept off what is left to do, and return it."""
        run, keeps_work = self.runs[-1], self.row.keeps_work
        if run.outcome is not Outcome.FINISHED and not run.is_suspended:
            if keeps_work is KeepsWork.PERIODICALLY:
                run.lost = run.work % self.row.save_every
            elif not keeps_work.has_checkpoints:
                run.lose_all()
                self._lose_dumped_work(self.runs[:-1])
        self.work_left = max(0, self.work_left - run.work_kept)
        return run.work_kept

    def _lose_dumped_work(self, runs: list[ScheduledRun]) -> None:
        """A dump is restored at most once, so all that it held goes with it."""
        for run in takewhile(lambda run: run.is_suspended, reversed(runs)):
            self.work_left += run.work_kept
            run.lose_all()


class HostOutage(msgspec.Struct, gc=False):
    """One period in which a host is out of service. Overlapping faults make one outage."""

    host: str
    start: Millis
    kind: Condition  # the worst so far
    repair: Millis  # the longest so far
    empty: Millis | None = None
    back: Millis | None = None


class Rental(msgspec.Struct, gc=False):
    """One host of a tier, from its grow to its shrink or to the simulation's end."""

    host: str
    pool: str
    tier: Tier
    source: str  # the tier, as faults.csv names it
    asked: Millis
    until: Millis
    joined: Millis | None = None
    reclaimed: bool = False


class RefusedJob(Frozen, frozen=True):
    job: str
    reason: str


class Schedule(Frozen, frozen=True):
    """Every job of the trace is in `jobs` or in `refused`, in order of submission."""

    jobs: list[ScheduledJob]
    refused: list[RefusedJob]
    costs: Costs
    outages: Sequence[HostOutage] = ()
    rentals: Sequence[Rental] = ()
    why_stuck: str = ""  # what `tenure why` would say of the first stuck job

    @property
    def stuck(self) -> list[ScheduledJob]:
        """The jobs that were left when nothing could make progress any more."""
        return [job for job in self.jobs if job.ended is None]


def write_schedule(schedule: Schedule, folder: Path) -> None:
    _write(folder / "runs.csv", _run_lines(schedule))
    _write(folder / "promises.csv", _promise_lines(schedule))


def _write(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(lines)


def _run_lines(schedule: Schedule) -> Iterator[str]:
    yield "job,run,host,gpus,start,notice,end,outcome\n"
    for job in schedule.jobs:
        name = _cell(job.row.name)
        for number, run in enumerate(job.runs, 1):
            is_lost = run.outcome is Outcome.LOST
            notice = "" if run.notice is None or is_lost else time_cell(run.notice)
            rest = f"{time_cell(run.start)},{notice},{time_cell(run.end)},{run.outcome}\n"
            for member in run.members:
                yield f"{name},{number},{member.host},{' '.join(map(str, member.gpus))},{rest}"


def _promise_lines(schedule: Schedule) -> Iterator[str]:
    yield "job,made,start_by\n"
    for job in schedule.jobs:
        for promise in job.promises:
            if promise.is_binding:
                times = f"{time_cell(promise.made)},{time_cell(promise.start_by)}"
                yield f"{_cell(job.row.name)},{times}\n"


def _cell(text: str) -> str:
    # The csv module of Python 3.11 would leave a lone carriage return unquoted.
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
