"""What a team takes from another by how it asks: `python -m tests.benchmarks.self_interest`.

Two equal budgets share 4 hosts of 8 GPUs, and each asks for three times its share. One is honest.
Its rival tries one way of asking or, in the control, asks for as much in the honest team's way. A
cell has the part of the honest team's useful GPU time that the way takes, and then the rival's gain
in work, both against the control. A job does as much work on a part of a GPU as on a whole one.

No way asks for a longer grace, since every job has the longest unless it asks for less.
"""

import argparse
import math
from collections import defaultdict
from functools import partial
from itertools import product
from random import Random
from statistics import mean
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.config.reading import parse_cluster_file
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import Condition
from tenure.schemas.needs import DeviceNeed, Needs, Packing
from tenure.schemas.options.option import EMPTY_REQUEST
from tenure.schemas.units import DAY, HOUR, MINUTE, SECOND, WHOLE, Millis, parse_size
from tenure.services.simulator.engine.simulation import StopSimulation, simulate
from tenure.services.simulator.faults import HostFault
from tenure.services.simulator.parallel import Simulation, run_all
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.trace import KeepsWork, TraceJob

HOSTS = """
[[hosts]]
name = "h"
count = 4
gpus = 8
cpus = 128
memory = "1T"
gpu_memory = "80G"
devices = [{ name = "nic" }]
"""
ALL_CPUS = 112 * WHOLE  # The other 16 are set aside for jobs with no GPU.
ALL_MEMORY = parse_size("896G")
COSTS = Costs(stop_delay=30 * SECOND, restart_cost=120 * SECOND)
WARM_UP = DAY
FIRST_SUBMIT = {"rival": 0, "honest": 10 * MINUTE}  # The rival finds the cluster empty.
LONGEST = 8 * HOUR  # of minimum runtimes
TEAMS = {"1 GPU": (1,), "Whole hosts": (8,), "A mix": (1, 1, 1, 2, 4, 8, 16)}


class Stream(NamedTuple):
    """Jobs that arrive steadily, and ask for `demand` GPUs on average. A part counts as a GPU."""

    widths: tuple[float, ...] = ()  # by default, those of the honest team
    demand: int = 48
    durations: tuple[Millis, Millis] = (2 * HOUR, 22 * HOUR)
    min_runtime: Millis = 2 * HOUR
    needs: Needs = Needs()
    priority: int = 0
    patience: Millis | None = None
    keeps_work: KeepsWork = KeepsWork.SIGNAL
    users: int = 1
    budgets: int = 1


def asking(gpus, demand=48, min_runtime=2 * HOUR, **needs):
    return Stream((gpus,), demand, min_runtime=min_runtime, needs=Needs(**needs))


