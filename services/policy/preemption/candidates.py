"""Finds a placement for a job by preempting budgeted runs.

It gathers the runs that the job may preempt, from the budget furthest over its share down, and
hands them to the placement search, which picks the victims among them.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import tee

from msgspec.structs import replace

from tenure.projections.state.jobs import Job, width_of
from tenure.schemas import causes as c
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.needs import Needs
from tenure.schemas.roles import JobRole
from tenure.schemas.units import WHOLE
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import hosts_taken_for, is_gang
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption import cap_victims
from tenure.services.policy.preemption.eligibility import (
    Eligibility,
    Runs,
    is_open_to_debug_jobs,
    is_spared,
)
from tenure.services.policy.preemption.moves import Moves

RunsOf = Callable[[str], Runs]  # those runs of a budget that are to be considered
GroundOf = Callable[[Job], c.PreemptionGround | None]


class Candidates:
    """A pool's candidates for preemption. It caches them, so make a new one after each decision."""

    def __init__(self, snapshot: PoolSnapshot) -> None:
        self.snapshot = snapshot
        self._unprotected: dict[str, Runs] = {}
        self._moves = Moves(snapshot)

    def find(self, job: Job) -> Placement | None:
        """It counts on runs that are still protected only if the job may have a reservation."""
        return self.find_among(job, self.running if self.may_reserve(job) else self.unprotected)

    def find_among(
        self, job: Job, runs_of: RunsOf, allowed: Runs | None = None
    ) -> Placement | None:
        """`allowed` are runs that it is already known to be allowed to preempt."""
        eligibility = Eligibility(self.snapshot, job)
        with_protected = runs_of == self.running
        for_cpu_roles = self._grounds_for_cpu_roles(job, with_protected)
        known = {**(allowed or {}), **self._cpu_runs(job, with_protected)}
        known |= self._in_this_pool(for_cpu_roles)

        def cause(run: Job) -> c.PreemptionGround | None:
            return for_cpu_roles.get(run.id) or eligibility.cause(run)

        def among(considered: RunsOf) -> Placement | None:
            by_budget, again = tee(self._eligible(eligibility, considered))
            if found := _search(Search(self.snapshot, job), by_budget, known):
                return self._with_grounds(job, found, cause)
            eligible = known | {id: run for runs in again for id, run in runs.items()}
            found = self._moves.find(job, eligible)
            return found and self._with_grounds(
                job, found, lambda run: cause(run) if run.id in eligible else c.Moved()
            )

        if not eligibility.may_claim_starvation:
            return among(runs_of)
        # Only a search that counts on protected runs can tell that nothing else would do.
        found = among(lambda budget: {} if eligibility.is_last_resort(budget) else runs_of(budget))
        return found or (among(runs_of) if with_protected else None)

    def find_under_caps(self, job: Job) -> Placement | None:
        """For a job that needs room under a cap on GPUs. It prefers those victims' GPUs."""
        may_wait = self.may_reserve(job)
        if (victims := cap_victims.by_eligibility(self.snapshot, job, may_wait)) is None:
            return None
        runs = self._in_this_pool(victims)
        found = Search(self.snapshot, job).preempting(runs)
        found = found or self.find_among(job, self.running if may_wait else self.unprotected, runs)
        return found and cap_victims.added_to(self.snapshot, job, found, victims)

    def find_again(self, job: Job, allowed: Collection[int]) -> Placement | None:
        """It preempts only these runs, whether for their GPUs or for their room under a cap."""
        if (victims := cap_victims.among(self.snapshot, job, allowed)) is None:
            return None
        found = Search(self.snapshot, job).preempting(self._in_this_pool(allowed))
        return found and cap_victims.added_to(self.snapshot, job, found, victims)

    def find_in_debug_lane(self, job: Job) -> Placement | None:
        """A debug job may preempt any unprotected run but a gang, whatever the standings."""
        if (victims := cap_victims.for_debug_job(self.snapshot, job)) is None:
            return None
        search, runs = Search(self.snapshot, job, in_debug_lane=True), self._in_this_pool(victims)
        if not victims and (room := search.free() or search.spare()):
            return room
        found = search.preempting(runs) if victims else None
        found = found or _search(
            search, map(self._open_to_debug_jobs, self._highest_standing_first), runs
        )
        found = found and self._with_grounds(job, found, lambda _: c.PreemptorInDebugLane())
        return found and cap_victims.added_to(self.snapshot, job, found, victims)

    def all_eligible(self, job: Job) -> Runs:
        by_budget = self._eligible(Eligibility(self.snapshot, job), self.running)
        return {id: run for runs in by_budget for id, run in runs.items()}

    def may_reserve(self, job: Job) -> bool:
        """A reservation may hold GPUs for hours while standings move on, so only a few are made.

        A gang does not count those of wider gangs, which would shut it out for days.
        """
        pool, waiting = self.snapshot.pool, self._waiting_for_protection
        if not is_gang(pool, job.shape):
            return len(waiting) < tuning.MAX_RESERVATIONS
        gangs = [
            other for other in waiting if other.parts <= job.parts and is_gang(pool, other.shape)
        ]
        return len(gangs) < tuning.MAX_GANG_RESERVATIONS

    def running(self, budget: str) -> Runs:
        return self.snapshot.pool.running[budget]

    def unprotected(self, budget: str) -> Runs:
        if (found := self._unprotected.get(budget)) is None:
            now, runs = self.snapshot.now, self.running(budget).items()
            found = {id: job for id, job in runs if job.running.protected_until <= now}
            self._unprotected[budget] = found
        return found

    def _open_to_debug_jobs(self, budget: str) -> Runs:
        runs = self.unprotected(budget).items()
        return {id: run for id, run in runs if is_open_to_debug_jobs(self.snapshot, run)}

    def _in_this_pool(self, ids: Iterable[int]) -> Runs:
        runs = map(self.snapshot.cluster.jobs.__getitem__, ids)
        return {run.id: run for run in runs if run.pool == self.snapshot.pool.name}

    def _cpu_runs(self, job: Job, with_protected: bool) -> Runs:
        """The runs with no GPU on hosts that the job would take whole.

        Their standings are of CPU time, and cannot be compared with the job's. So it may preempt
        any of them that is not spared, once it is unprotected.
        """
        return {
            id: run.job
            for slots in hosts_taken_for(self.snapshot.pool, job)
            for id, run in slots.twin.running.items()
            if not run.job.request.gpus
            if with_protected or run.job.running.protected_until <= self.snapshot.now
            if not is_spared(self.snapshot.of(self.snapshot.pool.twin), run.job)
        }

    def _grounds_for_cpu_roles(
        self, job: Job, with_protected: bool
    ) -> dict[int, c.PreemptionGround | None]:
        """A job with GPUs wins the CPUs of its roles that have none as a CPU job of that size."""
        cpus = sum(width_of(role) for role in job.request.roles if not role.gpus)
        if not (cpus and job.request.gpus):
            return {}
        twin = Candidates(self.snapshot.of(self.snapshot.pool.twin))
        as_one = job.as_role(JobRole("", needs=Needs(millicpus=cpus * WHOLE)))
        eligibility = Eligibility(twin.snapshot, as_one)
        found = twin._eligible(eligibility, twin.running if with_protected else twin.unprotected)
        return {id: eligibility.cause(run) for runs in found for id, run in runs.items()}

    def _with_grounds(self, job: Job, placement: Placement, cause: GroundOf) -> Placement:
        runs = self.snapshot.in_way_of(job, placement.members, placement.victims)
        causes = ((run.id, cause(run)) for run in runs if not run.yields)
        return replace(placement, grounds={id: each for id, each in causes if each})

    def _eligible(self, eligibility: Eligibility, runs_of: RunsOf) -> Iterator[Runs]:
        """The runs that the job may preempt, one budget at a time.

        After many budgets in a row that are under their share and yield nothing, only the job's
        own is still asked. Those over their share are all asked, as their ancestors decide.
        """
        own, misses, accounts = eligibility.job.budget, 0, self.snapshot.pool.ledger.accounts
        for budget in self._highest_standing_first:
            if (misses < tuning.BUDGETS_ASKED or budget == own) and runs_of(budget):
                victims = eligibility.victims(budget, runs_of(budget))
                if victims and budget != own:
                    misses = 0
                elif self.snapshot.standing(accounts[budget]) < 1:
                    misses += 1
                if victims:
                    yield victims

    @cached_property
    def _highest_standing_first(self) -> list[str]:
        pool, standing = self.snapshot.pool, self.snapshot.standing
        budgets = (name for name, runs in pool.running.items() if runs and name != ROOT)
        return sorted(budgets, key=lambda name: (-standing(pool.ledger.accounts[name]), name))

    @cached_property
    def _waiting_for_protection(self) -> list[Job]:
        pool = self.snapshot.pool
        waiting = (each.job for each in pool.reservation_statuses() if each.victims)
        return [job for job in waiting if job.id in pool.reserved]


def _search(search: Search, by_budget: Iterator[Runs], allowed: Runs) -> Placement | None:
    """In a large pool the first few budgets are usually enough. If not, it doubles the runs."""
    runs, slots = dict(allowed), 0
    enough = max(tuning.SLOTS_IN_FIRST_SEARCH, 2 * search.job.width)
    for more in by_budget:
        if slots > enough:
            if placement := search.preempting(runs):
                return placement
            enough = 2 * slots
        runs.update(more)
        slots += sum([run.width for run in more.values()])
    return search.preempting(runs) if runs else None
