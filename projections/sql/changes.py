"""Works out which rows of the projections a batch of steps changes, and writes them."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import asdict
from sqlalchemy import Table, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.accounting.entries import EntryRecorder, FirstWait, StepEntries
from tenure.projections.accounting.standings import StandingSample, samples_due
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

WAIT_DIGITS = 3  # Rounded so, a million waits have a few thousand values, each within 0.5%.


class Changes:
    """Applies steps to a cluster, and gathers the rows that they change until `clear`."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._open_runs = OpenRuns(cluster)
        self._recorder = EntryRecorder(cluster)
        self.clear()

    def clear(self) -> None:
        self.steps: list[Step] = []
        self.entries: list[StepEntries] = []
        self.standings: dict[int, list[StandingSample]] = {}  # by the step that made them due
        self._jobs: dict[int, Job] = {}  # The cluster may forget a job before it is written.
        self._runs: dict[tuple[int, int], RunSummary] = {}

    def fold(self, step: Step) -> None:
        decisions = list(step.decisions())
        if decisions and (samples := samples_due(self._cluster, until=step.time)):
            self.standings[step.number] = samples
        jobs, hosts = dict[int, Job](), set[str]()
        # Look after each decision, since a later one in the step may make the cluster forget a job.
        for decision in decisions:
            apply(self._cluster, decision, step.time)
            jobs.update((job.id, job) for job in self._jobs_changed_by(decision))
            if isinstance(decision, AboutHost):
                hosts.add(host_of(decision))
        runs = self._open_runs.fold(step)
        self.steps.append(step)
        self._runs.update(((run.job, run.run), run) for run in runs)
        self._jobs |= jobs
        self.entries.append(self._recorder.fold(step, jobs, hosts, runs))

    def _jobs_changed_by(self, decision: Decision) -> Iterable[Job]:
        if isinstance(decision, AboutJob):
            # A range of an array's tasks may include some that ended long ago.
            return filter(None, map(self._cluster.jobs.get, jobs_of(decision)))
        if isinstance(decision, ChangeBudget) and (to := decision.change.to):
            return (job for job in self._cluster.live.values() if is_within(job.budget, to))
        return ()

    async def write(self, transaction: AsyncConnection, old: Position, new: Position) -> None:
        """Move the tables from `old` to `new`. Another processor may have written some steps."""
        await upsert(transaction, tables.jobs, [rows.job_row(job) for job in self._jobs.values()])
        await upsert(transaction, tables.runs, [rows.run_row(run) for run in self._runs.values()])
        late = [part._asdict() for step in self.steps for part in late_output_in(step)]
        await upsert(transaction, tables.late_output, late)

        unwritten = [step for step in self.steps if step.number > old.step]
        decisions = [rows.decision_row(each) for step in unwritten for each in step.published()]
        await insert_all(transaction, tables.decisions, decisions)
        samples = (each for step in unwritten for each in self.standings.get(step.number, ()))
        await insert_all(transaction, tables.standings, [each._asdict() for each in samples])
        await write_entries(transaction, [each for each in self.entries if each.step > old.step])
        await transaction.execute(update(tables.position), asdict(new))


async def clear_projections(transaction: AsyncConnection, origin: str, last_step: int) -> None:
    """Empty the projections. `origin` stays, so the database still belongs to its cluster."""
    # Unlike DELETE, PostgreSQL's TRUNCATE reads no entries, so it gets past a damaged one.
    verb = "DELETE FROM" if transaction.dialect.name == "sqlite" else "TRUNCATE"
    for table in tables.PROJECTIONS:
        await transaction.exec_driver_sql(f'{verb} "{table.name}"')
    position = Position(origin=origin, cleared_at=last_step)
    await transaction.execute(update(tables.position), asdict(position))


async def write_entries(transaction: AsyncConnection, steps: Sequence[StepEntries]) -> None:
    """Add the accounting entries of steps that have not been written before."""
    added: dict[Table, list[Values]] = {}
    for entries in steps:
        for table, row in _entry_rows(entries):
            added.setdefault(table, []).append(row)
    for table, values in added.items():
        await insert_all(transaction, table, values)
    waits = {job: wait for entries in steps for job, wait in entries.waits.items()}
    await upsert(transaction, tables.waits, [_wait_row(*each) for each in waits.items()])


def _entry_rows(entries: StepEntries) -> Iterator[tuple[Table, Values]]:
    when = {"time": entries.time, "step": entries.step}
    for number, (owner, level) in enumerate(sorted(entries.opening.items())):
        levels = {name: getattr(level, name) for name in tables.LEVELS}
        midnight = when | {"time": entries.time - entries.time % DAY, "number": number}
        yield tables.openings, midnight | owner._asdict() | levels
    for number, (owner, change) in enumerate(sorted(entries.demand.items())):
        yield tables.shifts, when | {"number": number} | owner._asdict() | asdict(change)
    for pool, gpus in entries.supply.items():
        yield tables.supply, when | {"pool": pool} | gpus._asdict()
    for (pool, budget), share in entries.shares.items():
        yield tables.shares, when | {"pool": pool, "budget": budget, "share": share}
    for pool, prices in entries.prices.items():
        yield tables.prices, when | {"pool": pool} | prices._asdict()
    for number, (pool, end) in enumerate(entries.repairs):
        yield tables.repairs, when | {"number": number, "pool": pool, "ending": end.value}


def _wait_row(job: int, wait: FirstWait) -> Values:
    return wait.owner._asdict() | {
        "job": job,
        "classes": " ".join(classes_of(wait.gpus, wait.min_runtime)),
        "since": wait.since,
        "waited": wait.waited and round(wait.waited, WAIT_DIGITS - len(str(wait.waited))),
    }