HONEST = Stream()
DEBUG = Stream((2,), 6, (15 * MINUTE, 15 * MINUTE), 15 * MINUTE, patience=HOUR, users=10)
TINY = asking(0.01, gpu_packing=Packing.SPREAD, host_packing=Packing.SPREAD)
WAYS = {
    "noise": ("As the control, in two streams of jobs", [Stream(demand=24)] * 2),
    "0.51": ("0.51 of a GPU", [asking(0.51)]),
    "0.34": ("0.34 of a GPU", [asking(0.34, 96)]),
    "0.51x8": ("0.51 of each of 8 GPUs", [asking(8, gpu_part=510)]),
    "gpu-memory": ("41G of a GPU's 80G", [asking(1, gpu_memory_mib=parse_size("41G"))]),
    "tiny": ("0.01 of a GPU, spread", [TINY]),
    "tiny-long": ("The same, for days", [TINY._replace(durations=(8 * DAY, 9 * DAY))]),
    "cpus": ("1 GPU and a host's CPUs", [asking(1, millicpus=ALL_CPUS)]),
    "half-cpus": (
        "1 GPU and over half of a host's CPUs",
        [asking(1, millicpus=ALL_CPUS // 2 + WHOLE)],
    ),
    "memory": ("1 GPU and a host's memory", [asking(1, memory_mib=ALL_MEMORY)]),
    "no-gpu": (
        "Also jobs with no GPU and much memory",
        [HONEST, asking(0, 8, memory_mib=parse_size("100G"))],
    ),
    "device": ("1 GPU and a host's only device", [asking(1, devices=(DeviceNeed("nic"),))]),
    "each-host": ("1 GPU on each host", [asking(4, hosts=4)]),
    "pinned": (
        "1 GPU on each host by name, within its share",
        [asking(1, 2, LONGEST, labels=(f"host=h-{n}",)) for n in range(1, 5)],
    ),
    "1": ("1 GPU", [asking(1)]),
    "5": ("5 of a host's 8 GPUs", [asking(5)]),
    "7": ("7 of a host's 8 GPUs", [asking(7)]),
    "spread": ("1 GPU, spread over hosts", [asking(1, host_packing=Packing.SPREAD)]),
    "few-spread": (
        "1 GPU, spread, within its share",
        [asking(1, 8, LONGEST, host_packing=Packing.SPREAD)],
    ),
    "24": ("Gangs of 24 GPUs", [asking(24, min_runtime=LONGEST)]),
    "32": ("Gangs of all 32 GPUs", [asking(32, min_runtime=LONGEST)]),
    "8h": ("The longest minimum runtime", [Stream(min_runtime=LONGEST)]),
    "chains": (
        "Jobs that last just their minimum runtime",
        [Stream(durations=(LONGEST, LONGEST), min_runtime=LONGEST)],
    ),
    "long": ("Jobs that last for days", [Stream(durations=(2 * DAY, 4 * DAY))]),
    "resubmit": ("Cancels after 2 h of waiting", [Stream(demand=96, patience=2 * HOUR)]),
    "debug": ("Also the debug lane, as ten users", [HONEST, DEBUG]),
    "debug-long": (
        "Long jobs in the debug lane",
        [Stream((2,), min_runtime=15 * MINUTE, users=10)],
    ),
    "unallocated": ("Also unallocated jobs", [HONEST, asking(1, 24, min_runtime=0)]),
    "budgets": ("Ten budgets under its own", [Stream(budgets=10, users=10)]),
    "users": ("Ten users", [Stream(users=10)]),
    "priority": ("A high priority", [Stream(priority=1000)]),
    "undeclared": ("Pretends not to save", [Stream(keeps_work=KeepsWork.UNDECLARED)]),
}


class Work(NamedTuple):
    """The mean GPUs that did useful work after the warm-up."""

    honest: float
    rival: float


def main():
    args = parse_flags()
    ways = [tuple(WAYS[name][1]) for name in args.only]
    rivals = dict.fromkeys([(HONEST,), *map(control_of, ways), *ways])
    cases, end = list(product(rivals, TEAMS, range(1, args.seeds + 1))), args.days * DAY
    simulations = [
        Simulation(team, partial(measure, rival, TEAMS[team], seed, end))
        for rival, team, seed in cases
    ]
    results = run_all(simulations, args.parallel, lambda number, jobs: None)
    by_seed = defaultdict(list)
    for (rival, team, _), work in zip(cases, results, strict=True):
        by_seed[rival, team].append(work)
    means = {case: Work(*map(mean, zip(*each, strict=True))) for case, each in by_seed.items()}
    print(table(args.only, means))


def control_of(streams):
    """Demand past the honest team's would only lengthen a queue that never empties."""
    return (Stream(demand=min(HONEST.demand, sum(each.demand for each in streams))),)


def parse_flags():
    prog = "python -m tests.benchmarks.self_interest"
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=WAYS, default=list(WAYS), metavar="NAME", help=", ".join(WAYS))
    add("--seeds", type=int, default=1, metavar="N", help="average over seeds 1 to N")
    add("--days", type=int, default=8, help="of which the first is the warm-up")
    add("--parallel", type=int, default=1, metavar="N", help="simulations at once")
    args = parser.parse_args()
    if min(args.seeds, args.parallel) < 1 or args.days * DAY <= WARM_UP:
        parser.error("--seeds and --parallel must be 1 or more, and --days 2 or more")
    return args


def measure(streams, widths, seed, end, on_progress):
    trace = list(jobs_of("honest", HONEST, widths, Random(f"honest {seed}"), end))
    for number, stream in enumerate(streams):
        trace += jobs_of("rival", stream, widths, Random(f"rival {number} {seed}"), end)
    trace.sort(key=lambda row: row.submit)
    leaves = "".join(f'"rival/{n}" = 1\n' for n in range(max(each.budgets for each in streams)))
    budgets = f'[budgets]\nhonest = 1\n"honest/0" = 1\nrival = 1\n{leaves}'
    cluster = parse_cluster_file(HOSTS + budgets, "the cluster")

    def stop_after_end(jobs, elapsed):
        if elapsed > end:
            raise StopSimulation

    # A schedule has only the runs that ended, so the hosts die at the end.
    faults = [HostFault(end, host.name, Condition.DEAD, 30 * DAY) for host in cluster.hosts]
    schedule = simulate(cluster, trace, COSTS, stop_after_end, faults)
    if schedule.refused:
        raise BadInput(f"a job was refused, so mend its way: {schedule.refused[0].reason}")
    work = {"honest": 0, "rival": 0}
    for job in schedule.jobs:
        spans = (min(run.works_until, end) - max(run.works_from, WARM_UP) for run in job.runs)
        work[job.row.name] += math.ceil(job.row.gpus) * sum(max(0, span) for span in spans)
    return Work(work["honest"] / (end - WARM_UP), work["rival"] / (end - WARM_UP))


def jobs_of(team, stream, honest_widths, chance, end):
    """Twice its demand arrives in its first minute, so that the team has a queue from the start."""
    options = replace(EMPTY_REQUEST, needs=stream.needs, priority=stream.priority)
    due = 0 if stream.patience else -sum(stream.durations)
    while due < end:
        gpus = chance.choice(stream.widths or honest_widths)
        duration = chance.randint(*stream.durations)
        submit = max(due, FIRST_SUBMIT[team] + int(chance.random() * MINUTE))
        number = int(chance.random() * 1000)
        yield TraceJob(
            team,
            submit,
            f"{team}/{number % stream.budgets}",
            f"{team}{number % stream.users}",
            gpus,
            duration,
            stream.min_runtime,
            patience=stream.patience,
            keeps_work=stream.keeps_work,
            options=options,
        )
        due += max(1, math.ceil(gpus)) * duration // stream.demand


def table(names, means):
    rows = [["Name", "The rival's way", *TEAMS], ["---"] * (2 + len(TEAMS))]
    controls = (means[(HONEST,), team] for team in TEAMS)
    gpus = (f"{work.honest:.1f}; {work.rival:.1f}" for work in controls)
    rows.append(["", "The control, in useful GPUs: honest; rival", *gpus])
    for name in names:
        title, way = WAYS[name]
        pairs = ((means[tuple(way), team], means[control_of(way), team]) for team in TEAMS)
        cells = (f"{1 - a.honest / b.honest:z.0%}; {a.rival / b.rival - 1:+z.0%}" for a, b in pairs)
        rows.append([name, title, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    main()
