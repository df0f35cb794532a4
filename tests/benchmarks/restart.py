"""What a restart costs as history grows, with snapshots and without, and what an audit costs.

    python -m tests.benchmarks.restart [STEPS...]

A job comes each minute, and runs for half of it. Times are this process's CPU seconds.
"""

import asyncio
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.schemas import events as e
from tenure.schemas.config import Config
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, JobRequest
from tenure.schemas.units import SECOND
from tenure.services.audit.chain import chain_of
from tenure.services.audit.verify import verify
from tenure.streams.embedded import EmbeddedLog
from tenure.streams.topics import Topic
from tests.support.journals import commit_steps
from tests.support.random_lab import RandomLab

STEPS_PER_COMMIT = 200


def steady_steps():
    lab = RandomLab(seed=0)
    lab.pending = [e.ConfigChanged(Config(), "admin"), e.HostJoined(HostSpec("h-1", 8, 2))]
    while True:
        yield lab.step(list)
        lab.now += 30 * SECOND
        exits = [e.RunExited(job, 1, "h-1", Ending.EXITED, 0) for job in lab.cluster.live]
        lab.pending = exits or [e.JobSubmitted(JobRequest(user="ada", gpus=8))]


async def restart(log, snapshots):
    replica = await Replica.restore(log, snapshots)
    await replica.catch_up(log)


async def cpu_seconds(work):
    start = time.process_time()
    await work
    return time.process_time() - start


async def measure(folder, sizes):
    log, snapshots, steps = await EmbeddedLog.open(folder / "log.db"), folder / "s", steady_steps()
    leader = await Replica.restore(log, snapshots)
    print("| Steps | Restart | Restart with no snapshot | Audit |\n|---|---|---|---|")
    for size in sizes:
        while leader.head.step < size:
            await commit_steps(log, list(islice(steps, STEPS_PER_COMMIT)))
            await leader.catch_up(log)
            await leader.keep_snapshot()
        works = (
            restart(log, snapshots),
            restart(log, None),
            verify(chain_of(log.read(Topic.JOURNAL))),
        )
        times = [f"{await cpu_seconds(work):.2f} s" for work in works]
        print(f"| {leader.head.step:,} | {' | '.join(times)} |", flush=True)
    await log.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(Path(scratch), [int(n) for n in sys.argv[1:]] or [25_000, 100_000]))
