"""What the cycle would find for a job if its turn came now."""

from enum import Enum, auto
from typing import NamedTuple

from tenure.projections.folds.jobs import Job
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy import caps, lane
from tenure.services.policy.claims import Claims
from tenure.services.policy.placement.layouts import fits_ready_hosts
from tenure.services.policy.placement.search import Search, find_room
from tenure.services.policy.placement.terms import Spot
from tenure.services.policy.plan import review_after
from tenure.services.policy.rights import kind_of, patience_left
from tenure.services.policy.view import View


class Way(Enum):
    ROOM = auto()  # free or spare slots, or the debug lane
    CLAIM = auto()  # budgeted runs would have to go
    NO_PROMISE_LEFT = auto()  # the same, but too many promises are out
    NO_RIGHT = auto()
    IDLE_ONLY = auto()  # it preempts nothing, and nothing is idle
    HOSTS_OUT = auto()
    CAPPED = auto()


class Prospect(NamedTuple):
    way: Way
    spot: Spot | None = None
    takeable: float = 0  # with no right to enough: the slots of the runs that it may take


class Prospects:
    """Jobs that are alike share one answer, so a long queue costs few searches."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._claims = Claims(view)
        self._found: dict[object, Prospect] = {}

    def of(self, job: Job) -> Prospect:
        in_lane = job.debug and lane.find_bar(self.view, job) is None
        key = kind_of(self.view, job), job.min_runtime, job.grace, in_lane, job.request.user
        if key not in self._found:
            self._found[key] = self._find(job, in_lane)
        return self._found[key]

    def start_of(self, job: Job) -> int:
        """When it could start, as far as can be told now."""
        if job.reservation:
            return job.reservation.start_by
        way, spot, _ = self.of(job)
        if spot is None or way is Way.NO_PROMISE_LEFT:
            return NEVER
        if way is Way.CLAIM:
            return max(spot.ready, self.claims_at(job) + self.view.policy.grace)
        return spot.ready

    def claims_at(self, job: Job) -> Millis:
        """A job that has to be patient claims at the first review after that."""
        view = self.view
        left = patience_left(view, job)
        return review_after(view.policy, view.now + left - 1) if left else view.now

    def _find(self, job: Job, in_lane: bool) -> Prospect:
        view, claims = self.view, self._claims
        if caps.find_bar(view.cluster, job, view.now):
            return Prospect(Way.CAPPED)
        if not fits_ready_hosts(view.pool, job):
            return Prospect(Way.HOSTS_OUT)
        if not job.min_runtime or not view.account_of(job).due.rate:
            spot = Search(view, job).free()
            return Prospect(Way.ROOM if spot else Way.IDLE_ONLY, spot)
        if spot := claims.find_in_lane(job) if in_lane else find_room(view, job):
            return Prospect(Way.ROOM, spot)
        if spot := claims.find(job):
            return Prospect(Way.CLAIM, spot)
        if not claims.may_promise(job) and (spot := claims.find_among(job, claims.running)):
            return Prospect(Way.NO_PROMISE_LEFT, spot)
        victims = claims.all_victims(job).values()
        return Prospect(Way.NO_RIGHT, takeable=sum(victim.size for victim in victims))
