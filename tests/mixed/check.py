"""Takes one seed's mixed lab through the real journal, SQL processor, snapshots and audit."""

import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
from sqlalchemy import select

from tenure.projections.processors.journal import Processor
from tenure.projections.replica import Replica
from tenure.projections.snapshots import Snapshots
from tenure.projections.sql import tables
from tenure.projections.sql.database import Database
from tenure.projections.state.snapshot_state import SnapshotState, cluster_from, snapshot_state_of
from tenure.services.audit.chain import chain_of
from tenure.services.audit.verify import verify
from tenure.services.policy.explain.explainer import Explainer
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.topics import Topic
from tests.support.policy.mixed_lab import MixedLab
from tests.support.storage.journals import commit_steps

STEPS = 120
STEPS_PER_SNAPSHOT = 25
JOBS_EXPLAINED = 3


def through_a_snapshot(cluster):
    return cluster_from(
        msgspec.json.decode(msgspec.json.encode(snapshot_state_of(cluster)), type=SnapshotState)
    )


def steps_with_restarts(lab, count):
    """The lab restarts from snapshots. The audit never does, and must reach the same decisions."""
    steps = []
    for step in lab.steps(count):
        steps.append(step)
        if step.number % STEPS_PER_SNAPSHOT == 0:
            lab.cluster = through_a_snapshot(lab.cluster)
            explainer, jobs = Explainer(lab.cluster, step.time), list(lab.cluster.live.values())
            assert all(explainer.why(job).reason for job in jobs[-JOBS_EXPLAINED:])
    return steps


async def write_snapshot(log, folder):
    await (replica := Replica(log.id)).catch_up(log)
    await Snapshots(folder).write(replica.snapshot())


async def check_seed(seed, count=STEPS):
    lab = MixedLab(seed)
    steps = steps_with_restarts(lab, count)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.push_async_callback((log := await EmbeddedLog.open(folder / "log.db")).close)
        stack.push_async_callback((database := await Database.open(folder / "tenure.db")).close)
        await commit_steps(log, steps[: count // 2])
        await Processor(log, database).handle_once([])
        await write_snapshot(log, folder)
        await commit_steps(log, steps[count // 2 :])
        await Processor(log, database, snapshots=folder).handle_once([])
        report = await verify(chain_of(log.read(Topic.JOURNAL)))
        assert report.decided_again == len(steps)
        states = dict(await database.read(select(tables.jobs.c.id, tables.jobs.c.state)))
    assert states.keys() == set(range(1, lab.cluster.last_job + 1))
    assert all(states[id] == job.state for id, job in lab.cluster.jobs.items())
    return steps
