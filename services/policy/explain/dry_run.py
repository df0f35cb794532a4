"""What the cycle would find for a job if its turn came now."""

from enum import Enum, auto
from typing import NamedTuple

from tenure.projections.state.jobs import Job
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy.placement.layouts import fits_ready_hosts
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search, find_room
from tenure.services.policy.plan import next_full_pass
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.candidates import Candidates
from tenure.services.policy.preemption.eligibility import equivalence_class, preemption_delay_left
from tenure.services.policy.queue import caps, debug_lane


class Feasibility(Enum):
    ROOM = auto()  # free or spare slots, or the debug lane
    CLAIM = auto()  # budgeted runs would have to go
    NO_PROMISE_LEFT = auto()  # the same, but too many promises are out
    NO_RIGHT = auto()
    IDLE_ONLY = auto()  # it preempts nothing, and nothing is idle
    HOSTS_OUT = auto()
    CAPPED = auto()


class DryRunResult(NamedTuple):
    way: Feasibility
    spot: Placement | None = None
    takeable: float = 0  # with no right to enough: the slots of the runs that it may take


class DryRun:
    """Jobs that are alike share one answer, so a long queue costs few searches."""

    def __init__(self, view: PoolSnapshot) -> None:
        self.view = view
        self._claims = Candidates(view)
        self._found: dict[object, DryRunResult] = {}

    def of(self, job: Job) -> DryRunResult:
        in_lane = job.debug and debug_lane.why_blocked(self.view, job) is None
        key = (
            equivalence_class(self.view, job),
            job.min_runtime,
            job.grace,
            in_lane,
            job.request.user,
        )
        if key not in self._found:
            self._found[key] = self._find(job, in_lane)
        return self._found[key]

    def start_of(self, job: Job) -> int:
        """When it could start, as far as can be told now."""
        if job.reservation:
            return job.reservation.start_by
        way, spot, _ = self.of(job)
        if spot is None or way is Feasibility.NO_PROMISE_LEFT:
            return NEVER
        if way is Feasibility.CLAIM:
            return max(spot.ready, self.claims_at(job) + self.view.policy.grace)
        return spot.ready

    def claims_at(self, job: Job) -> Millis:
        """A job that has to be patient claims at the first review after that."""
        view = self.view
        left = preemption_delay_left(view, job)
        return next_full_pass(view.policy, view.now + left - 1) if left else view.now

    def _find(self, job: Job, in_lane: bool) -> DryRunResult:
        view, claims = self.view, self._claims
        if caps.why_blocked(view.cluster, job, view.now):
            return DryRunResult(Feasibility.CAPPED)
        if not fits_ready_hosts(view.pool, job):
            return DryRunResult(Feasibility.HOSTS_OUT)
        if not job.min_runtime or not view.account_of(job).due.rate:
            spot = Search(view, job).free()
            return DryRunResult(Feasibility.ROOM if spot else Feasibility.IDLE_ONLY, spot)
        if spot := claims.find_in_lane(job) if in_lane else find_room(view, job):
            return DryRunResult(Feasibility.ROOM, spot)
        if spot := claims.find(job):
            return DryRunResult(Feasibility.CLAIM, spot)
        if not claims.may_promise(job) and (spot := claims.find_among(job, claims.running)):
            return DryRunResult(Feasibility.NO_PROMISE_LEFT, spot)
        victims = claims.all_victims(job).values()
        return DryRunResult(Feasibility.NO_RIGHT, takeable=sum(victim.size for victim in victims))
