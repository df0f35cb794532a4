"""A job as the fold knows it: its terms, and its run or reservation if it has one."""

import msgspec

from tenure.schemas.config import ROOT
from tenure.schemas.decisions import Admit, Leave
from tenure.schemas.hosts import Order
from tenure.schemas.jobs import JobRequest, JobState, Member, Outcome
from tenure.schemas.units import Millis


class Run(msgspec.Struct, gc=False):
    number: int
    members: tuple[Member, ...]
    start: Millis
    protected_until: Millis
    order: Order = Order.RUN
    notice: Millis | None = None  # when it was first told to leave
    stopping_as: Outcome | None = None
    left: dict[str, Leave] = {}  # members that are gone, by host
    lease_term: Millis | None = None
    idle_on: tuple[str, ...] = ()
    demoted: bool = False
    blamed: bool = False

    @property
    def is_idle(self) -> bool:
        return all(host in self.idle_on or host in self.left for host in self.hosts)

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(member.host for member in self.members)


class Reservation(msgspec.Struct, gc=False):
    members: tuple[Member, ...]
    made: Millis
    start_by: Millis


class Job(msgspec.Struct, gc=False):
    id: int
    request: JobRequest
    budget: str
    min_runtime: Millis
    grace: Millis
    submitted: Millis
    queued_since: Millis
    width: int  # its GPUs, or 1 for the CPU of a job that has none
    reason: str  # of the last decision about it
    debug: bool = False  # small and short, and its first run has not ended
    state: JobState = JobState.QUEUED
    runs: int = 0
    run: Run | None = None
    reservation: Reservation | None = None
    lost_promise: str = ""  # why its last promise ended, until it starts
    deferred_until: Millis | None = None
    held: bool = False
    blamed_for: tuple[str, ...] = ()  # a host for each of its last runs, while each left one sick
    failed_launches: int = 0  # in a row
    exit_code: int | None = None
    ended: Millis | None = None

    @property
    def turn(self) -> tuple[str, str]:
        """Whose turn it uses: its owner's in its budget or, if unallocated, in the whole pool."""
        return self.budget if self.min_runtime else ROOT, self.request.user

    @property
    def rank(self) -> tuple[int, Millis, int]:
        """Its place among its owner's jobs. Lower goes first."""
        return -self.request.priority, self.queued_since, self.id

    @property
    def running(self) -> Run:
        """The run of a job that is known to have one."""
        assert self.run is not None
        return self.run

    @property
    def promise(self) -> Reservation:
        """The reservation of a job that is known to have one."""
        assert self.reservation is not None
        return self.reservation

    @property
    def alarm(self) -> Millis | None:
        """When its deferral ends, or its run reaches the time limit."""
        if self.run is None:
            return self.deferred_until
        limit = self.request.time_limit
        return None if limit is None else self.run.start + limit

    def gone_by(self, now: Millis) -> Millis:
        """The earliest time by which its run can be made to be gone."""
        run = self.running
        if run.notice is not None:
            return max(now, run.notice + self.grace)
        return max(now, run.protected_until) + self.grace


def admitted(admit: Admit, now: Millis) -> Job:
    return Job(
        id=admit.job,
        request=admit.request,
        budget=admit.budget,
        min_runtime=admit.min_runtime,
        grace=admit.grace,
        submitted=now,
        queued_since=now,
        width=admit.request.gpus or 1,
        reason=admit.reason,
        debug=admit.debug,
    )
