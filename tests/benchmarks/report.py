"""How long a report on a month with a million jobs takes, and how long it holds the event loop.

    python -m tests.benchmarks.report [--jobs 1000000] [--database URL]

Each job is submitted, starts and ends in steps of its own, which is the most that it can add.
"""

import argparse
import asyncio
import resource
import tempfile
import time
from pathlib import Path
from random import Random

from tenure.projections.accounting.entries import (
    DemandChange,
    FirstWait,
    GpuCount,
    Owner,
    StepEntries,
)
from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.sql.changes import write_entries
from tenure.projections.sql.database import Database
from tenure.projections.sql.reports import Reporter
from tenure.schemas.http.reports import Grouping
from tenure.schemas.units import DAY, HOUR, MINUTE, WHOLE

START, MONTH = 20_000 * DAY, 30 * DAY
OWNERS = [Owner("default", f"team{n // 10}", f"user{n}") for n in range(150)]
JOBS_AT_ONCE = 2000


def entries_of(job, submitted, dice):
    owner, waited = dice.choice(OWNERS), int(dice.expovariate(1 / HOUR))
    ended = submitted + waited + int(dice.expovariate(1 / (40 * MINUTE)))
    waits = {job: FirstWait(owner, 1, HOUR, submitted, waited)}
    for number, (when, change) in enumerate(
        (
            (submitted, DemandChange(asked=WHOLE)),
            (submitted + waited, DemandChange(held=WHOLE)),
            (ended, DemandChange(-WHOLE, -WHOLE, runs=1)),
        )
    ):
        yield StepEntries(3 * job + number, when, {}, {owner: change}, {}, {}, waits, [], {})


async def fill(database, jobs):
    dice, shares = Random(1), {owner[:2]: 1 / 15 for owner in OWNERS}
    entries = [StepEntries(0, START, {}, {}, {"default": GpuCount(1024, 1024)}, shares, {}, [], {})]
    for job in range(1, jobs + 1):
        entries += entries_of(job, START + MONTH * job // jobs, dice)
        if job % JOBS_AT_ONCE == 0 or job == jobs:
            async with database.write("projections") as transaction:
                await write_entries(transaction, sorted(entries, key=lambda each: each.time))
            entries = []


async def measure(database, query):
    began, longest = time.monotonic(), 0.0
    report = asyncio.create_task(Reporter(database, query).report({}))
    while not report.done():
        before = time.monotonic()
        await asyncio.sleep(0.01)
        longest = max(longest, time.monotonic() - before - 0.01)
    print(
        f"{report.result().total.runs:,} runs by {query.by}: {time.monotonic() - began:.1f} s, "
        f"the loop held for at most {longest * 1000:.0f} ms, "
        f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB"
    )


async def main(jobs, url):
    database = await Database.open(url)
    try:
        await fill(database, jobs)
        for days, by in ((7, Grouping.BUDGET), (30, Grouping.BUDGET), (30, Grouping.USER)):
            await measure(database, ReportQuery(START, START + days * DAY, by=by, interval=HOUR))
    finally:
        await database.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--database", help="an empty one (default: a temporary SQLite file)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(args.jobs, args.database or Path(folder) / "tenure.db"))
