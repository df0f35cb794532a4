"""What a crowd of agents does to the launch delay on one real host, and what each agent costs.

    python -m tests.benchmarks.agents [--agents 100 1000] [--system kafka]

One cluster grows through these sizes. Each simulated host is in the real one's pool, holds a run,
and sends heartbeats and samples at the default rates. Delays are medians. CPU and memory are those
of `tenure up` while nothing is launched.
"""

import argparse
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import psutil

from tests.benchmarks.crowd import crowd
from tests.benchmarks.growth import SYSTEMS, percent_of_a_core, print_table, verdict, warm_cluster
from tests.benchmarks.speed import measures
from tests.benchmarks.speed.schedulers import GPUS, Tenure
from tests.support.live import pretend_config
from tests.support.waiting import wait_until

MOST_SLOWDOWN = 2
HEADINGS = (
    *("Agents", "Launch by command", "Launch by client", f"At most {MOST_SLOWDOWN}x"),
    *("Of a core", "CPU for each agent", "Memory for each agent"),
)


class Figures(NamedTuple):
    launch_by_command: float
    launch_by_client: float
    percent: float
    kilobytes: float


class RealHost(Tenure):
    """Its jobs take a whole host, and only the real one has no run."""

    def __init__(self, cluster):
        super().__init__(cluster, servers=())

    def submit_by_command(self, script):
        super().submit_by_command(script, gpus=GPUS)

    def launch(self, script):
        self.submit(script, GPUS)

    def is_idle(self):
        return not self._client.jobs(host="h-1")


def take(cluster, args):
    up = psutil.Process(cluster.up.process.pid)
    percent, kilobytes = percent_of_a_core([up], args.seconds), up.memory_info().rss / 1000
    for stamps in cluster.folder.glob("[ab][0-9]*"):
        stamps.unlink()
    delays = measures.launch(RealHost(cluster), lambda _: args.launches)
    return Figures(**delays, percent=percent, kilobytes=kilobytes)


def row(agents, figures, alone):
    delays = [(ms, ms / before) for ms, before in zip(figures[:2], alone[:2], strict=True)]
    cells = [f"{agents:,}", *(f"{ms:.1f} ms, {ratio:.2f}x" for ms, ratio in delays)]
    if not agents:
        return [*cells, "", f"{figures.percent:.1f}%", "", ""]
    return [
        *cells,
        verdict(all(ratio <= MOST_SLOWDOWN for _, ratio in delays)),
        f"{figures.percent:.1f}%",
        f"{10 * (figures.percent - alone.percent) / agents:.3f} ms a second",
        f"{(figures.kilobytes - alone.kilobytes) / agents:.0f} KB",
    ]


def measure(args):
    yield HEADINGS
    with warm_cluster(args.system, pretend_config()) as cluster, ExitStack() as crowds:
        yield row(0, alone := take(cluster, args), alone)
        for before, agents in zip([0, *args.agents], args.agents, strict=False):
            names = [f"simulated-{number}" for number in range(before, agents)]
            crowds.enter_context(crowd(cluster, names, args.seconds))
            yield row(agents, take(cluster, args), alone)
            wait_until(partial(_is_sampled, cluster, names[-1]), "the last agent's samples")


def _is_sampled(cluster, host):
    (job,) = cluster.client.jobs(host=host)
    return cluster.client.usage(job=job.id)[0].measured_gpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--system", choices=SYSTEMS, default="embedded")
    parser.add_argument("--launches", type=int, default=30, help="of each kind, at each size")
    parser.add_argument("--seconds", type=float, default=30, help="to start agents; to count CPU")
    args = parser.parse_args()
    if min(*args.agents, args.launches, args.seconds) <= 0:
        parser.error("every number must be above 0")
    args.agents = sorted(set(args.agents))
    print_table(measure(args))


if __name__ == "__main__":
    main()
