"""Reads Tenure's own journal into a history, through the same fold as the cluster."""

from contextlib import aclosing

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.transitions import apply
from tenure.schemas import decisions as d
from tenure.schemas.config.changes import BudgetChange, Verb, budget_name_after
from tenure.schemas.config.cluster import Budget, is_within
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import JobRequest, Outcome
from tenure.schemas.needs import Needs
from tenure.schemas.steps import Step
from tenure.schemas.units import Millis
from tenure.services.audit.chain import Chain
from tenure.services.importer.history import (
    NEVER_STARTED,
    STILL_RUNNING,
    ImportedHistory,
    PastRun,
    as_name,
)
from tenure.services.importer.options import ImportOptions
from tenure.services.simulator.wishes import Wishes

BUDGET_FIELDS = ("budget", "user")


async def read_journal(chain: Chain, choices: ImportOptions) -> ImportedHistory:
    reading = _Reading(choices)
    async with aclosing(chain):
        async for step, _, _ in chain:
            if choices.until is not None and step.time > choices.until:
                reading.history.end = choices.until
                break
            reading.fold(step)
    return reading.finish()


class _Reading:
    def __init__(self, choices: ImportOptions) -> None:
        self.history, self._cluster = ImportedHistory(), Cluster()
        self._fields, self._since = choices.budget_fields(BUDGET_FIELDS), choices.since or 0
        self._keeps_hosts = choices.keeps_hosts
        self._known: dict[Wishes, Wishes] = {}  # so that like jobs share one
        self._hosts: tuple[HostSpec, ...] = ()
        self._budgets: dict[str, Budget] = {}  # each that there ever was, as it last stood
        self._ran_in: list[str] = []  # the budget of each run of the history

    def fold(self, step: Step) -> None:
        self.history.end, hosts_changed = step.time, False
        for decision in step.decisions():
            if isinstance(decision, d.EndRun) and decision.outcome is not Outcome.LAUNCH_FAILED:
                self._add_run(self._cluster.jobs[decision.job], step.time)
            elif isinstance(decision, d.Finish) and step.time >= self._since:
                self._skip_if_unstarted(self._cluster.jobs[decision.job])
            apply(self._cluster, decision, step.time)
            if isinstance(decision, d.ChangeBudget) and decision.change.verb is Verb.MOVE:
                self._follow(decision.change)
            if isinstance(decision, d.Configure | d.ChangeBudget):
                self._budgets |= {
                    each.name: each for each in self._cluster.config_state.lasting.budgets
                }
            hosts_changed |= isinstance(decision, d.AddHost | d.LoseHost)
        if hosts_changed:
            self._note_hosts(step.time)

    def finish(self) -> ImportedHistory:
        for job in self._cluster.live.values():
            self._skip_if_unstarted(job)
            if job.run is not None:
                self._add_run(job, self.history.end)
            if job.runs:
                self.history.adjusted.add(STILL_RUNNING, f"job {job.id}")
        config = replace(self._cluster.config_state.lasting, budgets=self._budgets_in_use())
        self.history.cluster = ClusterFile(config, self._hosts)
        return self.history

    def _follow(self, move: BudgetChange) -> None:
        """As on the cluster, a budget takes its past along."""
        self._ran_in = [budget_name_after(name, move) for name in self._ran_in]
        pairs = zip(self.history.runs, self._ran_in, strict=True)
        self.history.runs[:] = [replace(r, budget=self._path(name, r.user)) for r, name in pairs]
        moved = (
            replace(each, name=budget_name_after(each.name, move))
            for each in self._budgets.values()
        )
        self._budgets = {each.name: each for each in moved}

    def _path(self, budget: str, user: str) -> str:
        return "/".join(budget if field == "budget" else user for field in self._fields)

    def _add_run(self, job: Job, end: Millis) -> None:
        if end <= self._since:
            return
        start, user = job.running.start, as_name(job.request.user)
        budget = self._path(job.budget, user)
        self._ran_in.append(job.budget)
        times, wishes = (job.submitted, start, end, end - start), self._wishes(job.request)
        run = PastRun(str(job.id), *times, job.gpus, budget, user, job.min_runtime, wishes)
        self.history.runs.append(replace(run, gpus_used=job.request.gpus))

    def _wishes(self, request: JobRequest) -> Wishes:
        """Hosts that the importer makes up have no pools, labels or devices to wish for."""
        needs = request.needs
        if not self._keeps_hosts:
            return Wishes(Needs(needs.gpu_part, needs.gpu_memory_mib), priority=request.priority)
        wishes = Wishes(needs, request.pools, request.priority)
        return self._known.setdefault(wishes, wishes)

    def _skip_if_unstarted(self, job: Job) -> None:
        if not job.runs:
            self.history.skipped.add(NEVER_STARTED, f"job {job.id}")

    def _note_hosts(self, now: Millis) -> None:
        """A simulation's hosts do not come and go. It gets the most that there were at once."""
        present = tuple(host.spec for host in self._cluster.hosts.values() if host.lost is None)
        if now <= self._since or _size(present) >= _size(self._hosts):
            self._hosts = present

    def _budgets_in_use(self) -> tuple[Budget, ...]:
        """Those of today, and any that has been removed since one of these jobs ran in it.

        None is closed, or the jobs that it had would be refused.
        """
        today = {budget.name: budget for budget in self._cluster.config_state.lasting.budgets}
        used = {run.budget for run in self.history.runs}
        removed = (
            budget
            for name, budget in self._budgets.items()
            if name not in today and any(is_within(each, name) for each in used)
        )
        return tuple(replace(each, closed=False) for each in (*today.values(), *removed))


def _size(hosts: tuple[HostSpec, ...]) -> tuple[int, int]:
    return sum(host.gpus for host in hosts), len(hosts)
