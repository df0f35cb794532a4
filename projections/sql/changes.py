"""What a series of steps changes in the projections, and the statements that write it."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import asdict
from sqlalchemy import Table, delete, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.accounting.entries import EntryRecorder, FirstWait, StepEntries
from tenure.projections.accounting.gpu_time import Demand
from tenure.projections.accounting.waits import classes_of
from tenure.projections.runs import OpenRuns, RunSummary, late_output_in
from tenure.projections.sql import rows, tables
from tenure.projections.sql.database import insert_all, upsert
from tenure.projections.sql.position import Position
from tenure.projections.sql.rows import Values
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.transitions import apply
from tenure.schemas.config.cluster import is_within
from tenure.schemas.decisions import AboutHost, AboutJob, ChangeBudget, Decision, host_of, jobs_of
from tenure.schemas.steps import Step
from tenure.schemas.units import DAY


class Changes:
    def __init__(self, cluster: Cluster, chronicle: EntryRecorder) -> None:
        self.steps: list[Step] = []
        self._cluster = cluster
        self._chronicle = chronicle
        self.pages: list[StepEntries] = []
        self._jobs: dict[int, Job] = {}  # held here, as the cluster may forget one meanwhile
        self._runs: dict[tuple[int, int], RunSummary] = {}
        self._hosts: set[str] = set()

    def fold(self, step: Step, open_runs: OpenRuns) -> None:
        """Apply the step to the cluster, and note what it changes."""
        jobs, hosts = dict[int, Job](), set[str]()
        # After each decision, since a later one in the same step may make the cluster forget a job.
        for decision in step.decisions():
            apply(self._cluster, decision, step.time)
            jobs.update((job.id, job) for job in self._jobs_changed_by(decision))
            if isinstance(decision, AboutHost):
                hosts.add(host_of(decision))
        runs = open_runs.fold(step)
        self.steps.append(step)
        self._runs.update(((story.job, story.run), story) for story in runs)
        self._jobs |= jobs
        self._hosts |= hosts
        self.pages.append(self._chronicle.fold(step, jobs, hosts, runs))

    def _jobs_changed_by(self, decision: Decision) -> Iterable[Job]:
        if isinstance(decision, AboutJob):
            # A range of an array's tasks may include some that ended long ago.
            return filter(None, map(self._cluster.jobs.get, jobs_of(decision)))
        if isinstance(decision, ChangeBudget) and (to := decision.change.to):
            return (job for job in self._cluster.live.values() if is_within(job.budget, to))
        return ()

    async def write(self, transaction: AsyncConnection, old: Position, new: Position) -> None:
        """Take the tables from `old`, which is just before these steps or among them, to `new`."""
        cluster = self._cluster
        hosts = (
            self._hosts | cluster.unhealthy_or_draining
        )  # One becomes drained with no decision about it.
        await upsert(transaction, tables.jobs, [rows.job_row(job) for job in self._jobs.values()])
        await upsert(transaction, tables.runs, [rows.run_row(run) for run in self._runs.values()])
        late = [part._asdict() for step in self.steps for part in late_output_in(step)]
        await upsert(transaction, tables.late_output, late)
        known = [rows.host_row(cluster, name) for name in hosts if name in cluster.hosts]
        await upsert(transaction, tables.hosts, known)
        for name in hosts - cluster.hosts.keys():
            await transaction.execute(delete(tables.hosts).where(tables.hosts.c.name == name))

        unwritten = (step for step in self.steps if step.number > old.step)
        decisions = [rows.decision_row(each) for step in unwritten for each in step.published()]
        await insert_all(transaction, tables.decisions, decisions)
        await write_entries(transaction, [page for page in self.pages if page.step > old.step])

        # Time alone changes every budget's figures.
        budgets = [
            row
            for pool in cluster.pools.values()
            for row in rows.budget_rows(cluster, pool, new.time)
        ]
        await transaction.execute(delete(tables.budgets))
        await insert_all(transaction, tables.budgets, budgets)
        await transaction.execute(update(tables.position), asdict(new))


async def clear_projections(transaction: AsyncConnection, origin: str) -> None:
    """Go back to before the first step. The database still belongs to its cluster."""
    # Unlike DELETE, PostgreSQL's TRUNCATE reads no page, so it gets past a damaged one.
    verb = "DELETE FROM" if transaction.dialect.name == "sqlite" else "TRUNCATE"
    for table in tables.PROJECTIONS:
        await transaction.exec_driver_sql(f'{verb} "{table.name}"')
    await transaction.execute(update(tables.position), asdict(Position(origin=origin)))


# MERGED: Writes the chronicle's pages to their tables.

WAIT_DIGITS = 3  # So a million waits are a few thousand values, each within 0.5%.


async def write_entries(transaction: AsyncConnection, pages: Sequence[StepEntries]) -> None:
    """None of them may have been written before."""
    added: dict[Table, list[Values]] = {}
    for page in pages:
        for table, row in _entry_rows(page):
            added.setdefault(table, []).append(row)
    for table, values in added.items():
        await insert_all(transaction, table, values)
    waits = {job: wait for page in pages for job, wait in page.waits.items()}
    await upsert(transaction, tables.waits, [_wait_row(*each) for each in waits.items()])


def _entry_rows(page: StepEntries) -> Iterator[tuple[Table, Values]]:
    when = {"time": page.time, "step": page.step}
    for number, (owner, level) in enumerate(sorted(page.opening.items())):
        levels = {name: getattr(level, name) for name in Demand._fields}
        midnight = {"time": page.time - page.time % DAY, "step": page.step, "number": number}
        yield tables.openings, midnight | owner._asdict() | levels
    for number, (owner, shift) in enumerate(sorted(page.shifts.items())):
        yield tables.shifts, when | {"number": number} | owner._asdict() | asdict(shift)
    for pool, gpus in page.supply.items():
        yield tables.supply, when | {"pool": pool} | gpus._asdict()
    for (pool, budget), share in page.shares.items():
        yield tables.shares, when | {"pool": pool, "budget": budget, "share": share}
    for number, (pool, end) in enumerate(page.repairs):
        yield tables.repairs, when | {"number": number, "pool": pool, "ending": end.value}


def _wait_row(job: int, wait: FirstWait) -> Values:
    return wait.owner._asdict() | {
        "job": job,
        "classes": " ".join(classes_of(wait.gpus, wait.min_runtime)),
        "since": wait.since,
        "waited": wait.waited and round(wait.waited, WAIT_DIGITS - len(str(wait.waited))),
    }
