"""What the cycle would find for a job if its turn came now."""

from enum import Enum, auto
from typing import NamedTuple

from tenure.projections.state.jobs import Job
from tenure.schemas.units import NEVER, Millis, Parts
from tenure.services.policy import caps
from tenure.services.policy.placement.layouts import fits_ready_hosts
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import find_room
from tenure.services.policy.plan import next_full_pass
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.candidates import Candidates
from tenure.services.policy.preemption.eligibility import equivalence_class, preemption_delay_left
from tenure.services.policy.queue import debug_lane


class Feasibility(Enum):
    HAS_ROOM = auto()  # on free or spare slots, or through the debug lane
    MUST_PREEMPT = auto()  # Budgeted runs would have to go, and it may preempt them.
    NO_RESERVATION_LEFT = auto()  # The same, but the pool has all the reservations that it may.
    TOO_FEW_ELIGIBLE = auto()  # The runs that it may preempt do not make room for it.
    IDLE_ONLY = auto()  # It may preempt nothing, and nothing is idle.
    HOSTS_OUT = auto()  # It would not fit even if every ready host were empty.
    CAPPED = auto()  # With a placement, it may preempt for room under the cap.


class DryRunResult(NamedTuple):
    feasibility: Feasibility
    placement: Placement | None = None
    eligible: Parts = 0  # of the runs that it may preempt, if those are too few


class DryRun:
    """Jobs that are alike share one answer, so a long queue costs few searches."""

    def __init__(self, snapshot: PoolSnapshot) -> None:
        self.snapshot = snapshot
        self._candidates = Candidates(snapshot)
        self._found: dict[object, DryRunResult] = {}

    def of(self, job: Job) -> DryRunResult:
        in_debug_lane = job.debug and debug_lane.why_blocked(self.snapshot, job) is None
        terms = job.min_runtime, self.snapshot.shortest_stay_of(job), job.request.user
        key = self.class_of(job), terms, in_debug_lane
        if key not in self._found:
            self._found[key] = self._find(job, in_debug_lane)
        return self._found[key]

    def class_of(self, job: Job) -> tuple[object, ...]:
        snapshot = self.snapshot
        is_first = job.id in caps.first_in_line(snapshot.cluster, snapshot.now).values()
        return *equivalence_class(snapshot, job), job.debug, job.request.priority, is_first

    def start_of(self, job: Job) -> int:
        """When it could start, as far as can be told now."""
        if job.reservation:
            return job.reservation.start_by
        feasibility, placement, _ = self.of(job)
        if placement is None or feasibility is Feasibility.NO_RESERVATION_LEFT:
            return NEVER
        if feasibility in (Feasibility.MUST_PREEMPT, Feasibility.CAPPED):
            return max(placement.ready, self.may_preempt_at(job) + self.snapshot.policy.grace)
        return placement.ready

    def may_preempt_at(self, job: Job) -> Millis:
        """Now, or else at the first full pass after its preemption delay."""
        snapshot = self.snapshot
        left = preemption_delay_left(snapshot, job)
        return next_full_pass(snapshot.policy, snapshot.now + left - 1) if left else snapshot.now

    def _find(self, job: Job, in_debug_lane: bool) -> DryRunResult:
        snapshot, candidates = self.snapshot, self._candidates
        if caps.why_out_of_hours(snapshot.cluster, job, snapshot.now):
            return DryRunResult(Feasibility.CAPPED)
        fits = fits_ready_hosts(snapshot.pool, job)
        if caps.gpus_lacking(snapshot.cluster, job) and (fits or snapshot.pool.config.tiers):
            placement = candidates.find_in_debug_lane(job) if in_debug_lane else None
            if not placement and snapshot.may_preempt(job):
                placement = candidates.find_under_caps(job)
            return DryRunResult(Feasibility.CAPPED, placement)
        if not fits:
            return DryRunResult(Feasibility.HOSTS_OUT)
        if not snapshot.may_preempt(job):
            room = find_room(snapshot, job)
            return DryRunResult(Feasibility.HAS_ROOM if room else Feasibility.IDLE_ONLY, room)
        room = candidates.find_in_debug_lane(job) if in_debug_lane else find_room(snapshot, job)
        if room:
            return DryRunResult(Feasibility.HAS_ROOM, room)
        if placement := candidates.find(job):
            return DryRunResult(Feasibility.MUST_PREEMPT, placement)
        is_at_limit = not candidates.may_reserve(job)
        if is_at_limit and (placement := candidates.find_among(job, candidates.running)):
            return DryRunResult(Feasibility.NO_RESERVATION_LEFT, placement)
        eligible = sum(run.parts for run in candidates.all_eligible(job).values())
        return DryRunResult(Feasibility.TOO_FEW_ELIGIBLE, None, eligible)
