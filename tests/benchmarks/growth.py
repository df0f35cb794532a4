"""What the benchmarks of growth share: a cluster that has run a job, its CPU time, and a table."""

import io
import os
import signal
import tempfile
import time
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

import psutil

from tests.support.live import LiveCluster
from tests.support.servers import LocalKafka, LocalPostgres

SYSTEMS = ("embedded", "kafka")


@contextmanager
def warm_cluster(system, config=None):
    with ExitStack() as stack:
        enter, variables = stack.enter_context, {}
        if system == "kafka":
            variables["TENURE_KAFKA"] = enter(LocalKafka()).address
            variables["TENURE_DATABASE"] = enter(LocalPostgres()).address
        folder = Path(enter(tempfile.TemporaryDirectory(prefix="tenure-growth-")))
        cluster = enter(LiveCluster(folder, config, env=variables))
        cluster.tenure("run", "--", "true")
        yield cluster


def percent_of_a_core(processes, seconds):
    """Over the next so many seconds. What their children used and left counts too."""
    before, began = _cpu_seconds(processes), time.monotonic()
    time.sleep(seconds)
    return 100 * (_cpu_seconds(processes) - before) / (time.monotonic() - began)


def _cpu_seconds(processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def verdict(is_met):
    return "met" if is_met else "**missed**"


def print_table(table):
    """From a generator of the headings, and then of the rows as it measures them."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no cluster is left behind
    with redirect_stdout(io.StringIO()):  # A cluster ends by printing its log.
        headings, *rows = table
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
    print(f"\n{os.cpu_count()} CPUs, with a 5-minute load average of {os.getloadavg()[1]:.1f}.")
