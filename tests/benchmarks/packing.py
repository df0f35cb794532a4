"""What sharing GPUs gains, and what fragmentation strands, on Alibaba's trace of 2023.

    python -m tests.benchmarks.packing FOLDER

FOLDER holds cluster.toml and trace.csv, and the published lists of nodes and pods.
"""

import csv
import math
import random
import sys
from collections import defaultdict
from itertools import accumulate
from pathlib import Path
from statistics import mean, quantiles

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import admitted
from tenure.projections.state.transitions import apply
from tenure.schemas import decisions as d
from tenure.schemas.causes import Text
from tenure.schemas.config.cluster import Config, Policy
from tenure.schemas.config.reading import read_cluster_file
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import JobRequest
from tenure.schemas.needs import Needs
from tenure.schemas.units import HOUR, WHOLE
from tenure.services.policy.handlers.admission import admit as admit_job
from tenure.services.policy.placement.search import Search
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.simulator.engine.simulation import simulate
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.trace import read_trace

SEEDS = (1, 2, 3)
OFFERED = 1.3  # of the GPUs, as the trace's authors load them


def report_sharing(folder):
    cluster, trace = read_cluster_file(folder / "cluster.toml"), read_trace(folder / "trace.csv")
    whole = [replace(row, gpus=math.ceil(row.gpus)) for row in trace]
    for name, rows in (("fractions", trace), ("whole GPUs", whole)):
        jobs = simulate(cluster, rows, Costs()).jobs
        held = sum(job.gpus * (run.end - run.start) for job in jobs for run in job.runs) / HOUR
        waits = [(job.runs[0].start - job.row.submit) / HOUR for job in jobs]
        print(
            f"{name}: {held:,.0f} GPU-hours held; wait mean {mean(waits):.2f} h, "
            f"p90 {quantiles(waits, n=10)[-1]:.2f} h; fullest GPU {fullest_gpu(jobs):.0%}"
        )


def fullest_gpu(jobs):
    changes = defaultdict(list)
    for job in jobs:
        part = round(min(1, job.row.gpus) * WHOLE)
        for run in job.runs:
            for gpu in ((m.host, index) for m in run.members for index in m.gpus):
                changes[gpu] += [(run.start, part), (run.end, -part)]
    return max(max(accumulate(c for _, c in sorted(each))) for each in changes.values()) / WHOLE


def read_lists(folder):
    """Pods with no GPU are left out, and so no CPU is set aside for them."""
    with (folder / "openb_node_list_gpu_node.csv").open() as file:
        nodes = [
            HostSpec(
                *(row["sn"], int(row["gpu"]), int(row["cpu_milli"]) // WHOLE, row["model"]),
                memory_mib=int(row["memory_mib"]),
                cpus_aside=0,
            )
            for row in csv.DictReader(file)
        ]
    with (folder / "openb_pod_list_default.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["num_gpu"] != "0"]
    amounts = ((int(r["gpu_milli"]), 0, int(r["cpu_milli"]), int(r["memory_mib"])) for r in rows)
    needs = (Needs(part, 0, max(1, cpus), max(1, memory)) for part, _, cpus, memory in amounts)
    pods = zip(rows, needs, strict=True)
    return nodes, [JobRequest("u", gpus=int(row["num_gpu"]), needs=each) for row, each in pods]


def fill_by_tenure(nodes, pods):
    """Each pod in turn gets the free spot that the scheduler's search finds, or is turned away."""
    cluster = Cluster()
    apply(cluster, d.Configure(Config(policy=Policy(debug_lane=False)), Text("")), 0)
    for node in nodes:
        apply(cluster, d.AddHost(node, Text("")), 0)
    for pod in pods:
        admit = admit_job(cluster, pod)
        job = admitted(admit, 0)
        if spot := Search(PoolSnapshot(cluster, cluster.pool_of(job), 0), job).free():
            apply(cluster, admit, 0)
            apply(cluster, d.Place(job.id, 1, spot.members, HOUR, 0, Text("")), 0)
        yield spot is not None


def fill_by_best_fit(nodes, pods):
    """The node with the least GPU left that fits, and on it the fullest GPUs that fit."""
    left = [[node.cpus * WHOLE, node.memory_mib, [WHOLE] * node.gpus] for node in nodes]
    for pod in pods:
        needs = pod.needs
        fitting = (
            node
            for node in left
            if node[0] >= needs.millicpus and node[1] >= needs.memory_mib
            if len(node[2]) >= pod.gpus and node[2][-pod.gpus] >= needs.gpu_part
        )
        if node := min(fitting, key=lambda node: sum(node[2]), default=None):
            rooms = node[2]
            for gpu in [gpu for gpu, room in enumerate(rooms) if room >= needs.gpu_part][
                : pod.gpus
            ]:
                rooms[gpu] -= needs.gpu_part
            node[:] = node[0] - needs.millicpus, node[1] - needs.memory_mib, sorted(rooms)
        yield node is not None


def size(pod):
    return pod.gpus * pod.needs.gpu_part / WHOLE


def report_packing(folder):
    nodes, pods = read_lists(folder)
    gpus = sum(node.gpus for node in nodes)
    loads = {"the list": pods}
    for seed in SEEDS:
        rng, more, asked = random.Random(seed), [], sum(map(size, pods))
        while asked < OFFERED * gpus:
            more.append(rng.choice(pods))
            asked += size(more[-1])
        loads[f"and more drawn from it, seed {seed}"] = pods + more
    for name, load in loads.items():
        print(f"{name}: {len(load):,} pods ask for {sum(map(size, load)):,.0f} of {gpus:,} GPUs")
        for fill in (fill_by_tenure, fill_by_best_fit):
            placed = [pod for pod, fits in zip(load, fill(nodes, load), strict=True) if fits]
            empty = gpus - sum(map(size, placed))
            print(
                f"  {fill.__name__}: {len(load) - len(placed)} turned away, {empty:.1f} GPUs left"
            )


if __name__ == "__main__":
    report_packing(Path(sys.argv[1]))
    report_sharing(Path(sys.argv[1]))
