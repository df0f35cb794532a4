"""In a lab with parts of GPUs, gates, holds, tiers and moves, reports say what the fold did."""

from collections import Counter
from itertools import pairwise

import pytest

from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.processors.journal import Processor
from tenure.projections.sql.changes import Changes
from tenure.projections.sql.reports import Reporter
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.snapshot_state import cluster_from, snapshot_state_of
from tenure.projections.state.transitions import apply_step
from tenure.schemas.http.reports import Grouping
from tenure.schemas.units import DAY, HOUR
from tests.support.policy.varied_lab import VariedLab
from tests.support.storage.journals import commit_steps


@pytest.fixture(scope="module")
def steps():
    lab = VariedLab(seed=3)
    lab.now += -lab.now % DAY - 2 * HOUR  # so that the period begins after an opening
    return list(lab.steps(500))


def levels_in(cluster):
    """GPUs by what is counted, and the row that it is counted in."""
    levels = Counter()
    for job in cluster.live.values():
        for row in (job.pool, job.request.user, job.budget.partition("/")[0]) if job.run else ():
            levels["held", row] += job.gpus
            levels["unallocated", row] += 0 if job.min_runtime else job.gpus
    for name, host in cluster.hosts.items():
        levels["owned", host.spec.pool] += host.spec.gpus
        if host.ready or cluster.running_on(name):
            levels["healthy", host.spec.pool] += host.spec.gpus
    return levels


async def test_gpu_time_is_the_folds_own(steps, open_log, either_database):
    await commit_steps(log := await open_log(), steps)
    await Processor(log, either_database).handle([])
    since, until = steps[0].time + 3 * HOUR + 12_345, steps[-20].time
    cluster, expected = Cluster(), Counter()
    for step, following in pairwise(steps):
        apply_step(cluster, step)
        hours = max(0, min(following.time, until) - max(step.time, since)) / HOUR
        expected.update({key: gpus * hours for key, gpus in levels_in(cluster).items()})

    found, totals = Counter(), []
    for by in Grouping:
        report = await Reporter(either_database, ReportQuery(since, until, by=by)).report({})
        totals.append(report.total)
        kinds = ("held", "unallocated", *(("owned", "healthy") if by is Grouping.POOL else ()))
        for row in (row for row in report.rows if "/" not in row.name):
            found.update({(kind, row.name): getattr(row, f"{kind}_gpu_hours") for kind in kinds})
        owed = sum(row.owed_gpu_hours for row in report.rows if "/" not in row.name)
        assert owed == pytest.approx(report.total.owed_gpu_hours, abs=0.01)
    assert dict(+found) == pytest.approx(dict(+expected), abs=0.001)
    assert totals[0] == totals[1] == totals[2]
    assert 0 < totals[0].occupancy <= 1 and 0 < totals[0].availability < 1


def entries_of(cluster, steps):
    changes = Changes(cluster)
    for step in steps:
        changes.fold(step)
    return changes.entries


def test_a_start_from_any_snapshot_makes_the_same_entries(steps):
    whole, cluster, resumed = entries_of(Cluster(), steps), Cluster(), []
    for first in range(0, len(steps), 7):
        cluster = cluster_from(snapshot_state_of(cluster))
        resumed += entries_of(cluster, steps[first : first + 7])
    assert resumed == whole
    assert all(any(getattr(each, part) for each in whole) for part in whole[0]._fields)
