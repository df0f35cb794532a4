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
    clean_name,
)
from tenure.services.importer.options import ImportOptions
from tenure.services.simulator.trace import options_in_columns

BUDGET_FIELDS = ("budget", "user")


async def read_journal(chain: Chain, options: ImportOptions) -> ImportedHistory:
    reader = _JournalReader(options)
    async with aclosing(chain):
        async for step, _, _ in chain:
            if options.until is not None and step.time > options.until:
                reader.history.end = options.until
                break
            reader.fold(step)
    return reader.finish()


class _JournalReader:
    def __init__(self, options: ImportOptions) -> None:
        self.history, self._cluster = ImportedHistory(), Cluster()
        self._fields, self._since = options.budget_fields(BUDGET_FIELDS), options.since or 0
        self._keeps_hosts = options.keeps_hosts
        self._known: dict[JobRequest, JobRequest] = {}  # Equal requests share one object.
        self._hosts: tuple[HostSpec, ...] = ()
        self._budgets: dict[str, Budget] = {}  # every budget so far, with its last settings
        self._run_budgets: list[str] = []  # the cluster's budget for each of `history.runs`

    def fold(self, step: Step) -> None:
        self.history.end, hosts_changed = step.time, False
        for decision in step.decisions():
            if isinstance(decision, d.EndRun) and decision.outcome is not Outcome.LAUNCH_FAILED:
                self._add_run(self._cluster.jobs[decision.job], step.time)
            elif isinstance(decision, d.Finish) and step.time >= self._since:
                self._skip_if_unstarted(self._cluster.jobs[decision.job])
            apply(self._cluster, decision, step.time)
            if isinstance(decision, d.ChangeBudget) and decision.change.verb is Verb.MOVE:
                self._rename_budgets(decision.change)
            if isinstance(decision, d.Configure | d.ChangeBudget):
                self._budgets |= self._current_budgets()
            hosts_changed |= isinstance(decision, d.AddHost | d.LoseHost)
        if hosts_changed:
            self._record_hosts(step.time)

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

    def _rename_budgets(self, move: BudgetChange) -> None:
        """A budget that moves takes its past runs along, as it does on the cluster."""
        self._run_budgets = [budget_name_after(name, move) for name in self._run_budgets]
        pairs = zip(self.history.runs, self._run_budgets, strict=True)
        self.history.runs[:] = [replace(r, budget=self._path(name, r.user)) for r, name in pairs]
        moved = (replace(b, name=budget_name_after(b.name, move)) for b in self._budgets.values())
        self._budgets = {each.name: each for each in moved}

    def _path(self, budget: str, user: str) -> str:
        return "/".join(budget if field == "budget" else user for field in self._fields)

    def _add_run(self, job: Job, end: Millis) -> None:
        if end <= self._since:
            return
        start, user = job.running.start, clean_name(job.request.user)
        budget = self._path(job.budget, user)
        self._run_budgets.append(job.budget)
        times, options = (job.submitted, start, end, end - start), self._job_options(job.request)
        run = PastRun(str(job.id), *times, job.gpus, budget, user, job.min_runtime, options)
        self.history.runs.append(replace(run, gpus_used=job.request.gpus))

    def _job_options(self, request: JobRequest) -> JobRequest:
        """On hosts that the importer proposes, there are no pools, labels or devices to ask for."""
        needs = request.needs
        if not self._keeps_hosts:
            needs = Needs(needs.gpu_part, needs.gpu_memory_mib)
            request = replace(request, needs=needs, pools=(), roles=())
        options = options_in_columns(request)
        return self._known.setdefault(options, options)

    def _skip_if_unstarted(self, job: Job) -> None:
        if not job.runs:
            self.history.skipped.add(NEVER_STARTED, f"job {job.id}")

    def _record_hosts(self, now: Millis) -> None:
        """A simulation's hosts are fixed, so keep the largest set that was present at once."""
        present = tuple(host.spec for host in self._cluster.hosts.values() if host.lost is None)
        if now <= self._since or _size(present) >= _size(self._hosts):
            self._hosts = present

    def _current_budgets(self) -> dict[str, Budget]:
        return {budget.name: budget for budget in self._cluster.config_state.lasting.budgets}

    def _budgets_in_use(self) -> tuple[Budget, ...]:
        """The current budgets, and each removed one in which an imported job ran.

        All are open, since the simulation would refuse the jobs of a closed one.
        """
        current = self._current_budgets()
        used = {run.budget for run in self.history.runs}
        removed = (
            budget
            for name, budget in self._budgets.items()
            if name not in current and any(is_within(each, name) for each in used)
        )
        return tuple(replace(each, closed=False) for each in (*current.values(), *removed))


def _size(hosts: tuple[HostSpec, ...]) -> tuple[int, int]:
    return sum(host.gpus for host in hosts), len(hosts)
