"""Whether a restart and the decision service's memory grow with the number of ended jobs.

    python -m tests.benchmarks.restart [--jobs 100000 1000000] [--keep DIR]

Each home has a past of that many jobs, all at one pace. A million take over a quarter of an hour
to make, so `--keep` leaves the homes in a folder, and uses those that it finds there. The homes
take turns, each start follows a `kill -9`, and figures are medians.
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from tenure.schemas.config.reading import read_cluster_file
from tenure.services.client.home import Home
from tests.benchmarks.growth import print_table, verdict
from tests.benchmarks.history import project, write_journal
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

CONFIG = pretend_config(hosts=16)
MOST_GROWTH = 1.2  # Below it, noise cannot be told from growth.


class Figures(NamedTuple):
    ready: float
    first_job: float
    cpu: float
    memory: float
    decision_memory: float


TITLES = Figures(
    ready="`tenure up` to `ready`, s",
    first_job="To the first job's start, s",
    cpu="Its CPU time until that job has ended, s",
    memory="Its peak memory, MB",
    decision_memory="Peak memory of `tenure serve decision`, MB",
)


def prepare(folder, jobs):
    cluster, built = LiveCluster(folder, CONFIG), folder / "built"
    home = Home(cluster.home)
    if not built.exists():
        print(f"making a past of {jobs:,} jobs in {folder}", file=sys.stderr)
        shutil.rmtree(cluster.home, ignore_errors=True)
        asyncio.run(write_journal(home, read_cluster_file(cluster.config_file), jobs))
        built.touch()
    asyncio.run(project(home))


def restart(folder):
    with closing(LiveCluster(folder, CONFIG)) as cluster:
        began = time.time()
        cluster.start()
        ready = time.time() - began
        job = cluster.client.submit(["date", "+%s.%N"], gpus=1)
        job.wait()
        first_job = float(job.output()) - began
        up = cluster.up.process.pid
        cpu, memory = sum(psutil.Process(up).cpu_times()[:2]), _peak_megabytes(up)
        cluster.kill()
        decision = cluster.spawn("serve", "decision")
        wait_until(lambda: "leading" in decision.output, "the decision service to lead")
        return Figures(ready, first_job, cpu, memory, _peak_megabytes(decision.process.pid))


def _peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure(folder, sizes, rounds):
    yield "Ended jobs", *(f"{jobs:,}" for jobs in sizes), "Ratio", f"At most {MOST_GROWTH}x"
    for jobs in sizes:
        prepare(folder / str(jobs), jobs)
    taken = [[restart(folder / str(jobs)) for jobs in sizes] for _ in range(rounds)]
    for field, title in enumerate(TITLES):
        few, many = (median(turn[size][field] for turn in taken) for size in (0, 1))
        is_flat = many / few <= MOST_GROWTH
        yield title, f"{few:.2f}", f"{many:.2f}", f"{many / few:.2f}x", verdict(is_flat)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    args = parser.parse_args()
    if min(*args.jobs, args.rounds) <= 0:
        parser.error("every number must be above 0")
    with tempfile.TemporaryDirectory(prefix="tenure-restart-") as scratch:
        print_table(measure((args.keep or Path(scratch)).absolute(), args.jobs, args.rounds))


if __name__ == "__main__":
    main()
