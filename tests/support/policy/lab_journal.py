"""A simulated lab as a live cluster's journal, so that reports have weeks to show.

    python -m tests.support.policy.lab_journal HOME [--hosts 32] [--days 9]
    TENURE_HOME=HOME tenure up --pretend --config HOME/cluster.toml

The lab's last step is at about the present. The jobs that are left then only sleep. The budgets'
purposes and the GPUs' loads are made up.
"""

import argparse
import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random
from unittest.mock import patch

from msgspec.structs import replace
from sqlalchemy import select

from tenure.projections.accounting.entries import Owner
from tenure.projections.accounting.gpu_time import GpuTimeSlots, Grid
from tenure.projections.processors.journal import Processor
from tenure.projections.sql import tables
from tenure.projections.sql.database import Database, upsert
from tenure.schemas.config.reading import read_cluster_file
from tenure.schemas.events import JobSubmitted
from tenure.schemas.hosts import Condition
from tenure.schemas.jobs import Command
from tenure.schemas.steps import Intake, Step
from tenure.schemas.units import DAY, HOUR, MINUTE, NEVER, SECOND
from tenure.services.client.home import Home
from tenure.services.policy.core import POLICY_VERSION, decide
from tenure.services.simulator.engine import simulation
from tenure.services.simulator.faults import HostFault
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.workload import Lab, lab_trace, write_lab
from tenure.streams.embedded import EmbeddedLog
from tests.support.storage.journals import commit_steps, rechained

NAMES = ("ablation", "baseline", "distil", "eval", "finetune", "probe", "sweep", "train")
REPAIR = 3 * HOUR
PURPOSES = {
    "language": "Open language models",
    "language/pretrain": "The next base model",
    "language/eval": "Benchmarks for every checkpoint",
    "vision": "Models that read images and video",
    "vision/earth": "Crop maps from satellites",
    "robots": "Manipulation, trained in simulation",
    "science": "Assistants for research",
}


class _ReachedPresent(Exception):
    pass


class Recorder:
    """Stands between the simulator and the core, and sets the core's clock to Unix time."""

    def __init__(self, zero, until=NEVER):
        """`zero` is the Unix time of the trace's time 0. No step comes after `until`."""
        self._zero, self._until, self._steps, self._offsets = zero, until, [], count()

    @property
    def steps(self):
        return rechained(self._steps)

    def simulate(self, cluster_file, trace, costs, faults=()):
        """The schedule, unless `until` cut it off."""
        self._shift = self._zero + min([trace[0].submit, *(fault.start for fault in faults)])
        with patch.object(simulation, "decide", self._decide), suppress(_ReachedPresent):
            return simulation.simulate(cluster_file, trace, costs, faults=faults)

    def _decide(self, cluster, now, events):
        now += self._shift
        if now > self._until:
            raise _ReachedPresent
        events = [_runnable(event, cluster.last_job) for event in events]
        verdict = decide(cluster, now, events)
        answered = zip(events, verdict.answers, strict=False)
        intakes = tuple(Intake("simulated", next(self._offsets), *each) for each in answered)
        if intakes or verdict.cycle:
            self._steps.append(Step(0, "", 1, now, POLICY_VERSION, "", intakes, verdict.cycle))
        return verdict._replace(wake_at=verdict.wake_at and verdict.wake_at - self._shift)


def _runnable(event, number):
    if not isinstance(event, JobSubmitted):
        return event
    name = f"{NAMES[number % len(NAMES)]}-{number % 97}"
    command = Command(("sleep", "3600"), "/")
    return replace(event, request=replace(event.request, name=name, command=command))


def daily_faults(hosts, days):
    """About one a day, the last of them repaired before the present."""
    random, kinds = Random(1), (Condition.DEGRADED, Condition.DEGRADED, Condition.DEAD)
    return [
        HostFault(
            start + random.randrange(8 * HOUR),
            random.choice(hosts).name,
            random.choice(kinds),
            REPAIR,
        )
        for start in range(0, days * DAY, DAY)
    ]


async def _make_up_loads(database, now):
    """Each user keeps their GPUs about equally busy throughout."""
    jobs, runs, held = tables.jobs.c, tables.runs.c, defaultdict(lambda: GpuTimeSlots(Grid(0, now)))
    query = select(jobs.pool, jobs.budget, jobs.user, runs.start, runs.end, jobs.gpus)
    for *owner, start, end, gpus in await database.read(query.where(jobs.id == runs.job)):
        held[Owner(*owner)].add(start, end or now, gpus)
    rows = [
        owner._asdict() | {"hour": hour, "measured": int(time), "load": int(time) * percent}
        for owner, tally in held.items()
        for percent in [Random(owner.user).randrange(45, 98)]
        for hour, time in tally.slots.items()
    ]
    async with database.write("usage") as transaction:
        await upsert(transaction, tables.hourly_load, rows)


async def fill_home(home, lab):
    """Return the number of steps written."""
    home.path.mkdir(0o700, parents=True)
    write_lab(lab, home.path)
    cluster_file, now = read_cluster_file(home.path / "cluster.toml"), int(time.time() * SECOND)
    budgets = (replace(b, purpose=PURPOSES.get(b.name, "")) for b in cluster_file.config.budgets)
    config = replace(cluster_file.config, budgets=tuple(budgets))
    recorder = Recorder(now - lab.days * DAY, until=now)
    faults = daily_faults(cluster_file.hosts, lab.days)
    costs = Costs(stop_delay=MINUTE)
    recorder.simulate(replace(cluster_file, config=config), lab_trace(lab), costs, faults)
    log, database = await EmbeddedLog.open(home.log_file), await Database.open(home.database_file)
    try:
        await commit_steps(log, steps := recorder.steps)
        await Processor(log, database).handle([])
        await _make_up_loads(database, now)
    finally:
        await log.close()
        await database.close()
    return len(steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("home", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--hosts", type=int, default=32)
    parser.add_argument("--days", type=int, default=9)
    parser.add_argument("--load", type=float, default=1.2)
    args = parser.parse_args()
    written = asyncio.run(fill_home(Home(args.home), Lab(args.hosts, args.days, args.load)))
    print(f"wrote {written:,} steps to {args.home}")
